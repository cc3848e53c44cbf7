"""What each stack has in AWS. Only tags say so, and they are given in the call that creates."""

from typing import TYPE_CHECKING, NamedTuple

from marram.guest.ingress.calls import batches, tags_of, where
from marram.guest.ingress.model import Pairs, Shape
from marram.guest.ingress.names import CLUSTER_TAG, Stack, marked_stack
from marram.guest.ingress.settings import Settings
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from marram.guest.control.aws import Aws

ARNS_IN_A_CALL = 20


class Holdings(NamedTuple):
    balancers: list[Shape]
    target_groups: list[Shape]
    security_groups: list[Shape]


class Inventory:
    def __init__(self, aws: "Aws", settings: Settings) -> None:
        self._aws = aws
        self._settings = settings
        self._owners: dict[str, Stack | None] = {}
        """By ARN. Nothing changes hands, so each is asked about once."""

    async def by_stack(self) -> dict[Stack, Holdings]:
        vpc, cluster = self._settings.vpc_id, self._settings.cluster_name
        balancers = await self._aws.list("elbv2", "describe_load_balancers", "LoadBalancers")
        targets = await self._aws.list("elbv2", "describe_target_groups", "TargetGroups")
        ours = where({"vpc-id": [vpc], f"tag:{CLUSTER_TAG}": [cluster]})
        groups = await self._aws.list(
            "ec2", "describe_security_groups", "SecurityGroups", Filters=ours
        )
        by_arn = {
            each.get("TargetGroupArn") or each["LoadBalancerArn"]: each
            for each in balancers + targets
            if each.get("VpcId") == vpc
        }
        owners = {arn: self._owners[arn] for arn in by_arn if arn in self._owners}
        unknown = await self.tags([arn for arn in by_arn if arn not in owners])
        self._owners = owners | {arn: self.owner(tags) for arn, tags in unknown.items()}
        found: dict[Stack, Holdings] = {}
        for arn, each in by_arn.items():
            if stack := self._owners.get(arn):
                held = found.setdefault(stack, Holdings([], [], []))
                (held.target_groups if "TargetGroupArn" in each else held.balancers).append(each)
        for group in groups:
            if stack := self.owner(tags_of(group)):
                found.setdefault(stack, Holdings([], [], [])).security_groups.append(group)
        return found

    def owner(self, tags: Pairs) -> Stack | None:
        return marked_stack(tags) if tags.get(CLUSTER_TAG) == self._settings.cluster_name else None

    async def tags(self, arns: list[str]) -> dict[str, Pairs]:
        """Without those that have just been deleted."""
        found: dict[str, Pairs] = {}
        for batch in batches(arns, ARNS_IN_A_CALL):
            try:
                answer = await self._aws.call("elbv2", "describe_tags", ResourceArns=batch)
            except AwsError as error:
                if not error.code.endswith("NotFound"):
                    raise
                for arn in batch if len(batch) > 1 else ():
                    found |= await self.tags([arn])
            else:
                found |= {each["ResourceArn"]: tags_of(each) for each in answer["TagDescriptions"]}
        return found
