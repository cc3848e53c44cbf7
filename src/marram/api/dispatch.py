"""The steps that every operation passes, once its caller is known."""

import importlib
import pkgutil

import marram.api
from marram.api.idempotency import handle_once
from marram.api.members import refuse_unhonoured
from marram.api.operation import OPERATIONS, Call, Operation, Shape
from marram.api.paging import page
from marram.cloud.iam.authorization import authorize
from marram.cloud.quotas import check_quotas
from marram.wire.constraints import check_constraints
from marram.wire.errors import AwsError
from marram.wire.model import signing_name


def load_operations() -> None:
    for module in pkgutil.walk_packages(marram.api.__path__, "marram.api."):
        importlib.import_module(module.name)


def dispatch(call: Call, service: str, name: str, request: Shape) -> Shape:
    """Whenever this raises, the caller must drop the writes in `call.tx`."""
    operation = OPERATIONS.get((service, name))
    if operation is None:
        raise AwsError("UnsupportedOperation", f"Marram does not implement {service}:{name}.")
    check_constraints(operation.model.input, request)
    refuse_unhonoured(operation, request)
    _authorize(operation, call, request)
    result = page(operation, request, handle_once(operation, call, request))
    check_quotas(call.tx, service)
    if request.get("DryRun"):
        message = "Request would have succeeded, but DryRun flag is set."
        raise AwsError("DryRunOperation", message, 412)
    return result


def _authorize(operation: Operation, call: Call, request: Shape) -> None:
    for access in operation.access(call, request):
        action = access.action or f"{signing_name(operation.service)}:{operation.name}"
        call.resources.append(access.resource)
        authorize(call.tx, call.caller, action, access.resource, {**call.context, **access.context})
