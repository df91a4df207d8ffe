"""Is it right? Descriptors, tensor files, judging, batch runs and reports."""
