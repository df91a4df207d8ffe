"""Running many tests: finding them, spreading them over workers, and surviving their failures."""
