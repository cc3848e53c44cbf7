"""Makes a stack's target groups, and the TargetGroupBindings that fill them."""

import asyncio
from typing import TYPE_CHECKING

from marram.guest.ingress.calls import as_entries, cluster_refusals
from marram.guest.ingress.model import Shape, TargetGroup
from marram.guest.ingress.names import API_GROUP, BINDING_FINALIZER, derived_name, stack_of_binding
from marram.guest.ingress.resources import Resources
from marram.guest.ingress.view import View
from marram.kube.finalizers import is_deleting
from marram.kube.objects import Object, key_of, manifest, path_of

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

FILLING_LOOKS = 40
FILLING_POLL_SECONDS = 0.05
SPEC_FIELDS = ("targetGroupARN", "targetType", "serviceRef", "nodeSelector", "networking")


class TargetGroups:
    def __init__(
        self, resources: Resources, kube: "KubeClient", view: View, present: list[Shape]
    ) -> None:
        self.arns: dict[str, str] = {}
        """By the ids of those that are deployed."""
        self._resources = resources
        self._kube = kube
        self._view = view
        self._present = present
        self._bound: set[str] = set()

    async def deploy(self, wanted: list[TargetGroup], from_group: str | None) -> None:
        """`from_group` is the security group that the nodes should let in."""
        resources = self._resources
        tags = await resources.inventory.tags([each["TargetGroupArn"] for each in self._present])
        ids = {arn: each.get(resources.stack.resource_tag) for arn, each in tags.items()}
        for group in wanted:
            alike = (
                each
                for each in self._present
                if ids.get(each["TargetGroupArn"]) == group.id
                and all(each.get(name) == value for name, value in group.identity.items())
            )
            found = await self._target_group(group, next(alike, None))
            self.arns[group.id] = arn = found["TargetGroupArn"]
            await resources.set_attributes("target_group", arn, group.attributes, group.source)
            await self._bind(group, found, from_group)

    async def filled(self) -> None:
        """Waits a little, so that no rule that is in use turns to a group with no targets yet."""
        for _ in range(FILLING_LOOKS):
            if all("status" in self._view["TargetGroupBinding"].get(k, ()) for k in self._bound):
                return
            await asyncio.sleep(FILLING_POLL_SECONDS)

    async def delete_others(self) -> None:
        for key, binding in list(self._view["TargetGroupBinding"].items()):
            ours = stack_of_binding(binding) == self._resources.stack
            if ours and key not in self._bound and not is_deleting(binding):
                await self._kube.delete(path_of(binding), binding["metadata"]["uid"])
        for group in self._present:
            if (arn := group["TargetGroupArn"]) not in self.arns.values():
                await self._resources.write("delete_target_group", TargetGroupArn=arn)

    async def _target_group(self, wanted: TargetGroup, found: Shape | None) -> Shape:
        resources, check = self._resources, wanted.health_check
        tags = resources.tags(wanted.id, wanted.tags)
        if found:
            arn = found["TargetGroupArn"]
            if any(found.get(name) != value for name, value in check.items()):
                await resources.write("modify_target_group", TargetGroupArn=arn, **check)
            resources.want_tags(arn, tags)
            return found
        settings, service = resources.settings, f"{wanted.namespace}/{wanted.service}"
        scope = (settings.cluster_name, settings.vpc_id, resources.stack.key, wanted.id)
        made = await resources.write(
            "create_target_group",
            Name=derived_name(service, *scope, *sorted(wanted.identity.values())),
            VpcId=settings.vpc_id,
            Port=wanted.port,
            Tags=as_entries(tags),
            **wanted.identity,
            **check,
        )
        return dict(made["TargetGroups"][0])

    async def _bind(self, wanted: TargetGroup, group: Shape, from_group: str | None) -> None:
        spec: Object = dict.fromkeys(SPEC_FIELDS) | {
            "targetGroupARN": group["TargetGroupArn"],
            "targetType": group["TargetType"],
            "serviceRef": {"name": wanted.service, "port": wanted.service_port},
        }
        if wanted.node_labels:
            spec["nodeSelector"] = {"matchLabels": wanted.node_labels}
        if from_group:
            peers = [{"securityGroup": {"groupID": from_group}}]
            spec["networking"] = {"ingress": [{"from": peers, "ports": wanted.open_ports}]}
        stack = self._resources.stack
        binding = manifest(
            f"{API_GROUP}/v1beta1",
            "TargetGroupBinding",
            group["TargetGroupName"],
            wanted.namespace,
            labels=stack.labels,
            spec={name: value for name, value in spec.items() if value},
        )
        binding["metadata"] |= {"annotations": stack.mark, "finalizers": [BINDING_FINALIZER]}
        self._bound.add(key_of(binding))
        found = self._view["TargetGroupBinding"].get(key_of(binding))
        # Its going wakes the stack, which then makes the next.
        if found and is_deleting(found):
            return
        if found and found["spec"].get("targetGroupARN") != spec["targetGroupARN"]:
            await self._kube.delete(path_of(found), found["metadata"]["uid"])
        elif not found or any(found["spec"].get(name) != spec[name] for name in SPEC_FIELDS):
            with cluster_refusals():
                await self._kube.apply([binding])
