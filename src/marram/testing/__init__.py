"""A cluster for a user's own test suite."""

from marram.testing.cluster import Cluster

__all__ = ["Cluster"]
