"""The subcommands of `tosapy`: each parses arguments, calls the library and prints."""
