"""Symmetric keys. A ciphertext names its key, and is bound to its encryption context."""

import hmac
import os
import struct
import uuid
from collections.abc import Mapping

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from marram.cloud.kms.records import Alias, Material, kms_arn
from marram.cloud.kms.records import Key as Key
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown

FORMAT = 1
HEADER = struct.Struct(">B16sH16s")
"""The format, the key's id, the number of its material, and a salt."""
NONCE = bytes(12)
"""Constant, because the salt gives each ciphertext an AES key of its own."""
SECRET_BYTES = 32


def find_key(tx: Transaction, account: str, region: str, name: str) -> Key:
    """By its id, its ARN, an alias or an alias's ARN."""
    if is_alias(name):
        return tx.require(Key, find_alias(tx, account, region, name).key_id)
    arn = _as_arn(account, region, name if name.startswith("arn:") else f"key/{name}")
    if key := tx.find(Key, arn=arn, account=account, region=region):
        return key
    raise AwsError("NotFoundException", f"Key {shown(arn)} does not exist.")


def find_alias(tx: Transaction, account: str, region: str, name: str) -> Alias:
    arn = _as_arn(account, region, name)
    if alias := tx.find(Alias, arn=arn, account=account, region=region):
        return alias
    raise AwsError("NotFoundException", f"Alias {shown(arn)} is not found.")


def is_alias(name: str) -> bool:
    return name.split(":", 5)[-1].startswith("alias/")


def check_not_pending_deletion(key: Key) -> Key:
    if key.deletion_date:
        raise AwsError("KMSInvalidStateException", f"{key.arn} is pending deletion.")
    return key


def check_enabled(key: Key) -> Key:
    if not check_not_pending_deletion(key).enabled:
        raise AwsError("DisabledException", f"{key.arn} is disabled.")
    return key


def new_secret() -> bytes:
    return os.urandom(SECRET_BYTES)


def material_id(material: Material) -> str:
    return hmac.digest(material.secret, b"id", "sha256").hex()


def wrap(key: Key, plaintext: bytes, context: Mapping[str, str]) -> bytes:
    check_enabled(key)
    header = HEADER.pack(FORMAT, uuid.UUID(key.id).bytes, len(key.materials) - 1, os.urandom(16))
    return header + _cipher(key.materials[-1], header).encrypt(NONCE, plaintext, _bound(context))


def unwrap(tx: Transaction, blob: bytes, context: Mapping[str, str]) -> bytes:
    key, material = source_of(tx, blob)
    check_enabled(key)
    cipher = _cipher(material, blob[: HEADER.size])
    try:
        return cipher.decrypt(NONCE, blob[HEADER.size :], _bound(context))
    except InvalidTag:
        raise _invalid("has been changed, or was made with another encryption context") from None


def source_of(tx: Transaction, blob: bytes) -> tuple[Key, Material]:
    """What a ciphertext says that it was made with."""
    if len(blob) < HEADER.size or blob[0] != FORMAT:
        raise _invalid("was not made by this KMS")
    _, id, number, _ = HEADER.unpack_from(blob)
    key = tx.get(Key, str(uuid.UUID(bytes=id)))
    if key is None:
        raise AwsError("NotFoundException", f"Key '{uuid.UUID(bytes=id)}' does not exist.")
    if number >= len(key.materials):
        raise _invalid("has been changed")
    return key, key.materials[number]


def _as_arn(account: str, region: str, name: str) -> str:
    return name if name.startswith("arn:") else kms_arn(region, account, name)


def _cipher(material: Material, header: bytes) -> AESGCM:
    return AESGCM(hmac.digest(material.secret, header, "sha256"))


def _bound(context: Mapping[str, str]) -> bytes:
    return msgspec.json.encode(context, order="sorted")


def _invalid(cause: str) -> AwsError:
    return AwsError("InvalidCiphertextException", f"The ciphertext {cause}.")
