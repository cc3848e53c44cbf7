"""The settings of the built-in add-ons, under the names that EKS gives them. All are in effect."""

from typing import Any

Schema = dict[str, Any]


def _only(**properties: Schema) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _schema(**properties: Schema) -> Schema:
    return {"$schema": "http://json-schema.org/draft-07/schema#", **_only(**_POD, **properties)}


def _map_of(*types: str) -> Schema:
    return {"type": "object", "additionalProperties": {"type": list(types)}}


_TEXT = {"type": "string"}
_OFF = {"enum": ["false"], "description": "Marram does not have this feature."}
_REPLICAS = {"type": "integer", "minimum": 0, "maximum": 1000}
_TOLERATION = _only(
    key=_TEXT, operator=_TEXT, value=_TEXT, effect=_TEXT, tolerationSeconds={"type": "integer"}
)
_POD: dict[str, Schema] = {
    "resources": _only(requests=_map_of("string", "number"), limits=_map_of("string", "number")),
    "tolerations": {"type": "array", "items": _TOLERATION},
    "nodeSelector": _map_of("string"),
    "affinity": {"type": ["object", "null"]},
    "podLabels": _map_of("string"),
    "podAnnotations": _map_of("string"),
}
_SPREAD = {"type": "array", "items": {"type": "object"}}

VPC_CNI = _schema(
    enableNetworkPolicy=_OFF,
    env=_only(
        ENABLE_PREFIX_DELEGATION={"enum": ["true", "false"], "default": "true"},
        WARM_PREFIX_TARGET={"type": "string", "pattern": "^[0-9]{1,3}$"},
        AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG=_OFF,
        AWS_VPC_K8S_CNI_EXTERNALSNAT=_OFF,
        ENABLE_POD_ENI=_OFF,
    ),
)
KUBE_PROXY = _schema(mode={"enum": ["nftables"]})
COREDNS = _schema(
    replicaCount=_REPLICAS | {"default": 2},
    corefile=_TEXT,
    topologySpreadConstraints=_SPREAD,
    autoScaling=_only(enabled=_OFF | {"enum": [False]}),
)
AGENT = _schema()
METRICS = _schema(replicas=_REPLICAS | {"default": 1}, topologySpreadConstraints=_SPREAD)
