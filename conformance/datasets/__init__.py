"""Running one graph on many samples: their files, labels, statistics and stacked outputs."""
