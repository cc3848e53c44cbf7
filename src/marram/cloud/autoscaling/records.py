"""An Auto Scaling group. Its size is the number of instances that name it, and is kept nowhere."""

from collections.abc import Iterable

import msgspec

from marram.cloud.ec2.launch_templates import LaunchTemplateVersion, version_id
from marram.cloud.ec2.records import Subnet
from marram.cloud.record import Record


class Sizes(msgspec.Struct, frozen=True, kw_only=True):
    minimum: int
    maximum: int
    desired: int


class AutoScalingGroup(Record, frozen=True, kw_only=True):
    """Its instances get its tags."""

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
    """How far it may pass its desired size while it has outdated instances."""

    @property
    def template_version_id(self) -> str:
        return version_id(self.template_id, self.template_version)

    def uses(self) -> Iterable[str]:
        template = LaunchTemplateVersion.key_of(self.template_version_id)
        return [template, *map(Subnet.key_of, self.subnet_ids)]


class LaunchFailure(Record, frozen=True, kw_only=True):
    """EC2's refusal, under the group's id, for as long as it keeps the group short."""

    kind = "launch-failure"

    code: str
    message: str
