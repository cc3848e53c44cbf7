"""Finalizers, which keep an object until what was made for it is gone."""

from typing import TYPE_CHECKING

from marram.kube.objects import KubeError, Object, path_of

if TYPE_CHECKING:
    from marram.kube.client import KubeClient


def is_deleting(object: Object) -> bool:
    return "deletionTimestamp" in object["metadata"]


def has_finalizer(object: Object, name: str) -> bool:
    return name in (object["metadata"].get("finalizers") or ())


async def set_finalizer(
    kube: "KubeClient", object: Object, name: str, *, present: bool, plural: str | None = None
) -> Object:
    """The object as it then is. One that changed since it was read gives a KubeError of 409."""
    if has_finalizer(object, name) == present:
        return object
    metadata = object["metadata"]
    others = [each for each in metadata.get("finalizers") or () if each != name]
    finalizers = [*others, name] if present else others
    changes = {"finalizers": finalizers, "resourceVersion": metadata["resourceVersion"]}
    try:
        return await kube.patch(path_of(object, plural), {"metadata": changes})
    except KubeError as error:
        if present or error.status != 404:
            raise
        return object
