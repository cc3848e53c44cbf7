"""Runs inside machines and control planes, on the node image's own Python."""
