"""Kubernetes objects as plain data, and the error of a request about one."""

from typing import Any

Object = dict[str, Any]


class KubeError(Exception):
    """The API server refused a request, or with no `status`, did not answer it."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def manifest(
    api_version: str, kind: str, name: str, namespace: str | None = None, **body: Any
) -> Object:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    if labels := body.pop("labels", None):
        metadata["labels"] = labels
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def path_of(object: Object) -> str:
    """Right for every kind whose plural follows the rules of English."""
    version, metadata = object["apiVersion"], object["metadata"]
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    return f"{root}{scope}/{_plural(object['kind'].lower())}/{metadata['name']}"


def _plural(kind: str) -> str:
    if kind.endswith("s"):
        return kind + "es"
    return kind[:-1] + "ies" if kind.endswith("y") and kind[-2] not in "aeiou" else kind + "s"
