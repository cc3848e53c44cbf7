"""Service-linked roles. Marram's services work without them, so one is never in use."""

import json

from marram.api.iam.roles import role_answer
from marram.api.iam.subjects import ROLE, Request
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.cloud.iam.aws_managed.linked import LINKED_SERVICES
from marram.cloud.iam.entities import find_named, new_entity
from marram.cloud.iam.records import LINKED_PATH, Role
from marram.cloud.sealing import seal, unseal
from marram.wire.errors import AwsError, shown

TASK_PURPOSE = "linked-role-deletion"


def _name_and_path(request: Request) -> tuple[str, str]:
    service, suffix = request["AWSServiceName"], request.get("CustomSuffix")
    if service not in LINKED_SERVICES:
        raise AwsError(
            "InvalidInput",
            f"Marram has no service-linked role for {service}. "
            f"It has them for {', '.join(LINKED_SERVICES)}.",
        )
    linked = LINKED_SERVICES[service]
    if suffix and not linked.takes_suffix:
        raise AwsError("InvalidInput", f"Custom suffix is not allowed for {service}.")
    return linked.role_name + (f"_{suffix}" if suffix else ""), f"{LINKED_PATH}{service}/"


def _creation_access(call: Call, request: Request) -> list[Access]:
    arn = Role.arn_of(call.account, *_name_and_path(request))
    return [Access(arn, {"iam:AWSServiceName": [request["AWSServiceName"]]})]


@operation(
    "iam",
    "CreateServiceLinkedRole",
    access=_creation_access,
    honours=["AWSServiceName", "CustomSuffix", "Description"],
)
def create_service_linked_role(call: Call, request: Request) -> Shape:
    service, (name, path) = request["AWSServiceName"], _name_and_path(request)
    if len(name) > 64:
        raise AwsError("InvalidInput", f"The role name {name} has over 64 characters.")
    if find_named(call.tx, Role, call.account, name):
        raise AwsError(
            "InvalidInput",
            f"Service role name {name} has been taken in this account, "
            "please try a different suffix.",
        )
    trust = {"Effect": "Allow", "Principal": {"Service": service}, "Action": "sts:AssumeRole"}
    role = new_entity(
        call.tx,
        Role,
        call.account,
        name,
        path=path,
        description=request.get("Description"),
        trust_policy=json.dumps({"Version": "2012-10-17", "Statement": [trust]}),
        policy_arns=(LINKED_SERVICES[service].policy.arn,),
    )
    return role_answer(call, role)


@operation("iam", "DeleteServiceLinkedRole", access=ROLE.access, honours=["RoleName"])
def delete_service_linked_role(call: Call, request: Request) -> Shape:
    role = ROLE.get(call, request)
    if not role.is_linked:
        raise AwsError("NoSuchEntity", f"The role {role.name} is not a service-linked role.")
    call.tx.delete(role)
    # The deletion is complete, so the task is not stored: its id is the proof of it.
    proof = seal(call.tx, TASK_PURPOSE, call.account.encode())
    return {"DeletionTaskId": f"task{role.path}{role.name}/{proof}"}


@operation(
    "iam", "GetServiceLinkedRoleDeletionStatus", access=any_resource, honours=["DeletionTaskId"]
)
def get_deletion_status(call: Call, request: Request) -> Shape:
    task_id = request["DeletionTaskId"]
    if unseal(call.tx, TASK_PURPOSE, task_id.split("/", 4)[-1]) != call.account.encode():
        raise AwsError("NoSuchEntity", f"There is no deletion task {shown(task_id)}.")
    return {"Status": "SUCCEEDED"}
