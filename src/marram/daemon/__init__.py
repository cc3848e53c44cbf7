"""Wires the other packages into one process."""
