"""Commands that open a graph and need no verdict."""
