"""Ids for things that AWS names but that need no record, such as an attachment."""

import hashlib


def derived_id(prefix: str, *parts: str) -> str:
    return f"{prefix}-0{hashlib.sha256(' '.join(parts).encode()).hexdigest()[:16]}"
