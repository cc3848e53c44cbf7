"""Looks into objects that nothing has validated. What has the wrong type counts as absent."""

from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from marram.gitops.errors import RenderError
from marram.kube.objects import Object

T = TypeVar("T")


def at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: Any, *keys: str) -> str:
    return found if isinstance(found := at(value, *keys), str) else ""


def mapping_at(value: Any, *keys: str) -> Object:
    return found if isinstance(found := at(value, *keys), dict) else {}


def list_at(value: Any, *keys: str) -> list[Any]:
    return found if isinstance(found := at(value, *keys), list) else []


def texts_at(value: Any, *keys: str) -> list[str]:
    return [each for each in list_at(value, *keys) if isinstance(each, str)]


def annotation(object: Object, name: str) -> str:
    return text_at(object, "metadata", "annotations", name)


def leaves(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[Any, Any]]:
    """Each scalar and each empty collection, with the keys and indexes that lead to it."""
    if value and isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, (*path, key))
    else:
        yield path, value


def strings(value: Any) -> Iterator[str]:
    return (leaf for _, leaf in leaves(value) if isinstance(leaf, str))


def dotted(path: tuple[str | int, ...]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def differences(one: Any, other: Any) -> list[tuple[str | int, ...]]:
    """The paths at which they differ."""
    left, right = dict(leaves(one)), dict(leaves(other))
    return [path for path in left | right if left.get(path) != right.get(path)]


def merged(base: Any, over: Any) -> Any:
    """Mappings merge, and anything else in `over` replaces."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: merged(base.get(key), value) for key, value in over.items()}
    return over


def typed(value: Any, kind: type[T], subject: str) -> T:
    try:
        return msgspec.convert(_without_nulls(value), kind)
    except msgspec.ValidationError as error:
        raise RenderError(f"{subject} is not valid: {str(error).replace('$.', '')}.") from None


def _without_nulls(value: Any) -> Any:
    """The API server drops them, except among Helm's values, where one removes a default."""
    if isinstance(value, list):
        return [_without_nulls(each) for each in value]
    if not isinstance(value, dict):
        return value
    members = ((key, each) for key, each in value.items() if each is not None)
    return {key: each if key == "valuesObject" else _without_nulls(each) for key, each in members}
