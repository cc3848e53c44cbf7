"""Instance profiles. One that EKS made for a node group changes only with that group."""

from dataclasses import replace

from marram.api.iam.deletion import delete_unless
from marram.api.iam.roles import role_shape
from marram.api.iam.shapes import with_tags
from marram.api.iam.subjects import INSTANCE_PROFILE, ROLE, Request
from marram.api.operation import Access, Call, Shape, operation
from marram.cloud.iam.records import InstanceProfile, Role
from marram.wire.errors import AwsError

NAME = "InstanceProfileName"


@operation(
    "iam",
    "CreateInstanceProfile",
    access=INSTANCE_PROFILE.creation_access,
    honours=[NAME, "Path", "Tags"],
)
def create_instance_profile(call: Call, request: Request) -> Shape:
    profile = INSTANCE_PROFILE.create(call, request)
    return {"InstanceProfile": with_tags(_shape(call, profile), profile)}


@operation("iam", "GetInstanceProfile", access=INSTANCE_PROFILE.access, honours=[NAME])
def get_instance_profile(call: Call, request: Request) -> Shape:
    profile = INSTANCE_PROFILE.get(call, request)
    return {"InstanceProfile": with_tags(_shape(call, profile), profile)}


@operation(
    "iam",
    "ListInstanceProfiles",
    access=INSTANCE_PROFILE.listing_access,
    honours=["PathPrefix"],
    page_key=NAME,
)
def list_instance_profiles(call: Call, request: Request) -> Shape:
    return {"InstanceProfiles": [_shape(call, p) for p in INSTANCE_PROFILE.listed(call, request)]}


@operation(
    "iam", "ListInstanceProfilesForRole", access=ROLE.access, honours=["RoleName"], page_key=NAME
)
def list_instance_profiles_for_role(call: Call, request: Request) -> Shape:
    profiles = call.tx.all(InstanceProfile, role_id=ROLE.get(call, request).id)
    return {"InstanceProfiles": [_shape(call, profile) for profile in profiles]}


def _adding_access(call: Call, request: Request) -> list[Access]:
    (role,) = ROLE.access(call, request)
    context = {**role.context, "iam:PassedToService": ["ec2.amazonaws.com"]}
    passing = replace(role, action="iam:PassRole", context=context)
    return [*INSTANCE_PROFILE.access(call, request), passing]


@operation("iam", "AddRoleToInstanceProfile", access=_adding_access, honours=[NAME, "RoleName"])
def add_role_to_instance_profile(call: Call, request: Request) -> Shape:
    profile, role = _unowned(call, request, "UnmodifiableEntity"), ROLE.get_to_change(call, request)
    if held := _roles(call, profile):
        raise AwsError(
            "LimitExceeded",
            f"The instance profile {profile.name} already has the role {held[0].name}, "
            "and can have only one.",
        )
    call.tx.update(profile, role_id=role.id)
    return {}


@operation(
    "iam",
    "RemoveRoleFromInstanceProfile",
    access=INSTANCE_PROFILE.access,
    honours=[NAME, "RoleName"],
)
def remove_role_from_instance_profile(call: Call, request: Request) -> Shape:
    profile, role = _unowned(call, request, "UnmodifiableEntity"), ROLE.get(call, request)
    if profile.role_id != role.id:
        raise AwsError(
            "NoSuchEntity", f"The role {role.name} is not in the instance profile {profile.name}."
        )
    call.tx.update(profile, role_id=None)
    return {}


@operation("iam", "DeleteInstanceProfile", access=INSTANCE_PROFILE.access, honours=[NAME])
def delete_instance_profile(call: Call, request: Request) -> Shape:
    profile = _unowned(call, request, "DeleteConflict")
    return delete_unless(
        call, profile, {"remove its role": [r.name for r in _roles(call, profile)]}
    )


def _unowned(call: Call, request: Request, code: str) -> InstanceProfile:
    profile = INSTANCE_PROFILE.get(call, request)
    if profile.owner:
        raise AwsError(
            code,
            f"The instance profile {profile.name} belongs to an EKS node group. "
            "Delete the node group, and the profile goes with it.",
        )
    return profile


def _roles(call: Call, profile: InstanceProfile) -> list[Role]:
    return [call.tx.require(Role, profile.role_id)] if profile.role_id else []


def _shape(call: Call, profile: InstanceProfile) -> Shape:
    roles = [role_shape(call, role) for role in _roles(call, profile)]
    return INSTANCE_PROFILE.summary(profile) | {"Roles": roles}
