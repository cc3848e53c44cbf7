"""Namespaces, cgroups and processes."""
