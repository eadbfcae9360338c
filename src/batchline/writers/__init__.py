"""Writers: a Dataset into a file format, whole or not at all."""
