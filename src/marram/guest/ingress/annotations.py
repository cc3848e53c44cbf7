"""Annotations as people type them: spaces, newlines and trailing commas change nothing."""

import difflib
import ipaddress
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import msgspec

from marram.guest.ingress.limits import MOST_PERMISSIONS, MOST_WARNINGS, check_count
from marram.guest.ingress.names import CLUSTER_TAG, INGRESS, SERVICE
from marram.guest.ingress.problems import Problem
from marram.kube.objects import Object
from marram.wire.errors import shown

T = TypeVar("T")

MOST_PORT = 65535
TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class Annotations:
    """Those with one prefix, by the rest of their names. An empty one counts as absent."""

    def __init__(self, prefix: str, *objects: Object) -> None:
        """A later object's annotation wins."""
        self._prefix = prefix
        self._values = {
            name.removeprefix(prefix): value.strip()
            for object in objects
            for name, value in object["metadata"].get("annotations", {}).items()
            if name.startswith(prefix) and value.strip()
        }

    def problem(self, name: str, cause: str) -> Problem:
        value = shown(self._values.get(name, ""))
        return Problem(f"The annotation {self._prefix}{name} is {value}: {cause}.")

    def text(self, name: str) -> str | None:
        return self._values.get(name)

    def choice(self, name: str, *choices: str) -> str | None:
        if (value := self.text(name)) is None:
            return None
        for choice in choices:
            if choice.lower() == value.lower():
                return choice
        raise self.problem(name, f"it must be one of {', '.join(choices)}")

    def flag(self, name: str) -> bool | None:
        if (value := self.text(name)) is None:
            return None
        if value.lower() not in TRUTHS:
            raise self.problem(name, "it must be true or false")
        return TRUTHS[value.lower()]

    def number(self, name: str, least: int, most: int) -> int | None:
        if (value := self.text(name)) is None:
            return None
        if not re.fullmatch("[-+]?[0-9]{1,10}", value) or not least <= int(value) <= most:
            raise self.problem(name, f"it must be a whole number from {least} to {most}")
        return int(value)

    def items(self, name: str) -> list[str]:
        parts = (part.strip() for part in re.split("[,\n]", self.text(name) or ""))
        return list(dict.fromkeys(filter(None, parts)))

    def pairs(self, name: str) -> dict[str, str]:
        pairs = {}
        for item in self.items(name):
            key, equals, value = item.partition("=")
            if not key or not equals:
                raise self.problem(name, f"{shown(item)} is not key=value")
            pairs[key.strip()] = value.strip()
        return pairs

    def tags(self, name: str) -> dict[str, str]:
        return checked_tags(self.pairs(name))

    def cidrs(self, name: str) -> list[str] | None:
        return checked_cidrs(self.items(name), f"The annotation {self._prefix}{name}")

    def json(self, name: str, type: type[T]) -> T | None:
        """Keys are read in lower case, since upstream takes them in any."""
        if (value := self.text(name)) is None:
            return None
        try:
            return msgspec.convert(_lower_keys(msgspec.json.decode(value)), type)
        except msgspec.DecodeError as error:
            raise self.problem(name, str(error)) from None
        except RecursionError:
            raise self.problem(name, "it is nested too deeply") from None

    def unsupported(self, known: Collection[str]) -> Iterator[str]:
        """A known name that ends in a dot stands for all that begin with it."""
        families = tuple(name for name in known if name.endswith("."))
        unknown = [n for n in self._values if n not in known and not n.startswith(families)]
        for name in unknown[:MOST_WARNINGS]:
            close = difflib.get_close_matches(name, known, 1, 0.85)
            hint = f" Did you mean {close[0]}?" if close else ""
            yield f"The annotation {self._prefix}{name} is not supported, and has no effect.{hint}"


def checked_cidrs(values: Iterable[str], subject: str) -> list[str] | None:
    """The IPv4 ranges among them, since load balancers have no other addresses."""
    try:
        networks = {ipaddress.ip_network(value.strip(), strict=False) for value in values}
    except ValueError as error:
        raise Problem(f"{subject} must hold CIDR ranges: {error}.") from None
    check_count(subject, len(networks), MOST_PERMISSIONS, "ranges")
    return sorted(str(each) for each in networks if each.version == 4) if networks else None


def checked_tags(tags: Mapping[str, str]) -> dict[str, str]:
    for key in tags:
        if key == CLUSTER_TAG or key.startswith((f"{INGRESS}/", f"{SERVICE}/")):
            raise Problem(f"The tag {shown(key)} is the controller's own, and cannot be set.")
    return dict(tags)


def number_or_name(port: int | str) -> int | str:
    return int(port) if re.fullmatch("[0-9]{1,5}", str(port)) else port


def _lower_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.strip().lower(): _lower_keys(each) for key, each in value.items()}
    return [_lower_keys(each) for each in value] if isinstance(value, list) else value
