"""The names of load balancers and target groups."""

import hashlib
import re

from marram.wire.errors import AwsError, shown

MAX_NAME_LENGTH = 32
HASH_LENGTH = 10


def check_name(noun: str, name: str) -> None:
    if not 1 <= len(name) <= MAX_NAME_LENGTH:
        fault = f"has {len(name)} characters, and must have 1 to {MAX_NAME_LENGTH}"
    elif not re.fullmatch(r"[A-Za-z0-9-]+", name):
        fault = "may have only letters, digits and hyphens"
    elif name != name.strip("-"):
        fault = "cannot begin or end with a hyphen"
    else:
        return
    raise AwsError("ValidationError", f"The {noun} name {shown(name)} {fault}.")


def derived_name(*parts: str) -> str:
    """A valid name that shows how the parts begin, and differs whenever they do."""
    digest = hashlib.sha256(repr(parts).encode()).hexdigest()[:HASH_LENGTH]
    words = ["k8s", *(re.sub(r"[^A-Za-z0-9]", "", part)[:8] for part in parts)]
    stem = "-".join(filter(None, words))[: MAX_NAME_LENGTH - HASH_LENGTH - 1]
    return f"{stem.rstrip('-')}-{digest}"
