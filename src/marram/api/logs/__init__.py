"""CloudWatch Logs operations."""
