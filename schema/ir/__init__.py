"""The one internal form of an operator, and the ways into and out of it."""
