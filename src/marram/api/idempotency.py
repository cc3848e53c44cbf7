"""A retry with the same token creates nothing, and shows what the first request made."""

import hashlib
from functools import cache

import msgspec

from marram.api.operation import Call, Operation, Shape
from marram.cloud.idempotency import Receipt
from marram.wire.errors import AwsError, shown
from marram.wire.model import OperationModel


@cache
def token_member(model: OperationModel) -> str | None:
    # EC2's model does not mark every ClientToken.
    members = model.input.shape.members.items()
    return next((n for n, m in members if m.idempotency_token or n == "ClientToken"), None)


def handle_once(operation: Operation, call: Call, request: Shape) -> Shape:
    token = request.get(token_member(operation.model) or "")
    if not token or not operation.replay:
        return operation.handler(call, request)
    id = _digest([call.account, call.region, operation.service, operation.name, token])
    digest = _digest({name: value for name, value in request.items() if name != "DryRun"})
    if receipt := call.tx.get(Receipt, id):
        if receipt.parameters_digest != digest:
            raise AwsError(
                "IdempotentParameterMismatch",
                f"The token {shown(token)} was used for {operation.name} with other parameters.",
            )
        return operation.replay.answer(call, request, receipt.subject)
    result = operation.handler(call, request)
    call.tx.put(
        Receipt(
            id=id,
            account=call.account,
            region=call.region,
            parameters_digest=digest,
            subject=operation.replay.subject_of(result),
        )
    )
    return result


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()
