"""The updates of a cluster, a node group or an add-on."""

from marram.api.eks.lookup import addon_named, cluster_named, nodegroup_named, still_there
from marram.api.eks.permissions import on_cluster, on_updated
from marram.api.operation import Call, Replay, Shape, operation
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.updates import (
    VERSION_ROLLBACK,
    VERSION_UPDATE,
    Cancellation,
    Update,
    UpdateResult,
    is_cancelled,
)
from marram.cloud.eks.upgrades import VersionChange
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown


@operation(
    "eks",
    "DescribeUpdate",
    access=on_updated,
    honours=["name", "nodegroupName", "addonName", "updateId"],
)
def describe_update(call: Call, request: Shape) -> Shape:
    update = call.tx.get(Update, request["updateId"])
    subject = _subject(call, request)
    if update is None or update.owner != subject.key:
        raise _no_update(subject, request)
    return {"update": update_shape(call.tx, update)}


@operation("eks", "ListUpdates", access=on_updated, honours=["name", "nodegroupName", "addonName"])
def list_updates(call: Call, request: Shape) -> Shape:
    updates = call.tx.all(Update, owner=_subject(call, request).key)
    return {"updateIds": [update.id for update in updates]}


def _again(call: Call, request: Shape, id: str) -> Shape:
    return {"update": update_shape(call.tx, still_there(call.tx.get(Update, id), "update"))}


SAME_UPDATE = Replay(lambda result: result["update"]["id"], _again)
"""For the retry of any operation that begins an update."""


@operation(
    "eks", "CancelUpdate", access=on_cluster, honours=["name", "updateId"], replay=SAME_UPDATE
)
def cancel_update(call: Call, request: Shape) -> Shape:
    tx, cluster = call.tx, cluster_named(call, request["name"])
    update = tx.get(Update, request["updateId"])
    subject = tx.by_key(update.owner or "") if update else None
    if update is None or cluster.id != getattr(subject, "cluster_id", subject and subject.id):
        raise _no_update(cluster, request)
    refusal = f"The {update.type} {update.id} cannot be cancelled"
    if update.type not in (VERSION_UPDATE, VERSION_ROLLBACK):
        raise AwsError("InvalidRequestException", f"{refusal}. Only a change of version can.")
    if result := tx.get(UpdateResult, update.id):
        raise AwsError("InvalidStateException", f"{refusal}, since it has ended {result.status}.")
    if not is_cancelled(tx, update):
        change = tx.get(VersionChange, update.id)
        if change and change.stage == "returning":
            raise AwsError("InvalidStateException", f"{refusal}: it has failed, and is going back.")
        if change and change.stage == "switching" and update.type == VERSION_ROLLBACK:
            message = f"{refusal}, since the control plane's rollback has begun."
            raise AwsError("InvalidStateException", message)
        tx.put(Cancellation(id=update.id, owner=update.key))
    return {"update": update_shape(tx, update)}


def update_shape(tx: Transaction, update: Update) -> Shape:
    result = tx.get(UpdateResult, update.id)
    return {
        "id": update.id,
        "type": update.type,
        "status": result.status if result else "InProgress",
        "params": [{"type": name, "value": value} for name, value in update.params.items()],
        "createdAt": update.created,
        "errors": [
            {"errorCode": e.code, "errorMessage": e.message, "resourceIds": list(e.resource_ids)}
            for e in (result.errors if result else update.errors)
        ],
        "cancellation": _cancellation(result) if is_cancelled(tx, update) else None,
    }


def param_name(member: str) -> str:
    """What an update's `params` call a request's member."""
    return member[0].upper() + member[1:]


def _cancellation(result: UpdateResult | None) -> Shape:
    if result is None:
        return {"status": "InProgress", "reason": "It is going back to the earlier version."}
    if result.status == "Cancelled":
        return {"status": "Successful", "reason": "It was cancelled on request."}
    return {"status": "Failed", "reason": f"The update ended {result.status} first."}


def _no_update(subject: Record, request: Shape) -> AwsError:
    message = f"The {subject.kind} has no update with the ID {shown(request['updateId'])}."
    return AwsError("ResourceNotFoundException", message)


def _subject(call: Call, request: Shape) -> Record:
    if request.get("nodegroupName") and request.get("addonName"):
        raise invalid_parameter("Give nodegroupName or addonName, and not both.")
    if name := request.get("nodegroupName"):
        return nodegroup_named(call, request["name"], name)
    if name := request.get("addonName"):
        return addon_named(call, request["name"], name)
    return cluster_named(call, request["name"])
