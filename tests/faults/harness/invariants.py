"""What must hold of the records after every commit."""

from collections import Counter, defaultdict
from functools import cache
from ipaddress import IPv4Network

from marram.cloud.autoscaling.records import AutoScalingGroup, Departure
from marram.cloud.autoscaling.scaling import is_outdated
from marram.cloud.ec2.records import (
    ElasticIp,
    ElasticIpAssociation,
    Instance,
    NetworkInterface,
    Subnet,
)
from marram.cloud.eks.records import Cluster, Member

REPLACED_AT_ONCE = ("unhealthy", "request")


class Invariants:
    def __init__(self, broken):
        self._broken = broken
        self._known_instances = set()

    def check(self, records):
        of = defaultdict(list)
        for record in records:
            of[type(record)].append(record)
        found = (*_dangling(records), *_given_twice(of), *self._oversized(of))
        self._broken += [each for each in found if each not in self._broken]

    def _oversized(self, of):
        """A group may be too large while it shrinks, but never through a launch."""
        leaving = {each.id for each in of[Departure] if each.reason in REPLACED_AT_ONCE}
        live = [i for i in of[Instance] if i.desired != "terminated" and i.id not in leaving]
        launching = {each.group_key for each in live if each.id not in self._known_instances}
        self._known_instances = {each.id for each in of[Instance]}
        for group in of[AutoScalingGroup]:
            members = [each for each in live if each.group_key == group.key]
            rolling = any(is_outdated(each, group) for each in members)
            most = group.sizes.desired + (group.surge if rolling else 0)
            if group.key in launching and len(members) > most:
                yield f"{group.key} has {len(members)} instances, and may have {most}."


def _dangling(records):
    """An owner may go first, since the collector then removes what it owned."""
    keys = {record.key for record in records}
    for record in records:
        for key in record.uses():
            if key not in keys:
                yield f"{record.key} uses {key}, which does not exist."


def _given_twice(of):
    held = [
        *(
            (each.vpc_id, address)
            for each in of[NetworkInterface]
            for block in (each.address, *each.secondary_addresses, *each.prefixes)
            for address in _addresses(block)
        ),
        *(("Elastic IPs and clusters", each.address) for each in of[ElasticIp]),
        *(("Elastic IPs and clusters", c.public_address) for c in of[Cluster] if c.public_address),
        *(("associations", each.address) for each in of[ElasticIpAssociation]),
        *(("control planes", each.management_address) for each in of[Member]),
    ]
    for (scope, address), count in Counter(held).items():
        if count > 1:
            yield f"{address} is given {count} times, among {scope}."
    for index, one in enumerate(of[Subnet]):
        for other in of[Subnet][:index]:
            if one.vpc_id == other.vpc_id and _block(one.cidr).overlaps(_block(other.cidr)):
                yield f"{one.key} overlaps {other.key}."


_block = cache(IPv4Network)


@cache
def _addresses(block):
    return tuple(map(str, _block(block)))
