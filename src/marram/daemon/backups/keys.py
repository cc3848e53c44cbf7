"""The file that holds a backup's key, as one line of hexadecimal."""

import secrets
from contextlib import suppress
from pathlib import Path

from marram.daemon.errors import UserError
from marram.linux.durable import write_durably

KEY_BYTES = 32


def make_key(path: Path) -> None:
    write_durably(path, secrets.token_hex(KEY_BYTES) + "\n")


def read_key(path: Path) -> bytes:
    with path.open("rb") as file, suppress(ValueError):
        if len(key := bytes.fromhex(file.read(1024).decode())) == KEY_BYTES:
            return key
    raise UserError(f"{path} is not a backup's key, which is {2 * KEY_BYTES} hexadecimal digits.")
