"""An attribute is in effect, recorded only, or fixed at its default."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec.structs import replace

from marram.api.elbv2.text import Form
from marram.api.operation import Shape
from marram.cloud.elb.records import Attributes
from marram.wire.errors import AwsError, shown

A = TypeVar("A", bound=Attributes)


@dataclass(frozen=True)
class Values:
    description: str
    parse: Callable[[str], object | None]
    """Gives None for text that is not one of them."""

    def read(self, key: str, text: str) -> object:
        value = self.parse(text)
        if value is None:
            message = f"The value {shown(text)} of '{key}' must be {self.description}."
            raise AwsError("ValidationError", message)
        return value


FLAG = Values("true or false", lambda text: {"true": True, "false": False}.get(text.lower()))


def number(least: int, most: int, *, or_zero: bool = False) -> Values:
    def parse(text: str) -> int | None:
        value = int(text) if re.fullmatch("[0-9]{1,9}", text) else -1
        return value if least <= value <= most or (or_zero and value == 0) else None

    return Values(f"{'0, or ' if or_zero else ''}a number from {least} to {most}", parse)


def choice(*options: str) -> Values:
    return Values(" or ".join(options), lambda text: text if text in options else None)


def text_of(form: Form) -> Values:
    return Values(form.description, lambda text: text if form.fits(text) else None)


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class InEffect:
    field: str
    values: Values

    def get(self, attributes: Attributes, key: str) -> str:
        return _text(getattr(attributes, self.field))

    def set(self, attributes: A, key: str, text: str) -> A:
        return replace(attributes, **{self.field: self.values.read(key, text)})


@dataclass(frozen=True)
class ResponseHeader:
    """In effect. An empty value takes the header away."""

    name: str
    values: Values

    def get(self, attributes: Any, key: str) -> str:
        return str(attributes.response_headers.get(self.name, ""))

    def set(self, attributes: Any, key: str, text: str) -> Any:
        headers = {**attributes.response_headers, self.name: text and self.values.read(key, text)}
        return replace(attributes, response_headers={k: v for k, v in headers.items() if v})


@dataclass(frozen=True)
class Recorded:
    default: str
    values: Values

    def get(self, attributes: Attributes, key: str) -> str:
        return attributes.recorded.get(key, self.default)

    def set(self, attributes: A, key: str, text: str) -> A:
        value = _text(self.values.read(key, text))
        return replace(attributes, recorded={**attributes.recorded, key: value})


@dataclass(frozen=True)
class Fixed:
    default: str

    def get(self, attributes: Attributes, key: str) -> str:
        return self.default

    def set(self, attributes: A, key: str, text: str) -> A:
        if text.lower() != self.default:
            message = f"Marram does not support {key}={shown(text)}, only '{self.default}'."
            raise AwsError("UnsupportedParameter", message)
        return attributes


Table = Mapping[str, InEffect | ResponseHeader | Recorded | Fixed]


def attribute_shapes(table: Table, attributes: Attributes) -> Shape:
    items = [{"Key": key, "Value": kind.get(attributes, key)} for key, kind in table.items()]
    return {"Attributes": items}


def changed(table: Table, attributes: A, request: Shape, subject: str) -> A:
    seen = set()
    for item in request["Attributes"]:
        key = item.get("Key", "")
        if key not in table or key in seen:
            fault = "is given twice" if key in seen else f"is not recognized for {subject}"
            raise AwsError("ValidationError", f"The attribute key {shown(key)} {fault}.")
        seen.add(key)
        attributes = table[key].set(attributes, key, item.get("Value", ""))
    return attributes
