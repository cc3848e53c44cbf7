"""The one work queue."""
