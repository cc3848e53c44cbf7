"""The network that a file asks for: a new VPC in eksctl's layout, or one that exists."""

from dataclasses import dataclass, replace
from ipaddress import IPv4Network

from marram.assembly.clients import Aws
from marram.assembly.eksctl.config import ClusterConfig, Group, SubnetSpec, Vpc
from marram.assembly.eksctl.faults import Faults
from marram.assembly.errors import AssemblyError
from marram.assembly.network import Layout, Subnet, make_network
from marram.assembly.plan import start_over
from marram.assembly.tags import made_for, where

DEFAULT_CIDR = "192.168.0.0/16"
_PRIVATE_RANGES = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")


@dataclass(frozen=True)
class Place:
    """A subnet, under the name that the file has for it."""

    name: str
    zone: str
    public: bool
    id: str = ""
    """Empty until it is made."""


@dataclass(frozen=True)
class Network:
    cidr: str
    places: tuple[Place, ...]
    existing_id: str | None = None
    layout: Layout | None = None
    """Of a VPC that is the cluster's own."""

    def made(self, aws: Aws, cluster: str) -> "Network":
        if self.layout is None:
            return self
        pairs = zip(self.places, make_network(aws, cluster, self.layout), strict=True)
        return replace(self, places=tuple(replace(place, id=id) for place, id in pairs))

    def for_control_plane(self, vpc: Vpc) -> list[str]:
        if vpc.control_plane_subnet_ids:
            return list(vpc.control_plane_subnet_ids)
        places = [p for p in self.places if not (p.public and vpc.control_plane_on_private_subnets)]
        if len({place.zone for place in places}) < 2:
            raise AssemblyError("the control plane needs subnets in two zones")
        return [place.id for place in places]

    def for_group(self, group: Group) -> list[str]:
        side = "private" if group.private_networking else "public"
        places = [each for each in self.places if each.public != group.private_networking]
        chosen = [name for name in group.subnets if name.startswith("subnet-")]
        for wanted in (*group.subnets, *group.availability_zones):
            found = [each.id for each in places if wanted in (each.name, each.zone)]
            if not found and wanted not in chosen:
                raise AssemblyError(f"the VPC has no {side} subnet for {wanted}")
            chosen += found
        if not (chosen or places):
            raise AssemblyError(f"the VPC has no {side} subnet, so change privateNetworking")
        return chosen or [each.id for each in places]


def plan_network(aws: Aws, config: ClusterConfig, faults: Faults) -> Network | None:
    vpc, before = config.vpc, len(faults.lines)
    given = vpc.subnets.public or vpc.subnets.private
    network = _existing(aws, vpc, faults) if given else _new(aws, config, faults)
    if network and (text := config.kubernetes_network_config.service_ipv4_cidr):
        services = _block(text)
        is_private = any(services.subnet_of(_block(each)) for each in _PRIVATE_RANGES)
        is_fit = is_private and 12 <= services.prefixlen <= 24 and str(services) == text
        if not is_fit or services.overlaps(_block(network.cidr)):
            cause = f"must be a private block of /12 to /24, apart from the VPC's {network.cidr}"
            faults.add("kubernetesNetworkConfig.serviceIPv4CIDR", cause)
    return network if len(faults.lines) == before else None


def _new(aws: Aws, config: ClusterConfig, faults: Faults) -> Network | None:
    name, block = config.metadata.name, _block(config.vpc.cidr or DEFAULT_CIDR)
    offered = [
        each["ZoneName"] for each in aws.ec2.describe_availability_zones()["AvailabilityZones"]
    ]
    zones = list(dict.fromkeys(config.availability_zones or offered))
    if len(zones) < 2 or not set(zones) <= set(offered):
        faults.add("availabilityZones", f"must be two or more of {', '.join(offered)}")
    if not 16 <= block.prefixlen <= 24:
        faults.add("vpc.cidr", "must be a block of /16 to /24")
        return None
    for earlier in aws.ec2.describe_vpcs(Filters=made_for(name))["Vpcs"]:
        if earlier["CidrBlock"] != str(block):
            faults.add(
                "vpc.cidr", f"the cluster's VPC has {earlier['CidrBlock']}. {start_over(name)}"
            )
    places = tuple(Place(zone, zone, public) for public in (True, False) for zone in zones)
    subnets = tuple(
        Subnet(place.zone, str(eighth), place.public)
        for place, eighth in zip(places, block.subnets(prefixlen_diff=3), strict=False)
    )
    layout = Layout(str(block), subnets, config.vpc.nat.gateway, config.metadata.tags)
    return Network(str(block), places, layout=layout)


def _existing(aws: Aws, vpc: Vpc, faults: Faults) -> Network | None:
    places, vpc_id = [], vpc.id
    for side, specs in (("public", vpc.subnets.public), ("private", vpc.subnets.private)):
        for name, spec in specs.items():
            with faults.about(f"vpc.subnets.{side}.{name}"):
                vpc_id, zone, id = _find_subnet(aws, vpc_id, name, spec)
                places.append(Place(name, zone, side == "public", id))
    if not (places and vpc_id):
        return None
    cidr = aws.ec2.describe_vpcs(VpcIds=[vpc_id])["Vpcs"][0]["CidrBlock"]
    if vpc.cidr not in (None, cidr):
        faults.add("vpc.cidr", f"{vpc_id} has {cidr}")
    return Network(cidr, tuple(places), vpc_id)


def _find_subnet(aws: Aws, vpc_id: str | None, name: str, spec: SubnetSpec) -> tuple[str, str, str]:
    """Its VPC, zone and id. A name that is a zone's stands for `az`."""
    if not (spec.id or vpc_id):
        raise AssemblyError("needs an id, or vpc.id, since these subnets are ones that exist")
    zone = spec.az or (name if name[:-1] == aws.region else None)
    asked = {
        "vpc-id": vpc_id,
        "subnet-id": spec.id,
        "cidr-block": spec.cidr,
        "availability-zone": zone,
    }
    given = {key: value for key, value in asked.items() if value}
    found = aws.ec2.describe_subnets(Filters=[where(*each) for each in given.items()])["Subnets"]
    if len(found) != 1:
        sought = ", ".join(given.values())
        raise AssemblyError(f"{aws.region} has {len(found) or 'no'} subnets that match {sought}")
    return found[0]["VpcId"], found[0]["AvailabilityZone"], found[0]["SubnetId"]


def _block(text: str) -> IPv4Network:
    return IPv4Network(text, strict=False)
