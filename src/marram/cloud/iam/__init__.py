"""Principals, policies and credentials."""
