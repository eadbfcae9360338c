"""Sources: a file for each format."""
