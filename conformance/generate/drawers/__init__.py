"""For each family of operators, how to draw legal operands and attributes around one tensor."""
