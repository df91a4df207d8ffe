"""Making, describing, checking and rewriting whole graphs."""
