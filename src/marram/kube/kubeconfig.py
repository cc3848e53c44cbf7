"""A kubeconfig with one context."""

import json
from collections.abc import Mapping
from typing import Any


def kubeconfig(cluster: dict[str, str], user: dict[str, str]) -> str:
    """That of a Kubernetes component."""
    return json.dumps(config_of(cluster, user, "only"))


def config_of(cluster: Mapping[str, Any], user: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }
