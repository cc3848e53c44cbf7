"""Launch templates. A version never changes once it is made."""

from marram.cloud.ec2.instances import LaunchSpec
from marram.cloud.record import Record, new_id
from marram.cloud.transaction import Transaction


class LaunchTemplate(Record, frozen=True, kw_only=True):
    kind = "launch-template"

    name: str
    default_version: int = 1
    latest_version: int = 1


class LaunchTemplateVersion(Record, frozen=True, kw_only=True):
    """Owned by its template. Its `id` comes from `version_id`."""

    kind = "launch-template-version"

    template_id: str
    number: int
    spec: LaunchSpec


def version_id(template_id: str, number: int) -> str:
    return f"{template_id}.{number}"


def new_launch_template(
    tx: Transaction, owner: Record, name: str, spec: LaunchSpec, tags: dict[str, str]
) -> LaunchTemplateVersion:
    """Make a template for a service's own use, and return its first version."""
    account, region = owner.account, owner.region
    template = tx.put(
        LaunchTemplate(
            id=new_id("lt"), account=account, region=region, owner=owner.key, tags=tags, name=name
        )
    )
    return tx.put(
        LaunchTemplateVersion(
            id=version_id(template.id, 1),
            account=account,
            region=region,
            owner=template.key,
            template_id=template.id,
            number=1,
            spec=spec,
        )
    )
