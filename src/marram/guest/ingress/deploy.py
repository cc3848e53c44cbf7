"""Makes what a stack has match its plan. What is new comes first, and what is stale goes last."""

from typing import TYPE_CHECKING, NamedTuple

from marram.guest.ingress.calls import as_entries, write
from marram.guest.ingress.claims import PROTECTION
from marram.guest.ingress.deploy_listeners import Listeners
from marram.guest.ingress.deploy_targets import TargetGroups
from marram.guest.ingress.inventory import Holdings
from marram.guest.ingress.lookups import security_group_ids, subnet_mappings
from marram.guest.ingress.model import Note, Plan, Shape
from marram.guest.ingress.names import derived_name
from marram.guest.ingress.permissions import Permission, authorize, permissions_of, revoke
from marram.guest.ingress.problems import Refused
from marram.guest.ingress.resources import Resources
from marram.guest.ingress.view import View

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

GROUP_ID = "ManagedLBSecurityGroup"
BALANCER_ID = "LoadBalancer"
TRANSPORTS = {"UDP": ["udp"], "TCP_UDP": ["tcp", "udp"]}


class Deployed(NamedTuple):
    balancer: Shape | None
    notes: list[Note]
    leftover: str
    """Why something stale cannot be deleted yet."""


async def deploy(
    resources: Resources, kube: "KubeClient", view: View, plan: Plan | None, *, orphaned: bool
) -> Deployed:
    """With no plan, everything is stale. An `orphaned` stack has no object left to speak for it."""
    held = (await resources.inventory.by_stack()).get(resources.stack, Holdings([], [], []))
    targets = TargetGroups(resources, kube, view, held.target_groups)
    steps = _Steps(resources, held, targets, lifts_protection=not orphaned)
    balancer = await steps.build(plan) if plan else None
    try:
        await steps.delete_stale()
    except Refused as refusal:
        return Deployed(balancer, resources.notes, str(refusal))
    return Deployed(balancer, resources.notes, "")


class _Steps:
    def __init__(
        self, resources: Resources, held: Holdings, targets: TargetGroups, *, lifts_protection: bool
    ) -> None:
        self._lifts_protection = lifts_protection
        self._resources = resources
        self._aws = resources.aws
        self._settings = resources.settings
        self._targets = targets
        self._stale_balancers = list(held.balancers)
        self._stale_groups = list(held.security_groups)

    async def build(self, plan: Plan) -> Shape:
        aws, settings, resources = self._aws, self._settings, self._resources
        found = next((each for each in self._stale_balancers if _can_stay(each, plan)), None)
        in_use = [zone["SubnetId"] for zone in found["AvailabilityZones"]] if found else []
        mappings = await subnet_mappings(aws, settings, plan, in_use)
        groups = await security_group_ids(aws, settings, plan.balancer.security_groups or [])
        own = await self._security_group(plan) if plan.has_own_group else None
        own_id = own["GroupId"] if own else None
        groups = sorted({*groups, own_id} if own_id else {*groups})
        wanted, present = _permissions(plan), {*permissions_of(own or {})}
        if own:
            await authorize(aws, own["GroupId"], wanted - present)
        if found:
            self._stale_balancers.remove(found)
            await self._change_balancer(found, plan, mappings, groups)
        balancer = found or await self._create_balancer(plan, mappings, groups)
        arn = balancer["LoadBalancerArn"]
        await resources.set_attributes("load_balancer", arn, plan.attributes)
        await self._targets.deploy(plan.target_groups, own_id)
        if found:
            await self._targets.filled()
        # A target group can serve only one load balancer.
        await self._delete_balancers()
        await Listeners(resources, plan, self._targets.arns).deploy(arn)
        await resources.retag()
        if own:
            await revoke(aws, own["GroupId"], present - wanted)
        return balancer

    async def delete_stale(self) -> None:
        await self._delete_balancers()
        await self._targets.delete_others()
        for group in self._stale_groups:
            await write(self._aws, "ec2", "delete_security_group", GroupId=group["GroupId"])

    async def _security_group(self, plan: Plan) -> Shape:
        resources, settings = self._resources, self._settings
        tags, stack = resources.tags(GROUP_ID, plan.tags), resources.stack
        if self._stale_groups:
            group = self._stale_groups.pop(0)
            await resources.retag_group(group, tags)
            return group
        return await write(
            self._aws,
            "ec2",
            "create_security_group",
            GroupName=derived_name(stack.name, settings.cluster_name, stack.key),
            Description="Of a load balancer, by aws-load-balancer-controller",
            VpcId=settings.vpc_id,
            TagSpecifications=[{"ResourceType": "security-group", "Tags": as_entries(tags)}],
        )

    async def _create_balancer(self, plan: Plan, mappings: list[Shape], groups: list[str]) -> Shape:
        resources, settings, stack = self._resources, self._settings, self._resources.stack
        scope = (settings.cluster_name, settings.vpc_id, stack.key)
        name = plan.balancer.name or derived_name(stack.name, *scope, plan.scheme)
        if any(each["LoadBalancerName"] == name for each in self._stale_balancers):
            await self._delete_balancers()
        made = await resources.write(
            "create_load_balancer",
            Name=name,
            Type=plan.type,
            Scheme=plan.scheme,
            SubnetMappings=mappings,
            SecurityGroups=groups,
            Tags=as_entries(resources.tags(BALANCER_ID, plan.tags)),
        )
        balancer: Shape = made["LoadBalancers"][0]
        # Asked for one that is like an existing one of that name, AWS returns that one.
        tags = await resources.inventory.tags([balancer["LoadBalancerArn"]])
        if [*map(resources.inventory.owner, tags.values())] != [stack]:
            raise Refused(f"Another load balancer has the name {name}.")
        return balancer

    async def _change_balancer(
        self, found: Shape, plan: Plan, mappings: list[Shape], groups: list[str]
    ) -> None:
        resources, arn, name = self._resources, found["LoadBalancerArn"], found["LoadBalancerName"]
        zones = {zone["SubnetId"]: zone for zone in found["AvailabilityZones"]}
        if zones.keys() != {each["SubnetId"] for each in mappings}:
            await resources.write("set_subnets", LoadBalancerArn=arn, SubnetMappings=mappings)
        elif not all(_has_address(zones[each["SubnetId"]], each) for each in mappings):
            resources.notes.append(Note(None, f"{name} keeps the addresses that it was made with."))
        if {*found.get("SecurityGroups", ())} != {*groups}:
            await resources.write("set_security_groups", LoadBalancerArn=arn, SecurityGroups=groups)
        if plan.balancer.name not in (None, name):
            resources.notes.append(Note(None, f"The load balancer {name} cannot be renamed."))
        resources.want_tags(arn, resources.tags(BALANCER_ID, plan.tags))

    async def _delete_balancers(self) -> None:
        """As upstream, one that has an object is protected only by that object's annotation."""
        resources = self._resources
        while self._stale_balancers:
            arn = self._stale_balancers.pop()["LoadBalancerArn"]
            if self._lifts_protection:
                await resources.set_attributes("load_balancer", arn, {PROTECTION: "false"})
            await resources.write("delete_load_balancer", LoadBalancerArn=arn)


def _can_stay(balancer: Shape, plan: Plan) -> bool:
    return (balancer["Type"], balancer["Scheme"]) == (plan.type, plan.scheme)


def _has_address(zone: Shape, mapping: Shape) -> bool:
    addresses = zone.get("LoadBalancerAddresses") or [{}]
    return bool(mapping.items() <= (zone | addresses[0]).items())


def _permissions(plan: Plan) -> set[Permission]:
    return {
        Permission(protocol, listener.port, listener.port, cidr)
        for listener in ([] if plan.balancer.security_groups else plan.listeners)
        for protocol in TRANSPORTS.get(listener.protocol, ["tcp"])
        for cidr in listener.cidrs or ()
    }
