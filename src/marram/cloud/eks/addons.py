"""Add-ons: which versioned sets of manifests a cluster should have, and which it has been given."""

import uuid
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, Literal

import msgspec

from marram.cloud.eks.addon_catalogue import CORE, SYSTEM_NAMESPACE, Chart, offers
from marram.cloud.eks.records import Cluster, Issue, eks_arn
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction

ADDON_PATIENCE = timedelta(minutes=5)

Resolution = Literal["NONE", "OVERWRITE", "PRESERVE"]
State = Literal["CREATING", "ACTIVE", "DEGRADED", "CREATE_FAILED", "UPDATE_FAILED"]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    pinned_version: str | None = None
    """A version in AWS's form, which is shown in place of the one that it resolved to."""
    chart_id: str | None = None
    configuration: str | None = None
    """As it was written."""
    values: dict[str, Any] = {}
    role_arn: str | None = None


class Fallback(msgspec.Struct, frozen=True):
    """What an add-on goes back to if its cluster refuses a change."""

    version: str
    settings: Settings


class Addon(Record, frozen=True, kw_only=True):
    """Owned by its cluster."""

    kind = "addon"

    cluster_id: str
    name: str
    version: str
    managed: bool
    """False for those that come with a cluster, which EKS calls self-managed and does not list."""
    arn: str | None = None
    """None unless it is managed."""
    namespace: str = SYSTEM_NAMESPACE
    settings: Settings = Settings()
    fallback: Fallback | None = None
    resolution: Resolution = "PRESERVE"
    """What the latest request does about fields that others have set."""
    serial: int = 0
    """Counts the requests, so that its status can say which one it answers."""
    modified: datetime | None = None
    leaving: bool = False
    """Deleted, but its objects are perhaps still in the cluster."""

    @property
    def deadline(self) -> datetime:
        return (self.modified or self.created) + ADDON_PATIENCE

    def uses(self) -> Iterable[str]:
        both = [self.settings, *([self.fallback.settings] if self.fallback else [])]
        return [Chart.key_of(each.chart_id) for each in both if each.chart_id]


class AddonStatus(Record, frozen=True, kw_only=True):
    """Under the add-on's id."""

    kind = "addon-status"

    applied: str | None = None
    """The digest of the manifests that the cluster last accepted in full."""
    problem: str | None = None
    """Why the last pass did not get through. There will be another."""
    serial: int = 0
    """The latest request that the cluster has accepted or refused."""
    state: State = "CREATING"
    issues: tuple[Issue, ...] = ()
    paths: tuple[str, ...] = ()
    """The objects that go with the add-on. Each is here before it is made."""
    creation_ended: datetime | None = None


class Rendering(Record, frozen=True, kw_only=True):
    """What Helm made of a chart, kept since it may be other keys each time. The add-on owns it."""

    kind = "addon-rendering"
    secret = True

    objects: bytes
    """Compressed JSON, of each object by its path."""


def status_of(tx: Transaction, addon: Addon) -> AddonStatus:
    return tx.get(AddonStatus, addon.id) or AddonStatus(id=addon.id, owner=addon.key)


def addon_arn(cluster: Cluster, name: str, suffix: str) -> str:
    return eks_arn(cluster.region, cluster.account, f"addon/{cluster.name}/{name}/{suffix}")


def self_managed(cluster: Cluster, name: str, version: str) -> Addon:
    return Addon(
        id=str(uuid.uuid4()),
        account=cluster.account,
        region=cluster.region,
        owner=cluster.key,
        cluster_id=cluster.id,
        name=name,
        version=version,
        managed=False,
    )


def add_core_addons(tx: Transaction, cluster: Cluster) -> None:
    for name in CORE:
        tx.put(self_managed(cluster, name, offers(tx, name, cluster.version)[0].version))
