"""The file that holds a backup's key, as one line of hexadecimal."""

import secrets
from contextlib import suppress
from pathlib import Path

from marram.daemon.errors import UserError
from marram.daemon.saved_text import saved_text
from marram.linux.durable import sync

KEY_BYTES = 32


def make_key(path: Path) -> None:
    """Never in the place of another, which some archive would need."""
    if path.is_symlink():
        raise UserError(f"{path} is a link to {path.readlink()}, which is missing.")
    path.touch(0o600, exist_ok=False)
    try:
        path.write_text(secrets.token_hex(KEY_BYTES) + "\n")
        sync(path)
    except BaseException:
        path.unlink()
        raise
    sync(path.parent)


def read_key(path: Path) -> bytes:
    with suppress(ValueError):
        if len(key := bytes.fromhex(saved_text(path))) == KEY_BYTES:
            return key
    raise UserError(f"{path} is not a backup's key, which is {2 * KEY_BYTES} hexadecimal digits.")
