"""Making a failing test smaller."""
