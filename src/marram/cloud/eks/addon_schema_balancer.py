"""The settings of aws-load-balancer-controller, under the names of upstream's chart."""

from marram.cloud.eks.addon_schemas import map_of, only, pod_schema

SCHEMA = pod_schema(
    replicaCount={"type": "integer", "minimum": 0, "maximum": 1, "default": 1},
    defaultTags=map_of("string"),
    defaultTargetType={"enum": ["instance", "ip"], "default": "instance"},
    defaultLoadBalancerScheme={"enum": ["internal", "internet-facing"], "default": "internal"},
    defaultSSLPolicy={"type": "string", "default": "ELBSecurityPolicy-2016-08"},
    enableServiceMutatorWebhook={"type": "boolean", "default": True},
    createIngressClassResource={"type": "boolean", "default": True},
    ingressClassConfig=only(default={"type": "boolean", "default": False}),
)
