"""Security groups' inbound rules, one source to each."""

from typing import TYPE_CHECKING, NamedTuple

from marram.guest.ingress.calls import write
from marram.guest.ingress.model import Shape

if TYPE_CHECKING:
    from marram.guest.control.aws import Aws

SOURCES = {"UserIdGroupPairs": "GroupId", "Ipv6Ranges": "CidrIpv6", "IpRanges": "CidrIp"}


class Permission(NamedTuple):
    protocol: str
    first: int
    last: int
    source: str
    """A CIDR range, or a group's id."""

    @property
    def is_from_group(self) -> bool:
        return "/" not in self.source


def permissions_of(group: Shape) -> dict[Permission, str]:
    """Each with its description."""
    return {
        Permission(
            rule["IpProtocol"], rule.get("FromPort", -1), rule.get("ToPort", -1), source[member]
        ): source.get("Description", "")
        for rule in group.get("IpPermissions", ())
        for sources, member in SOURCES.items()
        for source in rule.get(sources, ())
    }


async def authorize(aws: "Aws", group_id: str, rules: set[Permission], note: str = "") -> None:
    await _change(aws, "authorize", group_id, rules, {"Description": note} if note else {})


async def revoke(aws: "Aws", group_id: str, rules: set[Permission]) -> None:
    await _change(aws, "revoke", group_id, rules, {})


async def _change(
    aws: "Aws", verb: str, group_id: str, rules: set[Permission], more: Shape
) -> None:
    def shape(rule: Permission) -> Shape:
        ranges = "Ipv6Ranges" if ":" in rule.source else "IpRanges"
        sources = "UserIdGroupPairs" if rule.is_from_group else ranges
        ports = {"IpProtocol": rule.protocol, "FromPort": rule.first, "ToPort": rule.last}
        return ports | {sources: [{SOURCES[sources]: rule.source, **more}]}

    if rules:
        operation, shapes = f"{verb}_security_group_ingress", [*map(shape, sorted(rules))]
        await write(aws, "ec2", operation, GroupId=group_id, IpPermissions=shapes)
