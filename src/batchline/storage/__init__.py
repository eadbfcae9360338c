"""Files: finding them, reading them, and the cache folder."""
