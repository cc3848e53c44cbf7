"""Finds what a request names, in the caller's account and region, or refuses it."""

import re
from collections.abc import Sequence
from typing import TypeVar

from marram.api.ec2.kinds import SUBNET
from marram.api.operation import Call
from marram.cloud.ec2.records import Subnet
from marram.cloud.eks.addons import Addon
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.nodegroups import Nodegroup
from marram.cloud.eks.records import Cluster
from marram.cloud.iam.records import Role
from marram.cloud.iam.roles import role_by_arn, trusts_service
from marram.cloud.record import Record
from marram.images.errors import NotCached
from marram.images.releases import RELEASES, Release
from marram.wire.errors import AwsError, shown

R = TypeVar("R", bound=Record)

_NAME = re.compile(r"[0-9A-Za-z][A-Za-z0-9_-]*")


def find_cluster(call: Call, name: str) -> Cluster | None:
    return call.tx.find(Cluster, name=name, account=call.account, region=call.region)


def cluster_named(call: Call, name: str) -> Cluster:
    if cluster := find_cluster(call, name):
        return cluster
    raise AwsError("ResourceNotFoundException", f"No cluster found for name: {name[:100]}.")


def refuse_if_deleting(cluster: Cluster) -> None:
    if cluster.deleting:
        raise AwsError("InvalidRequestException", f"The cluster {cluster.name} is being deleted.")


def find_nodegroup(call: Call, cluster_name: str, name: str) -> Nodegroup | None:
    cluster = find_cluster(call, cluster_name)
    return call.tx.find(Nodegroup, cluster_id=cluster.id, name=name) if cluster else None


def nodegroup_named(call: Call, cluster_name: str, name: str) -> Nodegroup:
    if group := find_nodegroup(call, cluster_named(call, cluster_name).name, name):
        return group
    raise AwsError("ResourceNotFoundException", f"No node group found for name: {name[:100]}.")


def find_addon(call: Call, cluster_name: str, name: str) -> Addon | None:
    cluster = find_cluster(call, cluster_name)
    return call.tx.find(Addon, cluster_id=cluster.id, name=name, managed=True) if cluster else None


def addon_named(call: Call, cluster_name: str, name: str) -> Addon:
    if addon := find_addon(call, cluster_named(call, cluster_name).name, name):
        return addon
    message = f"No addon: {name[:100]} found in cluster: {cluster_name}"
    raise AwsError("ResourceNotFoundException", message)


def still_there(record: R | None, what: str) -> R:
    """For a retry, which may come after what its first request made has gone."""
    if record is None:
        message = f"The {what} that this clientRequestToken made has been deleted."
        raise AwsError("ResourceNotFoundException", message)
    return record


def check_name(what: str, name: str, limit: int) -> None:
    if len(name) > limit or not _NAME.fullmatch(name):
        raise invalid_parameter(
            f"The {what} name {shown(name)} must be 1 to {limit} letters, digits, hyphens and "
            "underscores, and begin with a letter or a digit."
        )


def role_named(call: Call, arn: str) -> Role:
    role = role_by_arn(call.tx, arn)
    if role is None or role.account != call.account:
        raise invalid_parameter(f"The role {shown(arn)} does not exist in account {call.account}.")
    return role


def role_trusting(call: Call, arn: str, service: str, source_arn: str | None = None) -> Role:
    role = role_named(call, arn)
    if not trusts_service(role, service, source_arn):
        raise invalid_parameter(
            f"The role {arn} cannot be assumed: its trust policy does not allow {service}."
        )
    return role


def subnets_named(call: Call, ids: Sequence[str]) -> list[Subnet]:
    if not ids:
        raise invalid_parameter("No subnet is given.")
    subnets = []
    for id in dict.fromkeys(ids):
        if (subnet := SUBNET.find(call, id)) is None:
            raise invalid_parameter(f"The subnet ID {shown(id)} does not exist in {call.region}.")
        subnets.append(subnet)
    return subnets


def known_release(minor: str) -> Release:
    if minor not in RELEASES:
        raise invalid_parameter(
            f"Unsupported Kubernetes version {shown(minor)}. Marram runs {', '.join(RELEASES)}."
        )
    return RELEASES[minor]


def cached_release(call: Call, minor: str) -> Release:
    release = known_release(minor)
    if minor not in call.cache.minors():
        raise invalid_parameter(str(NotCached(minor)))
    return release
