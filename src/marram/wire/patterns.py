"""Matches the models' patterns, which are written for Java."""

import re
import sys
import unicodedata
from functools import cache
from itertools import groupby

RESPELLINGS = {
    r"\uD800\uDC00-\uDBFF\uDFFF": r"\U00010000-\U0010FFFF",
    r"\w-": r"\w\-",
}


def matches(pattern: str, text: str) -> bool:
    # Listing a category over all of Unicode is slow, and nearly all text is ASCII.
    return bool(_compile(pattern, 0x7F if text.isascii() else sys.maxunicode).fullmatch(text))


@cache
def _compile(pattern: str, last_code: int) -> re.Pattern[str]:
    for java, python in RESPELLINGS.items():
        pattern = pattern.replace(java, python)
    pattern = re.sub(r"\\p\{(\w+)\}", lambda found: _ranges(found[1], last_code), pattern)
    return re.compile(pattern, re.ASCII)


@cache
def _ranges(category: str, last_code: int) -> str:
    """A Unicode category, as the inside of a character class: the only place the models use one."""
    ranges = []
    for name, run in groupby(map(chr, range(last_code + 1)), unicodedata.category):
        if name.startswith(category):
            characters = list(run)
            ranges.append(f"{re.escape(characters[0])}-{re.escape(characters[-1])}")
    return "".join(ranges)
