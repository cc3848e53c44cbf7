"""The settings of aws-load-balancer-controller."""

from marram.cloud.eks.addon_schemas import pod_schema

SCHEMA = pod_schema()
