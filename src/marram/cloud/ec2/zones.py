"""Every region has the zones a to c. Names that depend on the region are made here too."""

import json
import re
from functools import cache
from importlib.resources import files

ZONE_LETTERS = "abc"
_COMPASS = re.compile("north|south|east|west|central|gov")


@cache
def aws_regions() -> tuple[str, ...]:
    """Those that AWS really has. Any other name works too."""
    partitions = json.loads((files("botocore") / "data/partitions.json").read_bytes())["partitions"]
    (commercial,) = (partition for partition in partitions if partition["id"] == "aws")
    return tuple(name for name in commercial["regions"] if name != "aws-global")


def zone_names(region: str) -> list[str]:
    return [region + letter for letter in ZONE_LETTERS]


def zone_id(zone: str) -> str:
    """`apse2-az1` for `ap-southeast-2a`."""
    region = _COMPASS.sub(lambda word: word[0][0], zone[:-1]).replace("-", "")
    return f"{region}-az{ZONE_LETTERS.index(zone[-1]) + 1}"


def private_dns_name(region: str, address: str) -> str:
    domain = "ec2.internal" if region == "us-east-1" else f"{region}.compute.internal"
    return f"ip-{address.replace('.', '-')}.{domain}"
