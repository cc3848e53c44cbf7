"""The EC2 operations."""
