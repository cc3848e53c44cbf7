"""Files that are too large for the store."""
