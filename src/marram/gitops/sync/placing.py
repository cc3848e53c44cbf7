"""Turns what was rendered into what is applied: in its namespace, and marked as the owner's."""

import base64

import msgspec

from marram.gitops.applications import Application
from marram.gitops.data import text_at, typed
from marram.gitops.errors import RenderError
from marram.gitops.hooks import is_hook, phases
from marram.gitops.kinds import GroupKind, defined_by
from marram.gitops.sync.cluster import Cluster
from marram.gitops.sync.tracking import Ref, tracked
from marram.kube.objects import Object

_THE_SERVERS = ("creationTimestamp", "generation", "managedFields", "resourceVersion", "uid")


class _Metadata(msgspec.Struct, rename="camel"):
    """What is read here. The API server judges the rest."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    annotations: Object = {}


async def place(cluster: Cluster, app: Application, rendered: list[Object]) -> list[Object]:
    objects = [_named(each) for each in rendered if phases(each)]
    if not all(cluster.serves(Ref.of(each)) for each in objects):
        await cluster.discover()
    own = own_kinds(objects)
    placed: dict[Ref | int, Object] = {}
    for index, each in enumerate(objects):
        ref, metadata = Ref.of(each), each["metadata"]
        kind = cluster.kind_of(ref)
        namespace = metadata.pop("namespace", None) or app.destination.namespace
        if kind.namespaced if kind else own.get((ref.group, ref.kind), True):
            metadata["namespace"] = namespace or "default"
        if {ref.name, metadata.get("namespace")} & {"", ".", ".."}:
            raise RenderError(f"A {ref.kind} has no usable name: {namespace}/{ref.name}.")
        object = tracked(_with_plain_data(each), app.name, app.destination.namespace)
        placed[index if is_hook(object) else Ref.of(object)] = object
    return list(placed.values())


def own_kinds(objects: list[Object]) -> dict[GroupKind, bool]:
    """The groups and kinds that these define, and whether each has a namespace."""
    definitions = (each for each in objects if Ref.of(each).is_definition)
    return {defined_by(each): text_at(each, "spec", "scope") != "Cluster" for each in definitions}


def without_bookkeeping(object: Object) -> Object:
    """Less what the API server and the object's controller write."""
    metadata = {key: value for key, value in object["metadata"].items() if key not in _THE_SERVERS}
    return {key: value for key, value in object.items() if key != "status"} | {"metadata": metadata}


def _named(object: Object) -> Object:
    """A hook with a `generateName` goes by that, until an attempt names it."""
    typed(object["metadata"], _Metadata, f"The metadata of a {object['kind']}")
    copy = without_bookkeeping(object)
    metadata = copy["metadata"]
    if metadata.get("name") or not is_hook(copy):
        metadata.pop("generateName", None)
    metadata["name"] = metadata.get("name") or metadata.get("generateName") or ""
    return copy


def _with_plain_data(object: Object) -> Object:
    """A key applied as `stringData` would stay in the Secret after it left the repository."""
    texts, data = object.get("stringData"), object.get("data") or {}
    if object["kind"] != "Secret" or not isinstance(texts, dict) or not isinstance(data, dict):
        return object
    if not all(isinstance(text or "", str) for text in texts.values()):
        return object
    encoded = {key: base64.b64encode((text or "").encode()).decode() for key, text in texts.items()}
    return {key: object[key] for key in object if key != "stringData"} | {"data": data | encoded}
