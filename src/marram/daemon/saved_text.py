"""Reads a small text file that the operator has saved, with whatever editor."""

import codecs
from pathlib import Path

MAX_BYTES = 1024 * 1024


def saved_text(path: Path) -> str:
    """Without the space around it. Raises OSError."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES)
    # Windows PowerShell's `>` writes UTF-16.
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if wide else "utf-8-sig", "replace").strip()
