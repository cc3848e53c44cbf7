"""What each type of volume allows. Every type is the same file, at the speed of the host's disk."""

from dataclasses import dataclass

from marram.cloud.ec2.volume_records import VolumeSettings
from marram.wire.errors import AwsError, shown


@dataclass(frozen=True)
class VolumeType:
    least_gib: int
    most_gib: int
    takes_iops: bool = False
    default_iops: int | None = None
    default_throughput: int | None = None
    """A type with none takes no throughput."""


_GENERAL = VolumeType(1, 65_536, takes_iops=True, default_iops=3000, default_throughput=125)
_PROVISIONED = VolumeType(4, 65_536, takes_iops=True)
VOLUME_TYPES = {
    "standard": VolumeType(1, 1024),
    "gp2": VolumeType(1, 16_384),
    "gp3": _GENERAL,
    "gp3a": _GENERAL,
    "io1": VolumeType(4, 16_384, takes_iops=True),
    "io2": _PROVISIONED,
    "io2a": _PROVISIONED,
    "st1": VolumeType(125, 16_384),
    "sc1": VolumeType(125, 16_384),
}
_NO_FORMER = VolumeSettings(size_gib=0)


def checked_settings(
    size_gib: int,
    name: str,
    iops: int | None,
    throughput: int | None,
    former: VolumeSettings = _NO_FORMER,
) -> VolumeSettings:
    """What is not given is kept from `former` where the type takes it, or is the type's default."""
    if name not in VOLUME_TYPES:
        raise _invalid(f"The volume type {shown(name)} is not one of {', '.join(VOLUME_TYPES)}.")
    type = VOLUME_TYPES[name]
    if not type.least_gib <= size_gib <= type.most_gib:
        raise _invalid(
            f"A {name} volume has {type.least_gib} to {type.most_gib} GiB, not {size_gib}."
        )
    _check_figure("Iops", iops, name, taken=type.takes_iops)
    _check_figure("Throughput", throughput, name, taken=bool(type.default_throughput))
    if type.takes_iops and not (iops := iops or former.iops or type.default_iops):
        raise AwsError("InvalidParameterCombination", f"A {name} volume needs Iops.")
    if type.default_throughput:
        throughput = throughput or former.throughput or type.default_throughput
    return VolumeSettings(
        size_gib=size_gib, type=name, iops=iops or None, throughput=throughput or None
    )


def iops_of(settings: VolumeSettings) -> int | None:
    """AWS derives a gp2 volume's from its size."""
    if settings.type == "gp2":
        return min(max(100, 3 * settings.size_gib), 16_000)
    return settings.iops


def _check_figure(member: str, value: int | None, name: str, *, taken: bool) -> None:
    if value and not taken:
        message = f"The parameter {member} is not supported for {name} volumes."
        raise AwsError("InvalidParameterCombination", message)
    if value and value < 0:
        raise _invalid(f"{member} cannot be {value}.")


def _invalid(message: str) -> AwsError:
    return AwsError("InvalidParameterValue", message)
