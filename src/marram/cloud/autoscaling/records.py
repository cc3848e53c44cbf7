"""An Auto Scaling group. Its size is the number of instances that name it, and is kept nowhere."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec

from marram.cloud.ec2.instances import LaunchSpec
from marram.cloud.ec2.launch_templates import LaunchTemplateVersion, version_id
from marram.cloud.ec2.records import Subnet
from marram.cloud.iam.records import InstanceProfile
from marram.cloud.record import Record, now

MAX_NODES = 450

Reason = Literal["surplus", "outdated", "unhealthy", "request", "deletion"]


class Sizes(msgspec.Struct, frozen=True, kw_only=True):
    minimum: int
    maximum: int
    desired: int


class TemplateCopy(msgspec.Struct, frozen=True, kw_only=True):
    """A version of a user's launch template. The group keeps it, and so outlives the template."""

    name: str
    spec: LaunchSpec


class AutoScalingGroup(Record, frozen=True, kw_only=True):
    """Its instances get its tags, but for the `unpropagated` ones."""

    kind = "auto-scaling-group"

    name: str
    sizes: Sizes
    subnet_ids: tuple[str, ...]
    template_id: str
    template_version: int
    instance_types: tuple[str, ...]
    """In order of preference. They override the template's."""
    oldest_version: int = 1
    """Instances from earlier versions of the template are outdated, and get successors."""
    surge: int = 1
    """How many outdated instances are replaced at a time."""
    launches_first: bool = True
    """Whether successors come before outdated instances go, so that it passes its desired size."""
    resized: datetime | None = None
    unpropagated: tuple[str, ...] = ()
    suspended: dict[str, datetime] = {}
    """By the name of the process, such as `Launch`."""
    target_group_ids: tuple[str, ...] = ()
    """Its instances are registered in those that still exist."""
    profile_id: str | None = None
    """Its instances need their credentials for as long as they drain."""
    copy: TemplateCopy | None = None
    """In a user's own group. That of a node group has a template of its own."""

    @property
    def arn(self) -> str:
        resource = f"autoScalingGroup:{self.id}:autoScalingGroupName/{self.name}"
        return f"arn:aws:autoscaling:{self.region}:{self.account}:{resource}"

    @property
    def template_version_id(self) -> str:
        return version_id(self.template_id, self.template_version)

    def uses(self) -> Iterable[str]:
        return [
            *([] if self.copy else [LaunchTemplateVersion.key_of(self.template_version_id)]),
            *map(Subnet.key_of, self.subnet_ids),
            *([InstanceProfile.key_of(self.profile_id)] if self.profile_id else []),
        ]

    def allows(self, *processes: str) -> bool:
        return self.deleting or self.suspended.keys().isdisjoint(processes)


class LaunchFailure(Record, frozen=True, kw_only=True):
    """EC2's refusal, under the group's id, for as long as it keeps the group short."""

    kind = "launch-failure"

    code: str
    message: str


class Departure(Record, frozen=True, kw_only=True):
    """Under an instance's id, from when its group lets it go until it is terminated.

    Deleting it sooner calls the instance back.
    """

    kind = "departure"

    group_key: str
    reason: Reason
    deadline: datetime | None
    """When the instance is terminated, drained or not. An outdated one has none."""
    cordoned: datetime | None = None
    step: str = ""
    """The step of the drain at which it last had to wait."""
    progressed: datetime = msgspec.field(default_factory=now)
    waiting_for: str = ""

    def uses(self) -> Iterable[str]:
        return [self.group_key]


class Activity(Record, frozen=True, kw_only=True):
    """A launch or a termination, in the history of the group that owns it."""

    kind = "scaling-activity"

    action: Literal["launch", "terminate"]
    instance_id: str | None
    """None for a launch that EC2 refused."""
    cause: str
    status: Literal["InProgress", "Successful", "Failed", "Cancelled"] = "InProgress"
    message: str | None = None
    ended: datetime | None = None
