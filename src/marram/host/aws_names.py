"""Leads the host names of AWS's APIs to Marram, so that software in a VPC needs no endpoint."""

import re
from collections.abc import Collection
from functools import cache
from importlib.resources import files

import msgspec

from marram.cloud.installation import AWS_DOMAINS
from marram.host.vpc_plan import AWS_ADDRESS

REGION = r"(\.[a-z-]+-[0-9])?"
OTHER_HOSTS = {"s3": r".+\.s3", "ecr": r"[0-9]+\.dkr\.ecr"}


def aws_name_pattern(let_through: Collection[str]) -> str:
    """Only APIs' and registries' names. Others there are databases, sites and stores of layers."""
    services = sorted(s for s in _services() if s.removeprefix("api.") not in let_through)
    hosts = [*map(re.escape, services)]
    hosts += [host for service, host in OTHER_HOSTS.items() if service not in let_through]
    return rf"^({'|'.join(hosts)}){REGION}\.({'|'.join(map(re.escape, AWS_DOMAINS))})\.$"


def aws_name_templates(let_through: Collection[str]) -> str:
    """For a Corefile: an address for each such name, and no record of any other type."""
    zones, match = " ".join(AWS_DOMAINS), f"match {aws_name_pattern(let_through)}"
    answer = f'answer "{{{{ .Name }}}} 30 IN A {AWS_ADDRESS}"'
    return (
        f"template IN A {zones} {{\n{match}\n{answer}\nfallthrough\n}}\n"
        f"template IN ANY {zones} {{\n{match}\nrcode NOERROR\nfallthrough\n}}"
    )


class _Partition(msgspec.Struct):
    services: dict[str, msgspec.Raw]


class _Endpoints(msgspec.Struct):
    partitions: list[_Partition]


@cache
def _services() -> frozenset[str]:
    text = (files("botocore") / "data/endpoints.json").read_bytes()
    partitions = msgspec.json.decode(text, type=_Endpoints).partitions
    return frozenset({"eks-auth"}.union(*(partition.services for partition in partitions)))
