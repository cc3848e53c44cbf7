"""Systems Manager, for the public parameters that name node images."""
