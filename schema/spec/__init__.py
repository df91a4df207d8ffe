"""What the specification tabulates: versions, operands and supported types."""
