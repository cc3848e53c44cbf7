"""A cluster's managed add-ons."""

import json
import uuid
from collections.abc import Iterator

import msgspec

from marram.api.eks.addon_identity import (
    associations_of,
    passing_roles,
    release_associations,
    set_associations,
)
from marram.api.eks.addon_versions import origin_shape
from marram.api.eks.health import health_shape
from marram.api.eks.lookup import addon_named, cluster_named, still_there
from marram.api.eks.permissions import addon_pattern, on_addon, on_cluster, tagging
from marram.api.eks.pod_identity import role_for_pods
from marram.api.eks.tags import merged_tags
from marram.api.eks.updates import SAME_UPDATE, param_name, update_shape
from marram.api.operation import Access, Call, Replay, Shape, operation
from marram.cloud.eks.addon_catalogue import CORE, Offer, check_label, find_offer, offers
from marram.cloud.eks.addon_values import check_values, read_values
from marram.cloud.eks.addons import (
    ADDON_PATIENCE,
    Addon,
    Fallback,
    Settings,
    addon_arn,
    self_managed,
    status_of,
)
from marram.cloud.eks.clusters import cluster_state
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.records import Cluster, ClusterStatus, Issue
from marram.cloud.eks.stopping import require_running
from marram.cloud.eks.updates import Update, begin_update, updates_in_progress
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

NAMES = ["clusterName", "addonName"]
CHANGEABLE = [
    "addonVersion",
    "serviceAccountRoleArn",
    "resolveConflicts",
    "configurationValues",
    "podIdentityAssociations",
]


def _on_addon(call: Call, request: Shape) -> Iterator[Access]:
    yield from on_addon(call, request)
    yield from passing_roles(request)


def _to_create(call: Call, request: Shape) -> Iterator[Access]:
    yield from on_cluster(call, request)
    yield from passing_roles(request)
    yield from tagging(addon_pattern(call, request), request.get("tags"))


def _created(call: Call, request: Shape, arn: str) -> Shape:
    return {"addon": _shape(call.tx, still_there(call.tx.find(Addon, arn=arn), "add-on"))}


@operation(
    "eks",
    "CreateAddon",
    access=_to_create,
    honours=[*NAMES, *CHANGEABLE, "namespaceConfig", "tags"],
    replay=Replay(lambda result: result["addon"]["addonArn"], _created),
)
def create_addon(call: Call, request: Shape) -> Shape:
    tx, cluster = call.tx, cluster_named(call, request["clusterName"])
    offer = find_offer(tx, request["addonName"], request.get("addonVersion"), cluster.version)
    present = tx.find(Addon, cluster_id=cluster.id, name=offer.name)
    if present and present.managed:
        message = f"Addon {offer.name} already exists in cluster {cluster.name}."
        raise AwsError("ResourceInUseException", message)
    _check_running(tx, cluster)
    base = present or self_managed(cluster, offer.name, offer.version)
    created = now()
    addon = tx.update(
        base,
        managed=True,
        arn=addon_arn(cluster, offer.name, str(uuid.uuid4())),
        created=created,
        modified=created,
        serial=base.serial + 1,
        tags=merged_tags({}, request.get("tags", {})),
        namespace=_namespace(offer, request),
        version=offer.version,
        settings=_settings(call, cluster, offer, Settings(), request),
        fallback=Fallback(present.version, present.settings) if present else None,
        # As on EKS, PRESERVE means something only to an update.
        resolution="OVERWRITE" if request.get("resolveConflicts") == "OVERWRITE" else "NONE",
    )
    set_associations(call, cluster, addon, offer, request.get("podIdentityAssociations", []))
    return {"addon": _shape(tx, addon)}


@operation("eks", "DescribeAddon", access=_on_addon, honours=NAMES)
def describe_addon(call: Call, request: Shape) -> Shape:
    return {"addon": _shape(call.tx, _named(call, request))}


@operation("eks", "ListAddons", access=on_cluster, honours=["clusterName"])
def list_addons(call: Call, request: Shape) -> Shape:
    cluster = cluster_named(call, request["clusterName"])
    return {"addons": [a.name for a in call.tx.all(Addon, cluster_id=cluster.id, managed=True)]}


@operation(
    "eks",
    "UpdateAddon",
    access=_on_addon,
    honours=[*NAMES, *CHANGEABLE],
    replay=SAME_UPDATE,
)
def update_addon(call: Call, request: Shape) -> Shape:
    tx, addon = call.tx, _named(call, request)
    cluster = tx.require(Cluster, addon.cluster_id)
    # It keeps its version, unless a newer Marram or a rollback has taken a built-in one away.
    fitting = [offer.version for offer in offers(tx, addon.name, cluster.version)]
    keeps = addon.settings.chart_id or addon.version in fitting
    version = request.get("addonVersion") or (addon.version if keeps else None)
    offer = find_offer(tx, addon.name, version, cluster.version)
    settings = _settings(call, cluster, offer, addon.settings, request)
    _check_running(tx, cluster)
    if (state := addon_state(tx, addon)) in ("CREATING", "UPDATING", "DELETING"):
        message = f"Addon {addon.name} cannot be updated, as it is {state}."
        raise AwsError("ResourceInUseException", message)
    addon = tx.update(
        addon,
        modified=now(),
        serial=addon.serial + 1,
        version=offer.version,
        settings=settings,
        fallback=Fallback(addon.version, addon.settings),
        resolution=request.get("resolveConflicts", "NONE"),
    )
    if "podIdentityAssociations" in request:
        set_associations(call, cluster, addon, offer, request["podIdentityAssociations"])
    params = {
        param_name(name): value if isinstance(value, str) else json.dumps(value)
        for name, value in request.items()
        if name in CHANGEABLE
    }
    update = begin_update(tx, addon, "AddonUpdate", params, ADDON_PATIENCE)
    return {"update": update_shape(tx, update)}


@operation("eks", "DeleteAddon", access=_on_addon, honours=[*NAMES, "preserve"])
def delete_addon(call: Call, request: Shape) -> Shape:
    tx, addon = call.tx, _named(call, request)
    answer = {"addon": _shape(tx, addon) | {"status": "DELETING"}}
    if not request.get("preserve"):
        require_running(tx, tx.require(Cluster, addon.cluster_id))
        tx.update(addon, leaving=True)
        return answer
    release_associations(tx, addon)
    if addon.name in CORE and status_of(tx, addon).applied and not addon.leaving:
        # It is as if it had come with the cluster, so its settings still hold for new nodes.
        for update in tx.all(Update, owner=addon.key):
            tx.delete(update)
        tx.update(addon, managed=False, arn=None, tags={}, resolution="PRESERVE")
    else:
        tx.update(addon, deleting=True)
    return answer


def _named(call: Call, request: Shape) -> Addon:
    return addon_named(call, request["clusterName"], request["addonName"])


def _check_running(tx: Transaction, cluster: Cluster) -> None:
    require_running(tx, cluster)
    if (state := cluster_state(tx, cluster)) not in ("ACTIVE", "UPDATING"):
        message = f"Cluster {cluster.name} cannot take add-ons while it is {state}."
        raise AwsError("InvalidRequestException", message)


def _namespace(offer: Offer, request: Shape) -> str:
    namespace: str = request.get("namespaceConfig", {}).get("namespace") or offer.namespace
    check_label("namespace", namespace)
    if (offer.chart is None or offer.chart.upstream) and namespace != offer.namespace:
        raise invalid_parameter(
            f"Marram does not support namespaceConfig for {offer.name}, which runs in "
            f"{offer.namespace} and not in {namespace}."
        )
    return namespace


def _settings(
    call: Call, cluster: Cluster, offer: Offer, old: Settings, request: Shape
) -> Settings:
    """A version or a configuration that is left out stays. As on EKS, a role does not."""
    changes: Shape = {"chart_id": offer.chart.id if offer.chart else None}
    if version := request.get("addonVersion"):
        changes["pinned_version"] = None if version == offer.version else version
    if (text := request.get("configurationValues")) is not None:
        changes |= {"configuration": text or None, "values": read_values(text)}
    arn = request.get("serviceAccountRoleArn")
    changes["role_arn"] = role_for_pods(call, arn).arn if arn else None
    settings = msgspec.structs.replace(old, **changes)
    check_values(offer, cluster, settings.values)
    return settings


def addon_state(tx: Transaction, addon: Addon) -> str:
    if addon.leaving or addon.deleting:
        return "DELETING"
    if updates_in_progress(tx, addon):
        return "UPDATING"
    status = status_of(tx, addon)
    return status.state if status.serial == addon.serial else "CREATING"


def _issues(tx: Transaction, addon: Addon) -> tuple[Issue, ...]:
    cluster, status = tx.get(ClusterStatus, addon.cluster_id), status_of(tx, addon)
    if cluster and not cluster.serving:
        return (Issue("ClusterUnreachable", "The cluster's API server is not ready."),)
    if status.problem:
        return (Issue("InternalFailure", status.problem),)
    return status.issues if status.serial == addon.serial else ()


def _shape(tx: Transaction, addon: Addon) -> Shape:
    settings = addon.settings
    return {
        "addonName": addon.name,
        "addonArn": addon.arn,
        "clusterName": tx.require(Cluster, addon.cluster_id).name,
        "addonVersion": settings.pinned_version or addon.version,
        "status": addon_state(tx, addon),
        "health": health_shape(_issues(tx, addon)),
        "createdAt": addon.created,
        "modifiedAt": addon.modified,
        "configurationValues": settings.configuration,
        "serviceAccountRoleArn": settings.role_arn,
        "podIdentityAssociations": [each.arn for each in associations_of(tx, addon)],
        "namespaceConfig": {"namespace": addon.namespace},
        "tags": addon.tags,
        **origin_shape(built_in=settings.chart_id is None),
    }
