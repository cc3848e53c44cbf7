"""The kinds of resource that EC2 has, and how a request's ids lead to their records."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from marram.api.operation import Call
from marram.cloud.ec2 import records
from marram.cloud.ec2.key_pairs import KeyPair
from marram.cloud.ec2.launch_templates import LaunchTemplate
from marram.cloud.ec2.volume_records import Snapshot, Volume
from marram.cloud.record import Record
from marram.wire.errors import AwsError

MAX_IDS = 1000

R = TypeVar("R", bound=Record, covariant=True)


@dataclass(frozen=True)
class Kind(Generic[R]):
    record: type[R]
    prefix: str
    not_found: str
    malformed: str

    @property
    def name(self) -> str:
        """The resource type, as ARNs and tags have it."""
        return self.record.kind

    def all(self, call: Call) -> list[R]:
        return call.tx.all(self.record, account=call.account, region=call.region)

    def find(self, call: Call, id: str) -> R | None:
        record = call.tx.get(self.record, id)
        if record and (record.account, record.region) == (call.account, call.region):
            return record
        return None

    def get(self, call: Call, id: str) -> R:
        if not re.fullmatch(self.prefix + "-[0-9a-f]{1,17}", id):
            raise AwsError(self.malformed, f'Invalid id: "{id}" (expecting "{self.prefix}-...").')
        if record := self.find(call, id):
            return record
        raise AwsError(self.not_found, f"The {self.name} '{id}' does not exist in {call.region}.")

    def get_each(self, call: Call, ids: Iterable[str]) -> list[R]:
        return [self.get(call, id) for id in distinct(ids)]

    def use(self, call: Call, id: str) -> R:
        """A record that something new is about to depend on."""
        record = self.get(call, id)
        if record.deleting:
            raise AwsError(self.not_found, f"The {self.name} '{id}' is being deleted.")
        return record


VPC = Kind(records.Vpc, "vpc", "InvalidVpcID.NotFound", "InvalidVpcID.Malformed")
SUBNET = Kind(records.Subnet, "subnet", "InvalidSubnetID.NotFound", "InvalidSubnetID.Malformed")
GROUP = Kind(records.SecurityGroup, "sg", "InvalidGroup.NotFound", "InvalidGroupId.Malformed")
INSTANCE = Kind(records.Instance, "i", "InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed")
KEY_PAIR = Kind(KeyPair, "key", "InvalidKeyPair.NotFound", "InvalidParameterValue")
LAUNCH_TEMPLATE = Kind(
    LaunchTemplate, "lt", "InvalidLaunchTemplateId.NotFound", "InvalidLaunchTemplateId.Malformed"
)
NETWORK_ACL = Kind(
    records.NetworkAcl, "acl", "InvalidNetworkAclID.NotFound", "InvalidNetworkAclId.Malformed"
)
ROUTE_TABLE = Kind(
    records.RouteTable, "rtb", "InvalidRouteTableID.NotFound", "InvalidRouteTableId.Malformed"
)
GATEWAY = Kind(
    records.InternetGateway,
    "igw",
    "InvalidInternetGatewayID.NotFound",
    "InvalidInternetGatewayId.Malformed",
)
RULE = Kind(
    records.SecurityGroupRule,
    "sgr",
    "InvalidSecurityGroupRuleId.NotFound",
    "InvalidSecurityGroupRuleId.Malformed",
)
INTERFACE = Kind(
    records.NetworkInterface,
    "eni",
    "InvalidNetworkInterfaceID.NotFound",
    "InvalidNetworkInterfaceId.Malformed",
)
ASSOCIATION = Kind(
    records.RouteTableAssociation,
    "rtbassoc",
    "InvalidAssociationID.NotFound",
    "InvalidRouteTableAssociationId.Malformed",
)
NAT_GATEWAY = Kind(records.NatGateway, "nat", "NatGatewayNotFound", "NatGatewayMalformed")
ELASTIC_IP = Kind(
    records.ElasticIp, "eipalloc", "InvalidAllocationID.NotFound", "InvalidAllocationID.Malformed"
)
ADDRESS_ASSOCIATION = Kind(
    records.ElasticIpAssociation,
    "eipassoc",
    "InvalidAssociationID.NotFound",
    "InvalidAssociationID.Malformed",
)
VOLUME = Kind(Volume, "vol", "InvalidVolume.NotFound", "InvalidVolumeID.Malformed")
SNAPSHOT = Kind(Snapshot, "snap", "InvalidSnapshot.NotFound", "InvalidSnapshotID.Malformed")

TAGGABLE: tuple[Kind[Record], ...] = (
    VPC,
    SUBNET,
    GROUP,
    INSTANCE,
    KEY_PAIR,
    LAUNCH_TEMPLATE,
    NETWORK_ACL,
    ROUTE_TABLE,
    GATEWAY,
    NAT_GATEWAY,
    ELASTIC_IP,
    RULE,
    INTERFACE,
    VOLUME,
    SNAPSHOT,
)


def arn(region: str, account: str, resource_type: str, id: str) -> str:
    owner = "" if resource_type == SNAPSHOT.name else account
    return f"arn:aws:ec2:{region}:{owner}:{resource_type}/{id}"


def arn_of(record: Record) -> str:
    return arn(record.region, record.account, record.kind, record.id)


def distinct(ids: Iterable[str]) -> list[str]:
    unique = list(dict.fromkeys(ids))
    if len(unique) > MAX_IDS:
        raise AwsError(
            "InvalidParameterValue", f"A request may name {MAX_IDS} ids, not {len(unique)}."
        )
    return unique
