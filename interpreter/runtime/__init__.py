"""Running a validated block: its plan, the loop, and arrays on their way in and out."""
