"""ACM: certificates for load balancers."""
