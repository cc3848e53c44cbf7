"""Whether a cluster is ready for the next version, or for going back to the last."""

from marram.api.eks.lookup import cluster_named
from marram.api.eks.permissions import on_cluster
from marram.api.operation import Call, Shape, operation
from marram.cloud.eks.clusters import cluster_state
from marram.cloud.eks.insight_records import (
    ClientUse,
    InsightHistory,
    InsightsRefresh,
    start_refresh,
)
from marram.cloud.eks.insights import Insight, insights_of, usage_of
from marram.cloud.eks.kubernetes_apis import DEPRECATIONS
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.stopping import is_stopped
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown


@operation(
    "eks", "ListInsights", access=on_cluster, honours=["clusterName", "filter"], page_key="id"
)
def list_insights(call: Call, request: Shape) -> Shape:
    cluster, wanted = cluster_named(call, request["clusterName"]), request.get("filter", {})

    def matches(insight: Insight) -> bool:
        own = {
            "categories": insight.category,
            "kubernetesVersions": insight.version,
            "statuses": insight.status,
        }
        return all(own[name] in values for name, values in wanted.items() if values)

    found = filter(matches, insights_of(call.tx, cluster))
    return {"insights": [_summary(call.tx, cluster, insight) for insight in found]}


@operation("eks", "DescribeInsight", access=on_cluster, honours=["clusterName", "id"])
def describe_insight(call: Call, request: Shape) -> Shape:
    cluster = cluster_named(call, request["clusterName"])
    for insight in insights_of(call.tx, cluster):
        if insight.id_in(cluster) == request["id"]:
            return {"insight": _summary(call.tx, cluster, insight) | _details(insight)}
    message = f"Cluster {cluster.name} has no insight with the ID {shown(request['id'])}."
    raise AwsError("ResourceNotFoundException", message)


@operation("eks", "StartInsightsRefresh", access=on_cluster, honours=["clusterName"])
def start_insights_refresh(call: Call, request: Shape) -> Shape:
    cluster = cluster_named(call, request["clusterName"])
    state = "stopped" if is_stopped(call.tx, cluster.id) else cluster_state(call.tx, cluster)
    if state not in ("ACTIVE", "UPDATING"):
        message = f"Cannot refresh the insights of cluster {cluster.name} while it is {state}."
        raise AwsError("InvalidRequestException", message)
    return _progress(start_refresh(call.tx, cluster))


@operation("eks", "DescribeInsightsRefresh", access=on_cluster, honours=["clusterName"])
def describe_insights_refresh(call: Call, request: Shape) -> Shape:
    cluster = cluster_named(call, request["clusterName"])
    if (refresh := call.tx.get(InsightsRefresh, cluster.id)) is None:
        message = f"No refresh of the insights of cluster {cluster.name} has been started."
        raise AwsError("ResourceNotFoundException", message)
    return _progress(refresh) | {"startedAt": refresh.created, "endedAt": refresh.ended}


def _progress(refresh: InsightsRefresh) -> Shape:
    if refresh.ended is None:
        return {"status": "IN_PROGRESS", "message": "The cluster is being looked at."}
    if refresh.problem:
        return {"status": "FAILED", "message": refresh.problem}
    return {"status": "COMPLETED", "message": "The insights are up to date."}


def _summary(tx: Transaction, cluster: Cluster, insight: Insight) -> Shape:
    id, history = insight.id_in(cluster), tx.get(InsightHistory, cluster.id)
    last = history.transitions.get(id) if history else None
    status, since = (last.status, last.time) if last else ("PASSING", cluster.created)
    return {
        "id": id,
        "name": insight.name,
        "category": insight.category,
        "kubernetesVersion": insight.version,
        "description": insight.description,
        "insightStatus": {"status": insight.status, "reason": insight.reason},
        "lastRefreshTime": insight.observed,
        "lastTransitionTime": since if status == insight.status else now(),
    }


def _details(insight: Insight) -> Shape:
    by_api: dict[str, list[ClientUse]] = {}
    for client in insight.clients:
        by_api.setdefault(usage_of(client), []).append(client)
    return {
        "recommendation": insight.recommendation,
        "additionalInfo": {},
        "resources": [
            {
                "insightStatus": {"status": finding.status, "reason": finding.reason},
                "kubernetesResourceUri": finding.uri,
                "arn": finding.arn,
            }
            for finding in insight.findings
        ],
        "categorySpecificSummary": {
            "deprecationDetails": list(map(_deprecation, by_api.values())),
            "addonCompatibilityDetails": [
                {"name": name, "compatibleVersions": versions}
                for name, versions in insight.compatible.items()
            ],
        },
    }


def _deprecation(clients: list[ClientUse]) -> Shape:
    first = clients[0]
    api = first.api_version, first.resource
    known = next((each for each in DEPRECATIONS if (each.api_version, each.resource) == api), None)
    return {
        "usage": usage_of(first),
        "stopServingVersion": first.removed_in,
        "replacedWith": known and known.replacement,
        "startServingReplacementVersion": known and known.replacement_since,
        "clientStats": [
            {
                "userAgent": client.user_agent,
                "numberOfRequestsLast30Days": client.recent,
                "lastRequestTime": client.last,
            }
            for client in clients
        ],
    }
