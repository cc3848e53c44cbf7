"""Whole clusters, made and removed through the public API, for the commands and the console.

Every part carries the tag below, with the cluster's name. Making a part finds it if it is there,
and removing one skips it if it is gone, so an interrupted command goes on when it is run again.
"""

TAG = "marram:cluster"
