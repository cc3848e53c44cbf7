"""A cluster from an eksctl ClusterConfig.

`reading` and `rules` judge the file alone, and `survey` holds it against the installation. Only
then does `steps` make anything.
"""
