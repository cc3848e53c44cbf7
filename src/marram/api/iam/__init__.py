"""The IAM operations."""
