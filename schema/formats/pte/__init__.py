"""ExecuTorch programs: a host program around partitions, which may be TOSA."""
