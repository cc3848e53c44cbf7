"""The EKS operations."""
