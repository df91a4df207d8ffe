"""`diff` and `extract`: finding the operator at which a device goes wrong."""
