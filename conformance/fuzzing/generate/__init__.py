"""Random legal graphs, with inputs that suit them."""
