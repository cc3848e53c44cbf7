"""ACM operations."""
