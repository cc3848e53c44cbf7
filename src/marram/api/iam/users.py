"""Users."""

from marram.api.iam.deletion import delete_unless, policies_held_by
from marram.api.iam.shapes import with_tags
from marram.api.iam.subjects import USER, Request
from marram.api.operation import Call, Shape, operation
from marram.cloud.iam.records import AccessKey


@operation("iam", "CreateUser", access=USER.creation_access, honours=["UserName", "Path", "Tags"])
def create_user(call: Call, request: Request) -> Shape:
    user = USER.create(call, request)
    return {"User": with_tags(USER.summary(user), user)}


@operation("iam", "GetUser", access=USER.access, honours=["UserName"])
def get_user(call: Call, request: Request) -> Shape:
    user = USER.get(call, request)
    return {"User": with_tags(USER.summary(user), user)}


@operation(
    "iam", "ListUsers", access=USER.listing_access, honours=["PathPrefix"], page_key="UserName"
)
def list_users(call: Call, request: Request) -> Shape:
    return {"Users": [USER.summary(user) for user in USER.listed(call, request)]}


@operation("iam", "DeleteUser", access=USER.access, honours=["UserName"])
def delete_user(call: Call, request: Request) -> Shape:
    user = USER.get(call, request)
    keys = [key.id for key in call.tx.all(AccessKey, user_id=user.id)]
    return delete_unless(call, user, {"delete its access keys": keys, **policies_held_by(user)})
