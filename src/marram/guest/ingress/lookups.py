"""Finds the subnets, security groups and certificates that a plan names or implies."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec import structs

from marram.guest.ingress.calls import tags_of, where
from marram.guest.ingress.model import Member, Plan, Shape, Subnets
from marram.guest.ingress.problems import Missing
from marram.guest.ingress.settings import Settings
from marram.wire.errors import shown

if TYPE_CHECKING:
    from marram.guest.control.aws import Aws

ROLE_TAGS = {
    "internet-facing": "kubernetes.io/role/elb",
    "internal": "kubernetes.io/role/internal-elb",
}
CLUSTER_TAG_PREFIX = "kubernetes.io/cluster/"
LEAST_FREE_ADDRESSES = 8
KEY_TYPES = ["RSA_2048", "RSA_3072", "RSA_4096", "EC_prime256v1", "EC_secp384r1", "EC_secp521r1"]


async def subnet_mappings(
    aws: "Aws", settings: Settings, plan: Plan, in_use: Collection[str]
) -> list[Shape]:
    in_vpc = where({"vpc-id": [settings.vpc_id]})
    subnets = await aws.list("ec2", "describe_subnets", "Subnets", Filters=in_vpc)
    asked = plan.balancer.subnets or Subnets(tags={ROLE_TAGS[plan.scheme]: ["1", ""]})
    if asked.names:
        ids = [_named("subnet", name, subnets, "SubnetId", settings) for name in asked.names]
    else:
        ids = _discovered(subnets, asked.tags, settings, in_use)
    mappings = [{"SubnetId": id} for id in dict.fromkeys(ids)]
    for member, values in (plan.balancer.addresses or {}).items():
        if len(values) != len(mappings):
            raise Missing(f"Each of {', '.join(ids)} needs one address, but there are {values}.")
        for mapping, value in zip(mappings, values, strict=True):
            mapping[member] = value
    return mappings


def _discovered(
    subnets: list[Shape], wanted: dict[str, list[str]], settings: Settings, in_use: Collection[str]
) -> list[str]:
    """One in each zone. A load balancer keeps its subnets when their tags are taken away."""
    own = CLUSTER_TAG_PREFIX + settings.cluster_name

    def will_do(subnet: Shape) -> bool:
        tags = tags_of(subnet)
        foreign = own not in tags and any(key.startswith(CLUSTER_TAG_PREFIX) for key in tags)
        tagged = all(
            k in tags and (not values or tags[k] in values) for k, values in wanted.items()
        )
        roomy = subnet["AvailableIpAddressCount"] >= LEAST_FREE_ADDRESSES
        return tagged and not foreign and (roomy or subnet["SubnetId"] in in_use)

    def preference(subnet: Shape) -> tuple[bool, bool, str]:
        return subnet["SubnetId"] not in in_use, own not in tags_of(subnet), subnet["SubnetId"]

    by_zone: dict[str, str] = {}
    for subnet in sorted(filter(will_do, subnets), key=preference):
        by_zone.setdefault(subnet["AvailabilityZone"], subnet["SubnetId"])
    if not by_zone and not in_use:
        tags = " and ".join(f"{key}={next(iter(values), '*')}" for key, values in wanted.items())
        raise Missing(
            f"No subnet of {settings.vpc_id} is tagged {tags}, has {LEAST_FREE_ADDRESSES} free "
            "addresses, and is not another cluster's. Tag one, or name subnets by an annotation."
        )
    return [id for _, id in sorted(by_zone.items())] or list(in_use)


async def security_group_ids(aws: "Aws", settings: Settings, names: list[str]) -> list[str]:
    groups = await security_groups(aws, settings) if names else []
    return [_named("security group", name, groups, "GroupId", settings) for name in names]


async def security_groups(aws: "Aws", settings: Settings) -> list[Shape]:
    in_vpc = where({"vpc-id": [settings.vpc_id]})
    return await aws.list("ec2", "describe_security_groups", "SecurityGroups", Filters=in_vpc)


def _named(kind: str, name: str, candidates: list[Shape], id: str, settings: Settings) -> str:
    found = [each[id] for each in candidates if name in (each[id], tags_of(each).get("Name"))]
    if len(found) != 1:
        count = "more than one" if found else "no"
        raise Missing(
            f"The cluster's VPC, {settings.vpc_id}, has {count} {kind} "
            f"whose id or Name tag is {shown(name)}."
        )
    return str(found[0])


async def issued_certificates(aws: "Aws") -> dict[str, list[str]]:
    """The names of each, by its ARN."""
    asked = {"CertificateStatuses": ["ISSUED"], "Includes": {"keyTypes": KEY_TYPES}}
    names = {}
    for each in await aws.list("acm", "list_certificates", "CertificateSummaryList", **asked):
        arn = each["CertificateArn"]
        names[arn] = each.get("SubjectAlternativeNameSummaries", [])
        if each.get("HasAdditionalSubjectAlternativeNames"):
            detail = await aws.call("acm", "describe_certificate", CertificateArn=arn)
            names[arn] = detail["Certificate"]["SubjectAlternativeNames"]
    return names


def with_certificates(member: Member, issued: dict[str, list[str]]) -> Member:
    found: list[str] = []
    for host in member.uncovered_hosts:
        covering = {host, f"*.{host.partition('.')[2]}"}
        arns = sorted(arn for arn, names in issued.items() if covering & {*map(str.lower, names)})
        if not arns:
            raise Missing(f"ACM has no issued certificate for {host}. Request or import one.")
        found += [arn for arn in arns if arn not in found]
    listeners = [
        structs.replace(each, certificates=found) if each.is_secure else each
        for each in member.listeners
    ]
    return structs.replace(member, listeners=listeners, uncovered_hosts=[])
