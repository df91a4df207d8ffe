"""Building, cutting, rewriting, describing and saving graphs."""
