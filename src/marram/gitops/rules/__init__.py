"""Each rule is a function from a rendered tree to its findings."""
