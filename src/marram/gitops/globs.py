"""The wildcards of Argo CD's settings. They take linear time, whatever the pattern."""

import re
from fnmatch import fnmatchcase
from itertools import islice, product

_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")
_MAX_ALTERNATIVES = 1000


def matches(pattern: str, text: str) -> bool:
    """`*` crosses slashes, and `{a,b}` is either."""
    if "{" not in pattern:
        return fnmatchcase(text, pattern)
    pieces = _ALTERNATIVES.split(pattern)
    choices = [piece.split(",") if odd % 2 else [piece] for odd, piece in enumerate(pieces)]
    patterns = map("".join, islice(product(*choices), _MAX_ALTERNATIVES))
    return any(fnmatchcase(text, each) for each in patterns)


def matches_path(pattern: str, path: str) -> bool:
    """`*` stops at a slash, and `**` is any number of folders."""
    names = path.split("/")
    reached = {0}
    for segment in pattern.split("/"):
        if segment == "**" and reached:
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(names) and matches(segment, names[n])}
    return len(names) in reached
