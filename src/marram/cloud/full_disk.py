"""Tells a write that met a full disk from a fault. Its caller may simply try again later."""

import errno

from marram.store.interface import StoreFull

FULL_DISK = "The host's disk is full, so the change was not made. Try again when it has room."


def is_full_disk(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return isinstance(error, StoreFull)
