"""A file of frames that only a key's holder can read, and in which no change goes unnoticed.

The header has the format, a salt, a proof of the key, and its own SHA-256. Each frame is a length,
then AES-256-GCM under the frame's number. An empty frame is the last, so a cut shows too.
"""

import hashlib
import hmac
import itertools
import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

MAGIC = b"marram backup\n"
FORMAT = 1
MAX_FRAME_BYTES = 2 << 20
_HEADER = struct.Struct(f">{len(MAGIC)}sH32s32s")
"""The same in every format, so that a newer file is told from a damaged one."""
_LENGTH = struct.Struct(">I")
_CHECKSUM_BYTES = 32
_NONCE_BYTES = 12


class Unreadable(Exception):
    """Its message goes on from the file's name."""


class Sealer:
    def __init__(self, file: BinaryIO, key: bytes) -> None:
        salt = os.urandom(32)
        header = _HEADER.pack(MAGIC, FORMAT, salt, _derive(key, salt, b"proof"))
        file.write(header + hashlib.sha256(header).digest())
        self._file = file
        self._cipher = AESGCM(_derive(key, salt, b"frames"))
        self._nonces = _nonces()

    def write(self, frame: bytes) -> None:
        sealed = self._cipher.encrypt(next(self._nonces), frame, None)
        self._file.write(_LENGTH.pack(len(sealed)) + sealed)

    def finish(self) -> None:
        self.write(b"")


def unseal(file: BinaryIO, key: bytes) -> Iterator[bytes]:
    """The whole is sound only if this gets to its end."""
    cipher = _read_header(file, key)
    for nonce in _nonces():
        damaged = Unreadable(f"is damaged: the checksum fails at byte {file.tell()}.")
        (length,) = _LENGTH.unpack(_read(file, _LENGTH.size))
        if length > MAX_FRAME_BYTES:
            raise damaged
        try:
            frame = cipher.decrypt(nonce, _read(file, length), None)
        except InvalidTag:
            raise damaged from None
        if not frame:
            break
        yield frame
    if file.read(1):
        raise Unreadable("is damaged: it goes on after its end.")


def _read_header(file: BinaryIO, key: bytes) -> AESGCM:
    if file.read(len(MAGIC)) != MAGIC:
        raise Unreadable("is not a Marram backup, or its start is damaged.")
    header = MAGIC + _read(file, _HEADER.size - len(MAGIC))
    if _read(file, _CHECKSUM_BYTES) != hashlib.sha256(header).digest():
        raise Unreadable("is damaged: the checksum of its header fails.")
    _, format, salt, proof = _HEADER.unpack(header)
    if format > FORMAT:
        raise Unreadable(
            f"has format {format}, and this Marram reads up to format {FORMAT}. "
            "Use the newer Marram that wrote it."
        )
    if not hmac.compare_digest(proof, _derive(key, salt, b"proof")):
        raise Unreadable("was made with another key.")
    return AESGCM(_derive(key, salt, b"frames"))


def _read(file: BinaryIO, length: int) -> bytes:
    if len(data := file.read(length)) < length:
        raise Unreadable(f"is damaged: it is cut short at byte {file.tell()}.")
    return data


def _derive(key: bytes, salt: bytes, purpose: bytes) -> bytes:
    return hmac.digest(key, salt + purpose, "sha256")


def _nonces() -> Iterator[bytes]:
    return (number.to_bytes(_NONCE_BYTES) for number in itertools.count())
