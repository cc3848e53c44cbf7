"""A StorageClass's parameters, under the upstream driver's names, in any case."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from marram.guest.csi import formats
from marram.guest.csi.controller import tags
from marram.guest.csi.driver import Failure
from marram.wire.errors import shown

FILESYSTEM = "csi.storage.k8s.io/fstype"

_NUMBERS = {"iops", "iopspergb", "throughput"}
_SWITCHES = {"encrypted", "allowautoiopspergbincrease", "blockexpress"}
_KNOWN = {FILESYSTEM, "fstype", "type", "kmskeyid", *_NUMBERS, *_SWITCHES, *formats.SETTINGS}
_IOPS = {"gp3": (3000, 16_000, 500), "io1": (100, 64_000, 50), "io2": (100, 64_000, 500)}
"""For the types that take IOPS: the least, the most, and the most for each GiB."""
_BLOCK_EXPRESS_IOPS = 256_000


@dataclass(frozen=True)
class Parameters:
    request: dict[str, Any]
    """Members of CreateVolume."""
    filesystem: str
    format: dict[str, str]


def read_parameters(written: Mapping[str, str], size_gib: int) -> Parameters:
    given = {}
    for name, value in written.items():
        if name.startswith(tags.PREFIX):
            continue
        if (key := name.lower()) not in _KNOWN:
            raise Failure(f"The parameter {shown(name)} is not supported.")
        if key in _NUMBERS and not re.fullmatch("[0-9]{1,9}", value):
            raise Failure(f"The parameter {name} must be a number, and is {shown(value)}.")
        if key in _SWITCHES and value not in ("true", "false"):
            raise Failure(f"The parameter {name} must be true or false, and is {shown(value)}.")
        given[key] = value
    named = given.get(FILESYSTEM) or given.get("fstype", "")
    filesystem = named.lower() or formats.DEFAULT_FILESYSTEM
    format = {name: value for name, value in given.items() if name in formats.SETTINGS}
    formats.format_command(filesystem, format)
    volume_type = given.get("type", "gp3")
    request = {
        "VolumeType": volume_type,
        "Size": size_gib,
        "Iops": _iops(given, volume_type, size_gib),
        "Throughput": volume_type == "gp3" and int(given.get("throughput", 0)),
        "Encrypted": given.get("encrypted") == "true" or "kmskeyid" in given,
        "KmsKeyId": given.get("kmskeyid"),
    }
    return Parameters({name: value for name, value in request.items() if value}, filesystem, format)


def _iops(given: Mapping[str, str], volume_type: str, size_gib: int) -> int | None:
    """Too many are capped, and too few are left for EC2 to refuse unless they may be raised."""
    if "iops" in given and "iopspergb" in given:
        raise Failure("The parameters iops and iopsPerGB cannot both be given.")
    asked = int(given.get("iops", 0)) or int(given.get("iopspergb", 0)) * size_gib
    if not asked or volume_type not in _IOPS:
        return None
    least, most, most_per_gib = _IOPS[volume_type]
    if volume_type == "io2" and given.get("blockexpress") == "true":
        most = _BLOCK_EXPRESS_IOPS
    if volume_type == "gp3" or given.get("allowautoiopspergbincrease") == "true":
        asked = max(asked, least)
    return min(asked, most, max(least, most_per_gib * size_gib))
