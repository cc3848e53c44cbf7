"""The settings of aws-ebs-csi-driver."""

from marram.cloud.eks.addon_schemas import pod_schema

SCHEMA = pod_schema()
