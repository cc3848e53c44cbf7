"""Clusters and node groups."""
