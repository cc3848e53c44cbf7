"""The load balancer controller's custom resources. The first two have upstream's fields."""

from marram.kube.objects import Object, manifest

GROUP = "elbv2.k8s.aws"
CHECKPOINT_GROUP = "elbv2.marram.internal"

TEXT = {"type": "string"}
NAME = {"type": "string", "minLength": 1, "maxLength": 1024}
NUMBER = {"type": "integer"}
PORT = {"x-kubernetes-int-or-string": True}


def _fields(*required: str, **properties: Object) -> Object:
    needs = {"required": list(required)} if required else {}
    return {"type": "object", "properties": properties, **needs}


def _list(items: Object) -> Object:
    return {"type": "array", "items": items}


def _map(values: Object) -> Object:
    return {"type": "object", "additionalProperties": values}


def _one_of(*choices: str) -> Object:
    return {"type": "string", "enum": list(choices)}


def _checked(schema: Object, rules: dict[str, str]) -> Object:
    checks = [{"rule": rule, "message": message} for rule, message in rules.items()]
    return schema | {"x-kubernetes-validations": checks}


PAIRS = _list(_fields("key", "value", key=TEXT, value=TEXT))
OPERATOR = _one_of("In", "NotIn", "Exists", "DoesNotExist")
SELECTOR = _fields(
    matchLabels=_map(TEXT),
    matchExpressions=_list(
        _fields("key", "operator", key=TEXT, operator=OPERATOR, values=_list(TEXT))
    ),
)
PEER = _fields(ipBlock=_fields("cidr", cidr=NAME), securityGroup=_fields("groupID", groupID=NAME))
ACCESS = _fields(
    "from",
    "ports",
    ports=_list(_fields(protocol=_one_of("TCP", "UDP"), port=PORT)),
    **{"from": _list(PEER | {"minProperties": 1, "maxProperties": 1})},
)
BINDING = _checked(
    _fields(
        "serviceRef",
        targetGroupARN=NAME,
        targetGroupName=NAME,
        targetType=_one_of("instance", "ip"),
        serviceRef=_fields("name", "port", name=NAME, port=PORT),
        networking=_fields(ingress=_list(ACCESS)),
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
CLASS_PARAMS = _fields(
    namespaceSelector=SELECTOR,
    group=_fields("name", name=NAME),
    scheme=_one_of("internal", "internet-facing"),
    inboundCIDRs=_list(TEXT),
    certificateArn=_list(NAME),
    sslPolicy=TEXT,
    subnets=_fields(ids=_list(NAME), tags=_map(_list(TEXT))) | {"maxProperties": 1},
    ipAddressType=_one_of("ipv4", "dualstack", "dualstack-without-public-ipv4"),
    tags=PAIRS,
    loadBalancerAttributes=PAIRS,
    listeners=_list(_fields(protocol=TEXT, port=NUMBER, listenerAttributes=PAIRS)),
    minimumLoadBalancerCapacity=_fields(capacityUnits=NUMBER),
)


def definitions() -> list[Object]:
    binding = _fields("spec", spec=BINDING, status=_fields(observedGeneration=NUMBER))
    columns = {
        "Service-Name": ".spec.serviceRef.name",
        "Service-Port": ".spec.serviceRef.port",
        "Target-Type": ".spec.targetType",
    }
    shown = [{"name": name, "type": "string", "jsonPath": path} for name, path in columns.items()]
    checkpoint = _fields("stack", "member", stack=TEXT, member=TEXT)
    return [
        _definition(
            f"{GROUP}/v1beta1",
            "TargetGroupBinding",
            "Namespaced",
            binding,
            subresources={"status": {}},
            additionalPrinterColumns=shown,
        ),
        _definition(
            f"{GROUP}/v1beta1", "IngressClassParams", "Cluster", _fields(spec=CLASS_PARAMS)
        ),
        _definition(f"{CHECKPOINT_GROUP}/v1", "LoadBalancerCheckpoint", "Namespaced", checkpoint),
    ]


def _definition(api_version: str, kind: str, scope: str, schema: Object, **more: object) -> Object:
    group, name = api_version.split("/")
    plural = kind.lower().removesuffix("s") + "s"
    version = {"name": name, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [version | more],
    }
    api = "apiextensions.k8s.io/v1"
    return manifest(api, "CustomResourceDefinition", f"{plural}.{group}", spec=spec)
