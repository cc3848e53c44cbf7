"""The driver for `ebs.csi.aws.com`: a plugin on each node, and one controller."""
