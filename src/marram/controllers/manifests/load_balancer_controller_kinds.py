"""The load balancer controller's custom resources. The first two have upstream's fields."""

from marram.controllers.manifests.custom_resources import checked, definition, fields
from marram.kube.objects import Object

GROUP = "elbv2.k8s.aws"
CHECKPOINT_GROUP = "elbv2.marram.internal"

TEXT = {"type": "string"}
NAME = {"type": "string", "minLength": 1, "maxLength": 1024}
NUMBER = {"type": "integer"}
PORT = {"x-kubernetes-int-or-string": True}


def _list(items: Object) -> Object:
    return {"type": "array", "items": items}


def _map(values: Object) -> Object:
    return {"type": "object", "additionalProperties": values}


def _one_of(*choices: str) -> Object:
    return {"type": "string", "enum": list(choices)}


PAIRS = _list(fields("key", "value", key=TEXT, value=TEXT))
OPERATOR = _one_of("In", "NotIn", "Exists", "DoesNotExist")
SELECTOR = fields(
    matchLabels=_map(TEXT),
    matchExpressions=_list(
        fields("key", "operator", key=TEXT, operator=OPERATOR, values=_list(TEXT))
    ),
)
PEER = fields(ipBlock=fields("cidr", cidr=NAME), securityGroup=fields("groupID", groupID=NAME))
ACCESS = fields(
    "from",
    "ports",
    ports=_list(fields(protocol=_one_of("TCP", "UDP"), port=PORT)),
    **{"from": _list(PEER | {"minProperties": 1, "maxProperties": 1})},
)
BINDING = checked(
    fields(
        "serviceRef",
        targetGroupARN=NAME,
        targetGroupName=NAME,
        targetType=_one_of("instance", "ip"),
        serviceRef=fields("name", "port", name=NAME, port=PORT),
        networking=fields(ingress=_list(ACCESS)),
        nodeSelector=SELECTOR,
        ipAddressType=_one_of("ipv4"),
        vpcID=NAME,
        multiClusterTargetGroup={"type": "boolean", "enum": [False]},
    ),
    {
        "has(self.targetGroupARN) || has(self.targetGroupName)": (
            "it needs targetGroupARN or targetGroupName"
        ),
        "!has(oldSelf.targetGroupARN) || !has(self.targetGroupARN)"
        " || self.targetGroupARN == oldSelf.targetGroupARN": "targetGroupARN cannot change",
    },
)
CLASS_PARAMS = fields(
    namespaceSelector=SELECTOR,
    group=fields("name", name=NAME),
    scheme=_one_of("internal", "internet-facing"),
    inboundCIDRs=_list(TEXT),
    certificateArn=_list(NAME),
    sslPolicy=TEXT,
    subnets=fields(ids=_list(NAME), tags=_map(_list(TEXT))) | {"maxProperties": 1},
    ipAddressType=_one_of("ipv4", "dualstack", "dualstack-without-public-ipv4"),
    tags=PAIRS,
    loadBalancerAttributes=PAIRS,
    listeners=_list(fields(protocol=TEXT, port=NUMBER, listenerAttributes=PAIRS)),
    minimumLoadBalancerCapacity=fields(capacityUnits=NUMBER),
)


def definitions() -> list[Object]:
    binding = fields("spec", spec=BINDING, status=fields(observedGeneration=NUMBER))
    columns = {
        "Service-Name": ".spec.serviceRef.name",
        "Service-Port": ".spec.serviceRef.port",
        "Target-Type": ".spec.targetType",
    }
    shown = [{"name": name, "type": "string", "jsonPath": path} for name, path in columns.items()]
    checkpoint = fields("stack", "member", stack=TEXT, member=TEXT)
    return [
        _definition(
            f"{GROUP}/v1beta1",
            "TargetGroupBinding",
            "Namespaced",
            binding,
            subresources={"status": {}},
            additionalPrinterColumns=shown,
        ),
        _definition(f"{GROUP}/v1beta1", "IngressClassParams", "Cluster", fields(spec=CLASS_PARAMS)),
        _definition(f"{CHECKPOINT_GROUP}/v1", "LoadBalancerCheckpoint", "Namespaced", checkpoint),
    ]


def _definition(api_version: str, kind: str, scope: str, schema: Object, **more: object) -> Object:
    names = {"kind": kind, "plural": kind.lower().removesuffix("s") + "s"}
    return definition(api_version, names, scope, schema, **more)
