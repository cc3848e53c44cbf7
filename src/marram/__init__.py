"""Amazon EKS on your own Linux machines."""
