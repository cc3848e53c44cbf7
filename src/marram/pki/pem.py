"""Finds the blocks of a PEM file, whatever is round them and however it is indented."""

import codecs
import re
from base64 import b64decode
from typing import NamedTuple

_BEGIN = re.compile(r"-----BEGIN ([A-Z0-9 ]{1,40})-----")


class Block(NamedTuple):
    label: str
    body: str

    def der(self) -> bytes:
        """Raises ValueError."""
        return b64decode("".join(self.body.split()), validate=True)


def blocks_in(content: bytes) -> list[Block]:
    """Raises ValueError for one that has no end."""
    # Windows PowerShell's `>` writes UTF-16.
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Text that is copied from a web page is indented with no-break spaces.
    parts = _BEGIN.split(content.decode("utf-16" if wide else "ascii", "ignore"))
    blocks = []
    for label, rest in zip(parts[1::2], parts[2::2], strict=True):
        body, end, _ = rest.partition(f"-----END {label}-----")
        if not end:
            raise ValueError(f"its BEGIN {label} line has no END line")
        blocks.append(Block(label, body))
    return blocks
