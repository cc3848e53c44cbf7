"""Kubernetes objects as plain data, and the error of a request about one."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

Object = dict[str, Any]

FIELD_MANAGER = "eks"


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


def key_of(object: Object) -> str:
    """`namespace/name`, or the name alone of an object that has no namespace."""
    metadata = object["metadata"]
    return "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))


def items_of(listing: Object) -> list[Object]:
    """Each with its apiVersion and kind, which a list gives only once."""
    typed = {"apiVersion": listing["apiVersion"], "kind": listing["kind"].removesuffix("List")}
    return [typed | each for each in listing["items"]]


def condition_of(status: Object, type: str) -> Object:
    return next((each for each in status.get("conditions") or () if each["type"] == type), {})


def timestamp() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def group_path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def path_of(object: Object, plural: str | None = None) -> str:
    """With no `plural`, right for every kind whose plural follows the rules of English."""
    metadata = object["metadata"]
    scope = f"/namespaces/{_segment(metadata['namespace'])}" if "namespace" in metadata else ""
    collection = plural or _plural(object["kind"].lower())
    return f"{group_path(object['apiVersion'])}{scope}/{collection}/{_segment(metadata['name'])}"


def _segment(name: str) -> str:
    return quote(name, safe=":")


def _plural(kind: str) -> str:
    if kind.endswith("s"):
        return kind + "es"
    return kind[:-1] + "ies" if kind.endswith("y") and kind[-2] not in "aeiou" else kind + "s"
