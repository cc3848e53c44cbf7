"""The tags and attributes of one stack's resources."""

from typing import TYPE_CHECKING, Any

from marram.guest.ingress.calls import as_entries, as_pairs, tags_of, write
from marram.guest.ingress.inventory import Inventory
from marram.guest.ingress.model import Note, Pairs, Shape
from marram.guest.ingress.names import CLUSTER_TAG, Stack
from marram.guest.ingress.problems import Refused
from marram.guest.ingress.settings import Settings

if TYPE_CHECKING:
    from marram.guest.control.aws import Aws


class Resources:
    """For one pass."""

    def __init__(self, aws: "Aws", inventory: Inventory, settings: Settings, stack: Stack) -> None:
        self.aws = aws
        self.inventory = inventory
        self.settings = settings
        self.stack = stack
        self.notes: list[Note] = []
        self._wanted_tags: dict[str, Pairs] = {}

    async def write(self, operation: str, /, **request: Any) -> Shape:
        return await write(self.aws, "elbv2", operation, **request)

    def tags(self, id: str, asked: Pairs) -> Pairs:
        own = {CLUSTER_TAG: self.settings.cluster_name, self.stack.resource_tag: id}
        return asked | self.settings.default_tags | own | self.stack.mark

    def want_tags(self, arn: str, tags: Pairs) -> None:
        """For `retag`, which asks about many at once."""
        self._wanted_tags[arn] = tags

    async def retag(self) -> None:
        for arn, present in (await self.inventory.tags(list(self._wanted_tags))).items():
            added, removed = _difference(present, self._wanted_tags[arn])
            if removed:
                await self.write("remove_tags", ResourceArns=[arn], TagKeys=removed)
            if added:
                await self.write("add_tags", ResourceArns=[arn], Tags=as_entries(added))

    async def retag_group(self, group: Shape, wanted: Pairs) -> None:
        added, removed = _difference(tags_of(group), wanted)
        ids = [group["GroupId"]]
        if removed:
            keys = [{"Key": key} for key in removed]
            await write(self.aws, "ec2", "delete_tags", Resources=ids, Tags=keys)
        if added:
            await write(self.aws, "ec2", "create_tags", Resources=ids, Tags=as_entries(added))

    async def set_attributes(
        self, kind: str, arn: str, wanted: Pairs, source: str | None = None
    ) -> None:
        """As upstream, only those that are named. One that is refused is a warning."""
        if not wanted:
            return
        subject = {f"{kind.title().replace('_', '')}Arn": arn}
        answer = await self.aws.call("elbv2", f"describe_{kind}_attributes", **subject)
        present = as_pairs(answer["Attributes"])
        # Those of one family, such as `stickiness`, depend on each other.
        families: dict[str, Pairs] = {}
        for key, value in wanted.items():
            if present.get(key) != value:
                family = key if key.startswith("routing.") else key.partition(".")[0]
                families.setdefault(family, {})[key] = value
        for changes in families.values():
            try:
                entries = as_entries(changes)
                await self.write(f"modify_{kind}_attributes", Attributes=entries, **subject)
            except Refused as refusal:
                self.notes.append(Note(source, f"{', '.join(changes)} has no effect. {refusal}"))


def _difference(present: Pairs, wanted: Pairs) -> tuple[Pairs, list[str]]:
    added = {key: value for key, value in wanted.items() if present.get(key) != value}
    return added, [key for key in present if key not in wanted and not key.startswith("aws:")]
