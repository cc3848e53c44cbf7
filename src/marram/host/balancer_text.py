"""The only ways by which users' text gets into HAProxy's configuration.

None of them quotes it. Each turns it into hexadecimal digits or a file's name, so that there is no
syntax left in it for any of HAProxy's parsers to find.
"""

import hashlib
import re

from marram.linux.balancing import FOLDER


class Files(dict[str, str]):
    """Named by content, so that a changed file is a changed configuration."""

    def path(self, content: str) -> str:
        name = hashlib.sha256(content.encode()).hexdigest()[:32]
        self[name] = content
        return f"{FOLDER}/{name}"


def section(heading: str, *lines: str) -> str:
    return "\n  ".join([heading, *filter(None, lines)])


def literal(text: str) -> str:
    """A part of a log format, which is what a header's value is."""
    return f"%[bin({text.encode().hex()})]" if text else ""


def exactly(text: str) -> str:
    """A part of a regular expression."""
    return "".join(chr(b) if bytes([b]).isalnum() else f"\\x{b:02x}" for b in text.encode())


def wildcards(pattern: str, any_one: str = ".", *, escapes: bool = False) -> str:
    """A part of a regular expression, which the caller anchors at both ends.

    Every `*` but the last keeps to its first match. That finds all that there is to find, and
    leaves nothing for a long request to make the matcher try again and again.
    """
    runs = [""]
    for token in re.findall(r"\\[*?]|." if escapes else ".", pattern, re.DOTALL):
        if token == "*":
            runs.append("")
        else:
            runs[-1] += any_one if token == "?" else exactly(token[-1])
    first, *rest = runs
    if not rest:
        return first
    return first + "".join(f"(?>{any_one}*?{run})" for run in rest[:-1]) + f"{any_one}*{rest[-1]}"


def matches(fetch: str, expression: str, *, ignore_case: bool = True) -> str:
    """The text of an ACL. The expression has only our own syntax, and parts from this module."""
    return f"{fetch} -m reg '(?s{'i' if ignore_case else ''}){expression}'"
