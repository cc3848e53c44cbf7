"""Lets into the nodes' security groups what the bindings' `networking` asks for, and no more."""

import ipaddress
from collections.abc import Iterator
from itertools import islice

from marram.guest.ingress.annotations import MOST_PORT, number_or_name
from marram.guest.ingress.calls import batches, tags_of, where
from marram.guest.ingress.context import Context
from marram.guest.ingress.limits import MOST_PERMISSIONS, check_count
from marram.guest.ingress.lookups import CLUSTER_TAG_PREFIX, security_groups
from marram.guest.ingress.model import Shape
from marram.guest.ingress.names import API_GROUP, CLUSTER_TAG
from marram.guest.ingress.permissions import Permission, authorize, permissions_of, revoke
from marram.guest.ingress.problems import Problem, Refused
from marram.guest.ingress.targets import instance_of, service_key, slices_of
from marram.kube.finalizers import is_deleting
from marram.kube.objects import Object
from marram.wire.errors import AwsError

SHARED = f"{API_GROUP}/targetGroupBinding=shared"
REASON = "FailedNetworkReconcile"
IDS_IN_A_FILTER = 150


class NodeAccess:
    """Every node is opened, so that a pod can be reached the moment that it is registered."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._view = context.view
        self._own_tag = CLUSTER_TAG_PREFIX + context.settings.cluster_name
        # Upstream's IAM policy lets no rule be tagged, so a description says whose it is.
        self._description = f"{SHARED},{CLUSTER_TAG}={context.settings.cluster_name}"

    async def reconcile(self, key: str) -> str | None:
        """What it waits for. None while no binding asks for anything."""
        every = self._view["TargetGroupBinding"].values()
        bindings = [b for b in every if "networking" in b["spec"] and not is_deleting(b)]
        try:
            faults = await self._reconcile(bindings)
        except (AwsError, Refused) as error:
            faults = [(binding, str(error)) for binding in bindings]
            if not bindings:
                return str(error)
        for binding, message in faults:
            await self._context.events.warn(binding, REASON, message)
        return " ".join({message: None for _, message in faults}) if bindings else None

    async def _reconcile(self, bindings: list[Object]) -> list[tuple[Object, str]]:
        aws = self._context.aws
        asked: list[tuple[Object, Permission]] = []
        faults: list[tuple[Object, str]] = []
        for binding in bindings:
            try:
                rules = list(islice(self._asked_by(binding), MOST_PERMISSIONS + 1))
                check_count("Its networking", len(rules), MOST_PERMISSIONS, "rules")
                asked += [(binding, each) for each in rules]
            except Problem as problem:
                faults.append((binding, str(problem)))
        groups = await security_groups(aws, self._context.settings)
        of_nodes, doubts = await self._node_groups(groups) if asked else (set(), [])
        faults += [(binding, doubt) for binding in bindings for doubt in doubts]
        for group in groups:
            id, present = group["GroupId"], permissions_of(group)
            wanted = _widened({each for _, each in asked}) if id in of_nodes else set()
            failed = set()
            for rule in sorted(wanted - present.keys()):
                try:
                    await authorize(aws, id, {rule}, self._description)
                except Refused as refusal:
                    failed.add(rule.source)
                    faults += [(b, str(refusal)) for b, each in asked if each.source == rule.source]
            ours = (self._description, *([SHARED] if self._own_tag in tags_of(group) else []))
            stale = {rule for rule, said in present.items() if said in ours} - wanted
            await revoke(aws, id, {rule for rule in stale if rule.source not in failed})
        return faults

    def _asked_by(self, binding: Object) -> Iterator[Permission]:
        for rule in binding["spec"]["networking"].get("ingress", ()):
            for port in rule["ports"] or [{}]:
                protocol = port.get("protocol", "TCP").lower()
                for first, last in self._ranges(binding, port.get("port")):
                    for peer in rule["from"]:
                        yield Permission(protocol, first, last, _source(peer))

    def _ranges(self, binding: Object, port: int | str | None) -> set[tuple[int, int]]:
        if port is None:
            return {(0, MOST_PORT)}
        if isinstance(port := number_or_name(port), int):
            return {(port, port)}
        # The name of a container's port, which the endpoints give under the Service's name for it.
        service = self._view["Service"].get(service_key(binding), {"spec": {}})
        ports = service["spec"].get("ports", ())
        names = {each.get("name", "") for each in ports if each.get("targetPort") == port}
        return {
            (each["port"], each["port"])
            for slice in slices_of(binding, self._view)
            for each in slice.get("ports") or ()
            if each.get("name", "") in (names or {port})
        }

    async def _node_groups(self, groups: list[Shape]) -> tuple[set[str], list[str]]:
        """One group of each interface, and the reasons why some interfaces have none."""
        tagged = {group["GroupId"] for group in groups if self._own_tag in tags_of(group)}
        instances = [id for id in map(instance_of, self._view["Node"].values()) if id]
        chosen, doubts = set(), []
        for batch in batches(instances, IDS_IN_A_FILTER):
            attached = where({"attachment.instance-id": batch})
            for interface in await self._context.aws.list(
                "ec2", "describe_network_interfaces", "NetworkInterfaces", Filters=attached
            ):
                ids = {group["GroupId"] for group in interface["Groups"]}
                if fitting := ids if len(ids) == 1 else ids & tagged:
                    chosen.add(min(fitting))
                else:
                    listed = ", ".join(sorted(ids))
                    doubts.append(f"A node has {listed}. Tag one of them {self._own_tag}.")
        return chosen, doubts


def _source(peer: Object) -> str:
    if "securityGroup" in peer:
        return str(peer["securityGroup"]["groupID"])
    try:
        return str(ipaddress.ip_network(peer["ipBlock"]["cidr"].strip(), strict=False))
    except ValueError as error:
        raise Problem(f"An ipBlock must be a CIDR range: {error}.") from None


def _widened(rules: set[Permission]) -> set[Permission]:
    """As upstream, one range of ports for each source group, since a group holds few rules."""
    spans: dict[tuple[str, str], list[int]] = {}
    for rule in rules:
        if rule.is_from_group:
            spans.setdefault((rule.protocol, rule.source), []).extend((rule.first, rule.last))
    wide = {Permission(p, min(ports), max(ports), source) for (p, source), ports in spans.items()}
    return wide | {rule for rule in rules if not rule.is_from_group}
