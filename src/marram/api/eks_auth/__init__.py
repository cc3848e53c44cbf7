"""The EKS Auth operation."""
