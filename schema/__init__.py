"""What does the file say? Graphs, types, signatures, readers, writers and upgrades."""
