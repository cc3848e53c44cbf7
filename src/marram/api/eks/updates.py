"""The updates of a cluster, a node group or an add-on."""

from marram.api.eks.lookup import addon_named, cluster_named, nodegroup_named, still_there
from marram.api.eks.permissions import on_updated
from marram.api.operation import Call, Replay, Shape, operation
from marram.cloud.eks.updates import Update, UpdateResult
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
        raise AwsError(
            "ResourceNotFoundException",
            f"The {subject.kind} has no update with the ID {shown(request['updateId'])}.",
        )
    return {"update": update_shape(call.tx, update)}


@operation("eks", "ListUpdates", access=on_updated, honours=["name", "nodegroupName", "addonName"])
def list_updates(call: Call, request: Shape) -> Shape:
    updates = call.tx.all(Update, owner=_subject(call, request).key)
    return {"updateIds": [update.id for update in updates]}


def _again(call: Call, request: Shape, id: str) -> Shape:
    return {"update": update_shape(call.tx, still_there(call.tx.get(Update, id), "update"))}


SAME_UPDATE = Replay(lambda result: result["update"]["id"], _again)
"""For the retry of any operation that begins an update."""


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
            for e in (result.errors if result else ())
        ],
    }


def _subject(call: Call, request: Shape) -> Record:
    if name := request.get("nodegroupName"):
        return nodegroup_named(call, request["name"], name)
    if name := request.get("addonName"):
        return addon_named(call, request["name"], name)
    return cluster_named(call, request["name"])
