"""Reads `marram.toml`, and finds the line that sets a key, which tomllib does not keep."""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from marram.daemon.errors import UserError
from marram.wire.errors import printable

MAX_BYTES = 64 * 1024
MAX_OPEN_LINES = 100
"""How far back the start of an unfinished value is looked for. Each line costs a parse."""

KeyPath = Sequence[str | int]
"""The keys and list positions that lead to a value."""

_CLOSERS = ("", "]", "]}", '"""', "'''")
"""What a file may lack when it is cut at the end of a line."""


def read_values(file: Path) -> dict[str, Any]:
    text = _text(file)
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise UserError(_syntax_mistake(file, text.split("\n"), str(error))) from None
    except RecursionError:
        raise UserError(f"{file} nests lists or tables too deeply.") from None


def line_of(file: Path, path: KeyPath) -> int | None:
    """The first line by which the file has that value."""
    lines = _text(file).split("\n")

    def has_it(count: int) -> bool:
        _, values = _last_whole(lines[:count], _CLOSERS)
        try:
            reduce(getitem, path, values)  # type: ignore[arg-type]
        except (LookupError, TypeError):
            return False
        return True

    number = bisect_left(range(len(lines) + 1), True, key=has_it)
    return number if number <= len(lines) else None


def _text(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_BYTES + 1)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise UserError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{file}, line {line}: this is not UTF-8. Save the file as that.") from None
    if len(text) > MAX_BYTES:
        raise UserError(f"{file} is over {MAX_BYTES // 1024} KiB.")
    return text


def _syntax_mistake(file: Path, lines: list[str], complaint: str) -> str:
    """It leaves the value out, since that may be a secret."""
    place = re.search(r"at line (\d+)", complaint)
    # A bracket or a quote that is left open shows only on a later line.
    whole, _ = _last_whole(lines[: int(place[1]) - 1] if place else lines[:-1], [""])
    statement = lines[whole].strip(" \t")
    key = re.match(r"\[[^\]=]*\]?|[^\s=:]*", statement)
    advice = ""
    if unseen := [each for each in statement if not each.isprintable() and each != "\t"]:
        advice = f" The line has the invisible character U+{ord(unseen[0]):04X}. Type it again."
    elif complaint.startswith(("Invalid value", "Expected newline")):
        advice = ' Text goes in straight quotes, as in region = "eu-west-1".'
    subject = printable(key[0][:80]) if key and key[0] else "this"
    return f"{file}, line {whole + 1}: {subject} is not written as TOML: {complaint}.{advice}"


def _last_whole(lines: list[str], closers: Sequence[str]) -> tuple[int, dict[str, Any]]:
    """How many of the lines make a document, with one of the closers, and its values."""
    for count in range(len(lines), -1, -1)[:MAX_OPEN_LINES]:
        for closer in closers:
            with suppress(ValueError):
                return count, tomllib.loads("\n".join([*lines[:count], closer]))
    return len(lines), {}
