"""Renders, checks and syncs a tree of Argo CD applications. It needs no Marram service."""
