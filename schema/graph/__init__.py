"""A whole graph: built from a document, looked into, and put together."""
