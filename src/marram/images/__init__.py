"""The cache of downloads, and the node image built from them."""
