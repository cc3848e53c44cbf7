"""How a blank volume is formatted. The settings travel as a PersistentVolume's attributes."""

import re
from collections.abc import Mapping

from marram.guest.csi.driver import Failure
from marram.wire.errors import shown

DEFAULT_FILESYSTEM = "ext4"

_EXT = {
    "blocksize": "-b {}",
    "inodesize": "-I {}",
    "bytesperinode": "-i {}",
    "numberofinodes": "-N {}",
}
_FLAGS = {
    "ext2": _EXT,
    "ext3": _EXT,
    "ext4": _EXT | {"ext4bigalloc": "-O bigalloc", "ext4clustersize": "-C {}"},
    "xfs": {"blocksize": "-b size={}", "inodesize": "-i size={}"},
}
SETTINGS = frozenset(_FLAGS["ext4"])

# Writing out empty inode tables would fill a sparse volume with the zeroes that it already reads.
_EXT_ALWAYS = ["-m", "0", "-E", "assume_storage_prezeroed=1"]
# Kernels before 5.19 cannot mount large extent counters.
_XFS_ALWAYS = ["-i", "nrext64=0"]


def format_command(filesystem: str, settings: Mapping[str, str]) -> list[str]:
    """It lacks only the device. Keys that are not in SETTINGS are someone else's."""
    if filesystem not in _FLAGS:
        raise Failure(f"The filesystem {shown(filesystem)} is not one of {', '.join(_FLAGS)}.")
    command = [f"mkfs.{filesystem}", "-q", *(_XFS_ALWAYS if filesystem == "xfs" else _EXT_ALWAYS)]
    for name in sorted(SETTINGS & settings.keys()):
        value = settings[name]
        if name not in _FLAGS[filesystem]:
            raise Failure(f"The parameter {name} does not apply to {filesystem}.")
        if not re.fullmatch(
            "true|false" if name == "ext4bigalloc" else "[0-9]{1,12}[kKmM]?", value
        ):
            raise Failure(f"The parameter {name} cannot be {shown(value)}.")
        if value != "false":
            command += _FLAGS[filesystem][name].format(value).split()
    if "ext4clustersize" in settings and settings.get("ext4bigalloc") != "true":
        raise Failure("The parameter ext4clustersize needs ext4bigalloc to be true.")
    return command
