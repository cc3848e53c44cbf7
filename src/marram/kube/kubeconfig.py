"""The kubeconfig of a Kubernetes component."""

import json


def kubeconfig(cluster: dict[str, str], user: dict[str, str]) -> str:
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "only", "cluster": cluster}],
            "users": [{"name": "only", "user": user}],
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
            "current-context": "only",
        }
    )
