"""Single values as text, and the refusals that every protocol's reader shares."""

import base64
import math
import re
from datetime import UTC, datetime
from typing import Any

from marram.wire.errors import AwsError, shown
from marram.wire.model import Shape

MAX_DEPTH = 32
INTEGER_BITS = {"integer": 32, "long": 64}
EXPECTED = {
    "string": "a string",
    "boolean": "true or false",
    "integer": "a 32-bit integer",
    "long": "a 64-bit integer",
    "float": "a finite number",
    "double": "a finite number",
    "timestamp": "a time",
    "blob": "base64",
    "list": "a list",
    "map": "a map",
    "structure": "a structure",
}


def read_scalar(shape: Shape, text: str, path: str) -> Any:
    try:
        return _parse(shape.type, text)
    except (ValueError, OverflowError, OSError):
        raise wrong_type(shape, text, path) from None


def write_scalar(shape: Shape, value: Any) -> str:
    match shape.type:
        case "boolean":
            return "true" if value else "false"
        case "timestamp":
            return f"{value.astimezone(UTC).isoformat(timespec='milliseconds')[:-6]}Z"
        case "blob":
            return base64.b64encode(value).decode()
        case _:
            return str(value)


def child(path: str, step: str | int) -> str:
    return f"{path}.{step}" if path else str(step)


def wrong_type(shape: Shape, value: object, path: str) -> AwsError:
    quoted = "" if shape.sensitive or isinstance(value, dict | list) else f"{shown(value)} "
    return AwsError("ValidationError", f"Value {quoted}at '{path}' is not {EXPECTED[shape.type]}.")


def unknown_parameter(path: str) -> AwsError:
    return AwsError("UnknownParameter", f"The parameter {shown(path)} is not recognized.")


def too_deep() -> AwsError:
    return AwsError("ValidationError", f"Parameters may be nested at most {MAX_DEPTH} deep.")


def _parse(kind: str, text: str) -> Any:
    match kind:
        case "string":
            return text
        case "boolean" if text.lower() in ("true", "false"):
            return text.lower() == "true"
        case "integer" | "long" if re.fullmatch(r"-?[0-9]{1,19}", text):
            bound = 1 << INTEGER_BITS[kind] - 1
            if -bound <= int(text) < bound:
                return int(text)
        case "float" | "double" if math.isfinite(float(text)):
            return float(text)
        case "timestamp" if re.fullmatch(r"-?[0-9.]+", text):
            return datetime.fromtimestamp(float(text), UTC)
        case "timestamp":
            time = datetime.fromisoformat(text)
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
        case "blob":
            return base64.b64decode(text, validate=True)
    raise ValueError(text)
