"""Symmetric keys. A ciphertext names its key, and is bound to its encryption context."""

import os
from collections.abc import Mapping

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown


class Key(Record, frozen=True, kw_only=True):
    kind = "kms-key"
    secret = True

    material: bytes

    @property
    def arn(self) -> str:
        return f"arn:aws:kms:{self.region}:{self.account}:key/{self.id}"


def find_key(tx: Transaction, account: str, region: str, name: str) -> Key:
    key = tx.find(Key, arn=name, account=account, region=region)
    if key is None:
        raise AwsError("NotFoundException", f"Key {shown(name)} does not exist.")
    return key


def wrap(key: Key, plaintext: bytes, context: Mapping[str, str]) -> bytes:
    nonce, bound = os.urandom(12), msgspec.json.encode(context, order="sorted")
    return key.id.encode() + nonce + AESGCM(key.material).encrypt(nonce, plaintext, bound)


def unwrap(tx: Transaction, blob: bytes, context: Mapping[str, str]) -> bytes:
    key, bound = tx.require(Key, blob[:36].decode()), msgspec.json.encode(context, order="sorted")
    try:
        return AESGCM(key.material).decrypt(blob[36:48], blob[48:], bound)
    except InvalidTag:
        raise AwsError("InvalidCiphertextException", "The ciphertext is not valid.") from None
