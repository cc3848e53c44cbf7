"""Puts a tree's root into a cluster, and follows the tree as it comes up."""
