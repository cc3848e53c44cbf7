"""KMS operations."""
