"""Log groups, their streams and their events."""
