"""Which object is which, and which application it belongs to."""

from dataclasses import dataclass, field
from typing import Self

from marram.gitops.data import annotation
from marram.gitops.kinds import CRD
from marram.kube.objects import Object

TRACKING = "argocd.argoproj.io/tracking-id"


@dataclass(frozen=True, order=True)
class Ref:
    """An object is the same one in every version of its API."""

    group: str
    kind: str
    namespace: str
    name: str
    version: str = field(compare=False)

    @classmethod
    def of(cls, object: Object) -> Self:
        group, _, version = object["apiVersion"].rpartition("/")
        metadata = object["metadata"]
        return cls(group, object["kind"], metadata.get("namespace", ""), metadata["name"], version)

    @classmethod
    def in_status(cls, entry: Object) -> Self:
        return cls(*(entry.get(key, "") for key in _FIELDS))

    def as_status(self) -> Object:
        return {key: getattr(self, key) for key in _FIELDS}

    @property
    def is_definition(self) -> bool:
        return (self.group, self.kind) == CRD

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}"


_FIELDS = ("group", "kind", "namespace", "name", "version")


def annotated(object: Object, annotations: dict[str, str]) -> Object:
    metadata = object["metadata"]
    merged = (metadata.get("annotations") or {}) | annotations
    return object | {"metadata": metadata | {"annotations": merged}}


def tracked(object: Object, application: str, destination: str) -> Object:
    """As in Argo CD, a CRD is nobody's, so it is never deleted with its users' data."""
    ref = Ref.of(object)
    if ref.is_definition:
        return object
    id = f"{application}:{ref.group}/{ref.kind}:{ref.namespace or destination}/{ref.name}"
    return annotated(object, {TRACKING: id})


def owner_of(object: Object) -> str | None:
    """An annotation that a controller copied from another object does not count."""
    application, _, rest = annotation(object, TRACKING).partition(":")
    kind, _, place = rest.partition(":")
    namespace, _, name = place.partition("/")
    ref = Ref.of(object)
    itself = (kind, name) == (f"{ref.group}/{ref.kind}", ref.name)
    return application if itself and ref.namespace in ("", namespace) else None


def reference_to(owner: Object) -> Object:
    """For `ownerReferences`, by which Kubernetes deletes an object with its owner."""
    names = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"]} | names
