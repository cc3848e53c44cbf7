"""Roles."""

from marram.api.iam.boundaries import requested_boundary, with_boundary
from marram.api.iam.deletion import delete_unless, policies_held_by
from marram.api.iam.shapes import encoded, with_tags
from marram.api.iam.subjects import ROLE, Request
from marram.api.operation import Call, Shape, operation
from marram.cloud.iam.records import DEFAULT_SESSION_SECONDS, InstanceProfile, Role
from marram.cloud.iam.trust import shown_trust_policy, stored_trust_policy


@operation(
    "iam",
    "CreateRole",
    access=ROLE.creation_access,
    honours=[
        "RoleName",
        "Path",
        "AssumeRolePolicyDocument",
        "Description",
        "MaxSessionDuration",
        "PermissionsBoundary",
        "Tags",
    ],
)
def create_role(call: Call, request: Request) -> Shape:
    role = ROLE.create(
        call,
        request,
        trust_policy=stored_trust_policy(
            call.tx, call.account, request["AssumeRolePolicyDocument"]
        ),
        boundary_arn=requested_boundary(call, request),
        description=request.get("Description"),
        max_session_seconds=request.get("MaxSessionDuration", DEFAULT_SESSION_SECONDS),
    )
    return role_answer(call, role)


@operation("iam", "GetRole", access=ROLE.access, honours=["RoleName"])
def get_role(call: Call, request: Request) -> Shape:
    return role_answer(call, ROLE.get(call, request))


@operation(
    "iam", "ListRoles", access=ROLE.listing_access, honours=["PathPrefix"], page_key="RoleName"
)
def list_roles(call: Call, request: Request) -> Shape:
    return {"Roles": [role_shape(call, role) for role in ROLE.listed(call, request)]}


@operation("iam", "UpdateRoleDescription", access=ROLE.access, honours=["RoleName", "Description"])
def update_role_description(call: Call, request: Request) -> Shape:
    role = call.tx.update(ROLE.get(call, request), description=request["Description"])
    return role_answer(call, role)


@operation(
    "iam",
    "UpdateRole",
    access=ROLE.access,
    honours=["RoleName", "Description", "MaxSessionDuration"],
)
def update_role(call: Call, request: Request) -> Shape:
    role = ROLE.get(call, request)
    if request.get("MaxSessionDuration", role.max_session_seconds) != role.max_session_seconds:
        role = ROLE.get_to_change(call, request)
    call.tx.update(
        role,
        description=request.get("Description", role.description),
        max_session_seconds=request.get("MaxSessionDuration", role.max_session_seconds),
    )
    return {}


@operation(
    "iam", "UpdateAssumeRolePolicy", access=ROLE.access, honours=["RoleName", "PolicyDocument"]
)
def update_assume_role_policy(call: Call, request: Request) -> Shape:
    role = ROLE.get_to_change(call, request)
    trust_policy = stored_trust_policy(call.tx, call.account, request["PolicyDocument"])
    call.tx.update(role, trust_policy=trust_policy)
    return {}


@operation("iam", "DeleteRole", access=ROLE.access, honours=["RoleName"])
def delete_role(call: Call, request: Request) -> Shape:
    role = ROLE.get_to_change(call, request)
    profiles = [profile.name for profile in call.tx.all(InstanceProfile, role_id=role.id)]
    return delete_unless(
        call, role, {"remove it from its instance profiles": profiles, **policies_held_by(role)}
    )


def role_shape(call: Call, role: Role) -> Shape:
    return ROLE.summary(role) | {
        "AssumeRolePolicyDocument": encoded(shown_trust_policy(call.tx, role)),
        "Description": role.description,
        "MaxSessionDuration": role.max_session_seconds,
    }


def role_answer(call: Call, role: Role) -> Shape:
    return {"Role": with_tags(with_boundary(role_shape(call, role), role), role)}
