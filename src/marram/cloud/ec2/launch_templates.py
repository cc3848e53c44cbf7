"""Launch templates. A version never changes once it is made."""

from typing import Any

from marram.cloud.ec2.instances import LaunchSpec
from marram.cloud.record import Record, new_id
from marram.cloud.transaction import Transaction

ID_TAG = "aws:ec2launchtemplate:id"
VERSION_TAG = "aws:ec2launchtemplate:version"


class LaunchTemplate(Record, frozen=True, kw_only=True):
    """One that has an owner is a service's own, and users may only look at it."""

    kind = "launch-template"

    name: str
    default_version: int = 1
    latest_version: int = 1
    versions_made: int = 1
    """A deleted version's number is not used again."""
    creator: str = ""


class LaunchTemplateVersion(Record, frozen=True, kw_only=True):
    """Owned by its template. Its `id` comes from `version_id`."""

    kind = "launch-template-version"

    template_id: str
    number: int
    data: dict[str, Any] = {}
    """LaunchTemplateData as a user sent it. What it names is looked up at each use."""
    spec: LaunchSpec | None = None
    """In a service's own template, the whole launch, in place of `data`."""
    description: str | None = None
    creator: str = ""


def version_id(template_id: str, number: int) -> str:
    return f"{template_id}.{number}"


def empty_template(account: str, region: str, name: str, **fields: Any) -> LaunchTemplate:
    """It is stored with its first version."""
    return LaunchTemplate(
        id=new_id("lt"), account=account, region=region, name=name, versions_made=0, **fields
    )


def add_version(tx: Transaction, template: LaunchTemplate, **fields: Any) -> LaunchTemplateVersion:
    number = template.versions_made + 1
    tx.update(template, latest_version=number, versions_made=number)
    return tx.put(
        LaunchTemplateVersion(
            id=version_id(template.id, number),
            account=template.account,
            region=template.region,
            owner=template.key,
            template_id=template.id,
            number=number,
            **fields,
        )
    )
