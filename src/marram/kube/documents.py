"""Reads JSON or YAML that anyone may have written, as plain JSON data of bounded size."""

import json
from typing import Any

import msgspec
import yaml

MAX_DEPTH = 64

_SCALARS = (str, bytes, int, float, type(None))


class DocumentError(Exception):
    """The text is malformed, or too large."""


class _Loader(yaml.CSafeLoader):
    """As in Kubernetes, a date and a lone `=` are strings."""


def _as_text(loader: _Loader, node: Any) -> Any:
    return loader.construct_scalar(node)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _as_text)
_Loader.add_constructor("tag:yaml.org,2002:value", _as_text)


def read_documents(text: str, max_values: int) -> list[Any]:
    """The documents that are not empty. An alias counts for as many values as it stands for."""
    try:
        text = _without_json_quirks(text)
        _check_size(text, max_values)
        documents = [each for each in yaml.load_all(text, _Loader) if each is not None]
        _check_depth(documents)
        return msgspec.json.decode(json.dumps(documents, allow_nan=False), type=list)
    # A tag on the wrong kind of value, as in `!!bool x`, escapes PyYAML as a built-in error.
    except (yaml.YAMLError, msgspec.DecodeError, ValueError, TypeError, LookupError) as error:
        raise DocumentError(" ".join(str(error).split())[:300]) from None


def _without_json_quirks(text: str) -> str:
    """JSON is YAML, but for its tabs and its surrogate pairs."""
    try:
        return json.dumps(json.loads(text), ensure_ascii=False)
    except (ValueError, RecursionError):
        return text


def _check_size(text: str, max_values: int) -> None:
    count = 0
    sizes: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in sizes:
                raise DocumentError(f"the alias *{event.anchor} names nothing that ends before it")
            count += sizes[event.anchor]
        elif isinstance(event, yaml.ScalarEvent):
            # A long string weighs more, or its aliases could fill the memory.
            sizes[event.anchor] = 1 + len(event.value) // 256
            count += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, count))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = count - before
        if len(unclosed) > MAX_DEPTH:
            raise DocumentError(f"it is nested more than {MAX_DEPTH} deep")
        if count > max_values:
            raise DocumentError(f"it has more than {max_values} values")


def _check_depth(level: list[Any]) -> None:
    """Aliases can nest a document deeper than its text."""
    for _ in range(MAX_DEPTH + 1):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [v for each in inside if not isinstance(each, _SCALARS) for v in each]
    if level:
        raise DocumentError(f"it is nested more than {MAX_DEPTH} deep")
