"""One-time links to the console, and its sessions. Each stands for one user's access key.

The store has only a hash of the token, so every host can check one and no backup holds any.
"""

import hashlib
import secrets
from datetime import datetime, timedelta
from typing import Literal

from marram.cloud.iam.records import AccessKey
from marram.cloud.record import Record, now
from marram.cloud.transaction import Transaction

Purpose = Literal["link", "session"]

LIFETIMES = {"link": timedelta(minutes=2), "session": timedelta(hours=8)}
MAX_PER_KEY = 20
"""Of each purpose. One more ends the oldest."""


class ConsolePass(Record, frozen=True, kw_only=True):
    """The `id` is the token's hash. Its key owns it."""

    kind = "console-pass"

    purpose: Purpose
    access_key_id: str
    expires: datetime


def new_token() -> str:
    return secrets.token_urlsafe(32)


def issue_pass(tx: Transaction, purpose: Purpose, access_key_id: str) -> str:
    """Returns its token."""
    others = tx.all(ConsolePass, access_key_id=access_key_id, purpose=purpose)
    for place, other in enumerate(reversed(others), 1):
        if place >= MAX_PER_KEY or other.expires <= now():
            tx.delete(other)
    token = new_token()
    tx.put(
        ConsolePass(
            id=_hash(token),
            owner=AccessKey.key_of(access_key_id),
            purpose=purpose,
            access_key_id=access_key_id,
            expires=now() + LIFETIMES[purpose],
        )
    )
    return token


def find_pass(
    tx: Transaction, purpose: Purpose, token: str
) -> tuple[ConsolePass, AccessKey] | None:
    """With its key, if both are still good."""
    found = tx.get(ConsolePass, _hash(token))
    if found is None or found.purpose != purpose or found.expires <= now():
        return None
    key = tx.get(AccessKey, found.access_key_id)
    return (found, key) if key and key.active else None


def revoke_passes(tx: Transaction, access_key_id: str) -> None:
    """So that they stay void if the key is made active again."""
    for each in tx.all(ConsolePass, access_key_id=access_key_id):
        tx.delete(each)


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
