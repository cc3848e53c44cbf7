"""Add-ons: which versioned sets of manifests a cluster should have, and which it has been given."""

import uuid

from marram.cloud.eks.records import Cluster
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.images.releases import RELEASES


class Addon(Record, frozen=True, kw_only=True):
    """Owned by its cluster."""

    kind = "addon"

    cluster_id: str
    name: str
    version: str
    managed: bool
    """False for those that come with a cluster, which EKS calls self-managed and does not list."""


class AddonStatus(Record, frozen=True, kw_only=True):
    """Under the add-on's id."""

    kind = "addon-status"

    applied: str | None = None
    """The digest of the manifests that the cluster last accepted in full."""
    problem: str | None = None


def core_versions(kubernetes: str) -> dict[str, str]:
    """The version of each add-on that a cluster starts with."""
    return {
        "vpc-cni": "v1.0.0-marram.1",
        "kube-proxy": f"v{RELEASES[kubernetes].version}-marram.1",
        "coredns": "v1.8.4-marram.1",
    }


def add_core_addons(tx: Transaction, cluster: Cluster) -> None:
    for name, version in core_versions(cluster.version).items():
        tx.put(
            Addon(
                id=str(uuid.uuid4()),
                account=cluster.account,
                region=cluster.region,
                owner=cluster.key,
                cluster_id=cluster.id,
                name=name,
                version=version,
                managed=False,
            )
        )
