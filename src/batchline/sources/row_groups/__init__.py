"""Tables that can be decoded only a group of rows at a time, read in any order: Parquet and CSV."""
