"""What is in a VPC, arranged as it is drawn: zones, their subnets, and what each subnet holds."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import IPv4Network
from typing import Any

from marram.api.operation import Shape
from marram.web.console.ec2_lists import tag_of, where
from marram.web.console.pages import instances, load_balancers
from marram.web.console.reasons import Reason, Waits, gravest_first
from marram.web.console.refusals import Refusal, attempt
from marram.web.console.visits import Visit

MOST_IN_A_SUBNET = 12
RESERVED_ADDRESSES = 5
"""AWS keeps these of every subnet."""
_NAT_CHANGES = {"pending": "Its host is setting it up.", "deleting": "Its host is removing it."}
_LIVING = ["pending", "running", "stopping", "stopped", "shutting-down"]


@dataclass
class Picture:
    gateway: Shape | None = None
    zones: dict[str, list[Shape]] = field(default_factory=dict)
    tables: list[Shape] = field(default_factory=list)
    troubles: list[Shape] = field(default_factory=list)
    """Each has a `name` and a `reason`."""
    refusals: dict[str, Refusal] = field(default_factory=dict)
    """Why parts are missing, by the operation."""


def picture_of(visit: Visit, vpc_id: str) -> Picture:
    return _Survey(visit, vpc_id).picture()


class _Survey:
    def __init__(self, visit: Visit, vpc_id: str) -> None:
        self._visit, self._vpc_id = visit, vpc_id
        self._waits = Waits(visit)
        self._picture = Picture()

    def picture(self) -> Picture:
        picture = self._picture
        attached = self._in_vpc("InternetGateways", by="attachment.vpc-id")
        picture.gateway = next(iter(attached), None)
        picture.tables = [each | {"name": tag_of(each)} for each in self._in_vpc("RouteTables")]
        subnets = sorted(self._in_vpc("Subnets"), key=_place)
        held: dict[str, dict[str, Shape]] = defaultdict(dict)
        for thing in (*self._nat_gateways(), *self._interfaces(), *self._instances(subnets)):
            held[thing["subnet"]].setdefault(thing["id"], thing)
        troubles = {t["name"]: t for each in held.values() for t in each.values() if t["reason"]}
        picture.troubles = gravest_first([*troubles.values(), *_blackholes(picture.tables)])
        for subnet in subnets:
            things = gravest_first(held[subnet["SubnetId"]].values())
            drawn = _subnet(subnet, picture.tables, things)
            picture.zones.setdefault(subnet["AvailabilityZone"], []).append(drawn)
        return picture

    def _nat_gateways(self) -> Iterator[Shape]:
        for nat in self._in_vpc("NatGateways"):
            id, state, reason = nat["NatGatewayId"], nat["State"], None
            if state == "failed":
                reason = Reason("bad", nat["FailureMessage"])
            elif state in _NAT_CHANGES:
                reason = self._waits.reason(id, _NAT_CHANGES[state])
            if state != "deleted":
                addresses = nat["NatGatewayAddresses"][0]
                yield _thing("nat", id, nat["SubnetId"], tag_of(nat) or id, state, reason) | {
                    "addresses": [addresses.get("PrivateIp"), addresses.get("PublicIp")]
                }

    def _interfaces(self) -> Iterator[Shape]:
        """Control planes and load balancers are known by their interfaces, as on AWS."""
        balancers = {
            each["LoadBalancerName"]: each
            for each in self._read("elbv2", "LoadBalancers")
            if each["VpcId"] == self._vpc_id
        }
        managed = self._in_vpc("NetworkInterfaces", {"requester-managed": ["true"]})
        loose = {"requester-managed": ["false"], "status": ["available"]}
        for each in managed + self._in_vpc("NetworkInterfaces", loose):
            id, subnet, said = each["NetworkInterfaceId"], each["SubnetId"], each["Description"]
            if each["InterfaceType"] == "nat_gateway":
                continue
            if each["RequesterManaged"] and said.startswith("Amazon EKS "):
                name = said.removeprefix("Amazon EKS ")
                thing = _thing("cluster", id, subnet, name) | {"page": ("clusters", name)}
            elif each["RequesterManaged"] and said.startswith("ELB "):
                thing = self._balancer(id, subnet, said.split("/")[1], balancers)
            else:
                thing = _thing("interface", id, subnet, said or id)
            public = each.get("Association", {}).get("PublicIp")
            yield thing | {"addresses": [each["PrivateIpAddress"], public]}

    def _balancer(self, id: str, subnet: str, name: str, balancers: dict[str, Shape]) -> Shape:
        state, reason = "", None
        if found := balancers.get(name):
            state = found["State"]["Code"]
            reason = load_balancers.explained(found, self._waits)["reason"]
        thing = _thing("balancer", id, subnet, name, state, reason)
        return thing | {"page": ("load-balancers", name)}

    def _instances(self, subnets: list[Shape]) -> Iterator[Shape]:
        """Those that need attention, and a few more of each subnet, however many it has."""
        checks = instances.failed_checks(self._visit)
        living = where({"vpc-id": [self._vpc_id], "instance-state-name": _LIVING})
        urgent = [each for each in instances.urgent_filters(checks) if all(each.values())]
        used = [{"subnet-id": [each["SubnetId"]]} for each in subnets if _addresses(each)[0]]
        for filters in urgent + used:
            try:
                found, _ = instances.INSTANCES.some(self._visit, living + where(filters))
            except Refusal as refusal:
                self._picture.refusals["DescribeInstances"] = refusal
                return
            for shape in found:
                each, id = instances.explained(shape, checks, self._waits), shape["InstanceId"]
                name, state = each["name"] or id, each["State"]["Name"]
                yield _thing("instance", id, each["SubnetId"], name, state, each["reason"]) | {
                    "page": ("instances", id),
                    "cluster": each["cluster"],
                    "addresses": [each["PrivateIpAddress"], each.get("PublicIpAddress")],
                }

    def _in_vpc(
        self, member: str, more: dict[str, list[str]] | None = None, by: str = "vpc-id"
    ) -> list[Shape]:
        filters = where({by: [self._vpc_id], **(more or {})})
        return self._read("ec2", member, **{"Filter" if "Nat" in member else "Filters": filters})

    def _read(self, service: str, member: str, **request: Any) -> list[Shape]:
        operation = f"Describe{member}"
        answer = attempt(lambda: self._visit.call(service, operation, **request))
        if isinstance(answer, Refusal):
            self._picture.refusals[operation] = answer
            return []
        return list(answer[member])


def _thing(
    kind: str, id: str, subnet: str, name: str, state: str = "", reason: Reason | None = None
) -> Shape:
    return {
        "kind": kind,
        "id": id,
        "subnet": subnet,
        "name": name,
        "state": state,
        "reason": reason,
    }


def _place(subnet: Shape) -> tuple[str, IPv4Network]:
    return subnet["AvailabilityZone"], IPv4Network(subnet["CidrBlock"])


def _addresses(subnet: Shape) -> tuple[int, int]:
    """How many are used, and of how many."""
    usable = IPv4Network(subnet["CidrBlock"]).num_addresses - RESERVED_ADDRESSES
    return usable - subnet["AvailableIpAddressCount"], usable


def _subnet(subnet: Shape, tables: list[Shape], things: list[Shape]) -> Shape:
    by_subnet = {link.get("SubnetId"): table for table in tables for link in table["Associations"]}
    # The main table's association names no subnet.
    table = by_subnet.get(subnet["SubnetId"]) or by_subnet.get(None) or {}
    exits = [route for route in table.get("Routes", ()) if route.get("GatewayId") != "local"]
    used, usable = _addresses(subnet)
    return subnet | {
        "name": tag_of(subnet),
        "exits": exits,
        "routes_known": bool(table),
        "public": any("GatewayId" in route and route["State"] == "active" for route in exits),
        "used": used,
        "usable": usable,
        "things": things[:MOST_IN_A_SUBNET],
        "has_more": len(things) > MOST_IN_A_SUBNET,
    }


def _blackholes(tables: list[Shape]) -> Iterator[Shape]:
    for table in tables:
        for route in table["Routes"]:
            if route["State"] == "blackhole":
                gateway = route.get("GatewayId") or route["NatGatewayId"]
                text = (
                    f"Traffic for {route['DestinationCidrBlock']} is dropped, "
                    f"since {gateway} is gone or does not work."
                )
                name = table["name"] or table["RouteTableId"]
                yield {"name": name, "reason": Reason("bad", text)}
