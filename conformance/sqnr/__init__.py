"""`sqnr`: finding where a quantized graph loses accuracy."""
