"""What one source renders."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from marram.gitops.data import text_at
from marram.gitops.errors import RenderError
from marram.kube.objects import Object


class Manifest(msgspec.Struct, array_like=True):
    object: Object
    file: str = ""
    """The file or template that it came from, in its repository."""
    line: int = 0


class Output(msgspec.Struct):
    manifests: list[Manifest]
    unverified: list[str] = []
    """Parts of the render that had to be left out, and why."""
    asks_for: list[str] = []
    """API versions that a chart may look for in the cluster."""
    may_vary: bool = False
    """Whether a chart calls a function that gives another result each time."""
    expires: float | None = None
    """When to render it again, if it depended on a network."""


def manifests_of(documents: Iterable[tuple[int, Any]], file: str) -> Iterator[Manifest]:
    """Takes Lists apart, and refuses what Kubernetes could not take for an object."""
    for line, document in documents:
        if text_at(document, "kind").endswith("List") and "items" in document:
            items = document["items"] if isinstance(document["items"], list) else []
            yield from manifests_of(((line, each) for each in items), file)
            continue
        name = text_at(document, "metadata", "name") or text_at(
            document, "metadata", "generateName"
        )
        needed = {key: text_at(document, key) for key in ("apiVersion", "kind")}
        for key, value in (needed | {"metadata.name": name}).items():
            if not value:
                place = f"{file}, line {line}" if line else file
                raise RenderError(f"{place}: the object has no {key}, or it is not a string.")
        yield Manifest(document, file, line)
