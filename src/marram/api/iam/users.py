"""Users."""

from marram.api.iam.boundaries import requested_boundary, with_boundary
from marram.api.iam.deletion import delete_unless, policies_held_by
from marram.api.iam.shapes import with_tags
from marram.api.iam.subjects import USER, Request
from marram.api.operation import Call, Shape, operation
from marram.cloud.iam.records import AccessKey, Group, User


@operation(
    "iam",
    "CreateUser",
    access=USER.creation_access,
    honours=["UserName", "Path", "PermissionsBoundary", "Tags"],
)
def create_user(call: Call, request: Request) -> Shape:
    return _answer(USER.create(call, request, boundary_arn=requested_boundary(call, request)))


@operation("iam", "GetUser", access=USER.access, honours=["UserName"])
def get_user(call: Call, request: Request) -> Shape:
    return _answer(USER.get(call, request))


@operation(
    "iam", "ListUsers", access=USER.listing_access, honours=["PathPrefix"], page_key="UserName"
)
def list_users(call: Call, request: Request) -> Shape:
    return {"Users": [USER.summary(user) for user in USER.listed(call, request)]}


@operation(
    "iam", "UpdateUser", access=USER.renaming_access, honours=["UserName", "NewUserName", "NewPath"]
)
def update_user(call: Call, request: Request) -> Shape:
    USER.rename(call, request)
    return {}


@operation("iam", "DeleteUser", access=USER.access, honours=["UserName"])
def delete_user(call: Call, request: Request) -> Shape:
    user = USER.get(call, request)
    keys = [key.id for key in call.tx.all(AccessKey, user_id=user.id)]
    groups = [call.tx.require(Group, id).name for id in user.group_ids]
    obstacles = {"delete its access keys": keys, "remove it from its groups": groups}
    return delete_unless(call, user, obstacles | policies_held_by(user))


def _answer(user: User) -> Shape:
    return {"User": with_tags(with_boundary(USER.summary(user), user), user)}
