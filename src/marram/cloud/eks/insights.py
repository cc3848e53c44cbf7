"""A cluster's insights: checks of its records, so they are as fresh as what has been observed."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import get_args

from marram.cloud.eks.addon_catalogue import offers
from marram.cloud.eks.addons import Addon
from marram.cloud.eks.insight_records import ApiUse, ClientUse, NewObjects, Status
from marram.cloud.eks.kubernetes_apis import MOST_SKEW, moved, number_of
from marram.cloud.eks.nodegroups import Nodegroup
from marram.cloud.eks.nodes import Node, group_of
from marram.cloud.eks.records import Cluster, ClusterKeys, ClusterStatus, cluster_status
from marram.cloud.eks.updates import rollback_closes
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.images.releases import RELEASES
from marram.kube.objects import group_path
from marram.pki.certificates import expiry_of

UPGRADE, ROLLBACK = "UPGRADE_READINESS", "ROLLBACK_READINESS"
AUTHORITY_NOTICE = timedelta(days=365)
MOST_NAMED = 3


@dataclass(frozen=True)
class Finding:
    status: Status
    reason: str
    uri: str | None = None
    arn: str | None = None


@dataclass(frozen=True)
class Insight:
    name: str
    category: str
    version: str | None
    """The one that the cluster would move to."""
    description: str
    recommendation: str
    findings: list[Finding]
    observed: datetime = field(default_factory=now)
    clients: list[ClientUse] = field(default_factory=list)
    compatible: dict[str, list[str]] = field(default_factory=dict)

    def id_in(self, cluster: Cluster) -> str:
        return str(uuid.uuid5(uuid.UUID(cluster.id), f"{self.category} {self.name} {self.version}"))

    @property
    def status(self) -> Status:
        statuses = (finding.status for finding in self.findings)
        return max(statuses, key=get_args(Status).index, default="PASSING")

    @property
    def reason(self) -> str:
        worst = [each.reason for each in self.findings if each.status == self.status]
        more = [f"There are {len(worst) - MOST_NAMED} more."] if len(worst) > MOST_NAMED else []
        return " ".join([*worst[:MOST_NAMED], *more]) or "The check found nothing."


def insights_of(tx: Transaction, cluster: Cluster) -> list[Insight]:
    status = cluster_status(tx, cluster)
    if cluster.deleting or status.state != "ACTIVE":
        return []
    targets = {UPGRADE: moved(cluster.version, 1)}
    insights = [_kube_proxy(tx, cluster), *_deprecated_apis(tx, cluster), _authority(tx, cluster)]
    if (closes := rollback_closes(tx, cluster)) and now() < closes:
        targets[ROLLBACK] = moved(cluster.version, -1)
        insights.append(_new_apis(tx, cluster))
    for category, target in targets.items():
        insights += [_kubelets(tx, cluster, category, target), _health(status, category, target)]
        if target in RELEASES:
            insights.append(_addons(tx, cluster, category, target))
    return insights


def obstacles(tx: Transaction, cluster: Cluster, target: str) -> str | None:
    """What stands in the way of a move to that version, unless it is forced."""
    failing = [i for i in insights_of(tx, cluster) if (i.version, i.status) == (target, "ERROR")]
    return " ".join(f"{i.name}: {i.reason} {i.recommendation}" for i in failing) or None


def _skew(cluster: Cluster, target: str, version: str, *, managed: bool) -> Status:
    own, current, wanted = map(number_of, (version, cluster.version, target))
    if not wanted - MOST_SKEW <= own <= wanted:
        return "ERROR"
    if wanted < current or own == current:
        return "PASSING"
    return "ERROR" if managed and own < current else "WARNING"


def _kubelets(tx: Transaction, cluster: Cluster, category: str, target: str) -> Insight:
    findings = []
    for group in tx.all(Nodegroup, cluster_id=cluster.id, deleting=False):
        status = _skew(cluster, target, group.version, managed=True)
        reason = f"Node group {group.name} is at {group.version}."
        findings.append(Finding(status, reason, arn=group.arn))
    for node in tx.all(Node, cluster_id=cluster.id):
        if minor := _minor_of(node):
            status = _skew(cluster, target, minor, managed=group_of(tx, node) is not None)
            reason = f"Node {node.name} runs {node.kubelet_version}."
            findings.append(Finding(status, reason, uri=f"/api/v1/nodes/{node.name}"))
    return Insight(
        "Kubelet version skew",
        category,
        target,
        f"A kubelet may be up to {MOST_SKEW} minor versions behind its control plane, and never "
        "ahead. Node groups must be at the cluster's version before an upgrade.",
        f"Bring the nodes to {min(cluster.version, target, key=number_of)} first, with "
        "UpdateNodegroupVersion for those of node groups.",
        findings,
    )


def _minor_of(node: Node) -> str | None:
    """Anyone in a cluster can write a Node's version."""
    major, minor, *_ = *node.kubelet_version.split("."), ""
    return f"1.{minor}" if major == "v1" and minor.isdecimal() and len(minor) < 4 else None


def _kube_proxy(tx: Transaction, cluster: Cluster) -> Insight:
    target = moved(cluster.version, 1)
    findings = [
        Finding(
            _skew(cluster, target, addon.version, managed=False),
            f"The add-on kube-proxy is at {addon.version}.",
            arn=addon.arn,
        )
        for addon in tx.all(Addon, cluster_id=cluster.id, name="kube-proxy", managed=True)
        if not addon.settings.chart_id
    ]
    return Insight(
        "kube-proxy version skew",
        UPGRADE,
        target,
        f"The kube-proxy add-on may be up to {MOST_SKEW} minor versions behind its control plane.",
        f"Bring it to {cluster.version} with UpdateAddon.",
        findings,
    )


def _addons(tx: Transaction, cluster: Cluster, category: str, target: str) -> Insight:
    findings, compatible = [], {}
    for addon in tx.all(Addon, cluster_id=cluster.id, managed=True):
        every = offers(tx, addon.name)
        compatible[addon.name] = [each.version for each in every if target in each.kubernetes]
        unfit = any(o.version == addon.version and target not in o.kubernetes for o in every)
        reason = f"{addon.name} {addon.version} is {'not ' * unfit}made for {target}."
        findings.append(Finding("ERROR" if unfit else "PASSING", reason, arn=addon.arn))
    return Insight(
        "EKS add-on version compatibility",
        category,
        target,
        f"Add-ons keep their versions, so each must be at one that is made for {target}.",
        "Use UpdateAddon to move to a version that DescribeAddonVersions offers for both.",
        findings,
        compatible=compatible,
    )


def _health(status: ClusterStatus, category: str, target: str) -> Insight:
    return Insight(
        "Cluster health issues",
        category,
        target,
        "The cluster's `health.issues` must be empty.",
        "Mend what `health.issues` names.",
        [Finding("ERROR", issue.message) for issue in status.issues],
    )


def _deprecated_apis(tx: Transaction, cluster: Cluster) -> Iterator[Insight]:
    if not (uses := tx.all(ApiUse, cluster_id=cluster.id)):
        return
    following = moved(cluster.version, 1)
    by_removal: dict[str | None, list[ClientUse]] = {following: []}
    for client in (client for use in uses for client in use.clients if client.recent):
        if client.removed_in is None or number_of(client.removed_in) >= number_of(following):
            by_removal.setdefault(client.removed_in, []).append(client)
    for removal, clients in by_removal.items():
        status: Status = "ERROR" if removal == following else "WARNING" if removal else "PASSING"
        findings = [
            Finding(status, f"{each.user_agent!r} called {usage_of(each)}.", uri=usage_of(each))
            for each in clients
        ]
        if not all(use.logged for use in uses):
            findings.append(Finding("UNKNOWN", "The control plane logs these once it restarts."))
        fate = f"removed in Kubernetes v{removal}" if removal else "with no date for removal"
        yield Insight(
            f"Deprecated APIs {fate}",
            UPGRADE,
            removal,
            "Requests of the last 30 days that the API server marked as deprecated.",
            "Move those clients to the APIs that replace them.",
            findings,
            observed=min(use.read for use in uses),
            clients=clients,
        )


def usage_of(client: ClientUse) -> str:
    return f"{group_path(client.api_version)}/{client.resource}"


def _new_apis(tx: Transaction, cluster: Cluster) -> Insight:
    target, found = moved(cluster.version, -1), tx.get(NewObjects, cluster.id)
    if found and found.version == cluster.version:
        findings = [Finding("ERROR", f"{path} exists.", uri=path) for path in found.paths]
    else:
        findings = [Finding("UNKNOWN", "The cluster has not been looked through yet.")]
    return Insight(
        "API compatibility",
        ROLLBACK,
        target,
        f"Objects of kinds that {target} does not serve would have no effect, and be out of reach.",
        "Delete them, and call StartInsightsRefresh.",
        findings,
        observed=found.created if found else now(),
    )


def _authority(tx: Transaction, cluster: Cluster) -> Insight:
    expiry = expiry_of(tx.require(ClusterKeys, cluster.id).ca_certificate)
    status: Status = "WARNING" if expiry - now() < AUTHORITY_NOTICE else "PASSING"
    return Insight(
        "Certificate authority expiry",
        "CA_ROTATION",
        None,
        "Certificates renew themselves, but the cluster's authority is never replaced.",
        "Move the workloads to a new cluster before then.",
        [Finding(status, f"The authority expires on {expiry:%Y-%m-%d}.", arn=cluster.arn)],
    )
