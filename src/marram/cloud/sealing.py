"""Tokens that carry their own contents, so that handing one out writes nothing.

Their holder can neither read nor change them, and one purpose's token is useless for another.
"""

import base64
import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from marram.cloud.installation import installation_of
from marram.cloud.transaction import Transaction

SALT_BYTES = 16
NONCE = bytes(12)
"""Constant, because each token has a key of its own: there is then no limit on their number."""


def seal(tx: Transaction, purpose: str, payload: bytes) -> str:
    salt = os.urandom(SALT_BYTES)
    sealed = _cipher(tx, salt).encrypt(NONCE, payload, purpose.encode())
    return base64.b64encode(salt + sealed).decode()


def unseal(tx: Transaction, purpose: str, token: str) -> bytes | None:
    """The payload, or None unless this installation sealed the token for this purpose."""
    try:
        raw = base64.b64decode(token, validate=True)
        return _cipher(tx, raw[:SALT_BYTES]).decrypt(NONCE, raw[SALT_BYTES:], purpose.encode())
    except (ValueError, InvalidTag):
        return None


def _cipher(tx: Transaction, salt: bytes) -> AESGCM:
    return AESGCM(hmac.digest(installation_of(tx).session_key, salt, "sha256"))
