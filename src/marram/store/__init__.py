"""Durable transactions on small values, with one global revision."""
