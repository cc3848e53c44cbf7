"""Tags as a list of `Key` and `Value`, which is how most services take and show them."""

from collections.abc import Iterable, Mapping
from typing import Any

from marram.api.operation import Shape


def tag_map(tags: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    return {tag.get("Key", ""): tag.get("Value", "") for tag in tags}


def tag_items(tags: Mapping[str, str]) -> list[Shape]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]
