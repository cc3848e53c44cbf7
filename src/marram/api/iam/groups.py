"""Groups, and the users in them."""

from marram.api.iam.deletion import delete_unless, policies_held_by
from marram.api.iam.subjects import GROUP, USER, Request
from marram.api.operation import Call, Shape, operation
from marram.cloud.iam.records import Group, User
from marram.wire.errors import AwsError

MAX_GROUPS_PER_USER = 10


@operation("iam", "CreateGroup", access=GROUP.creation_access, honours=["GroupName", "Path"])
def create_group(call: Call, request: Request) -> Shape:
    return {"Group": GROUP.summary(GROUP.create(call, request))}


@operation("iam", "GetGroup", access=GROUP.access, honours=["GroupName"], page_key="UserName")
def get_group(call: Call, request: Request) -> Shape:
    group = GROUP.get(call, request)
    users = [USER.summary(user) for user in call.tx.all(User, group_ids=group.id)]
    return {"Group": GROUP.summary(group), "Users": users}


@operation(
    "iam", "ListGroups", access=GROUP.listing_access, honours=["PathPrefix"], page_key="GroupName"
)
def list_groups(call: Call, request: Request) -> Shape:
    return {"Groups": [GROUP.summary(group) for group in GROUP.listed(call, request)]}


@operation(
    "iam",
    "UpdateGroup",
    access=GROUP.renaming_access,
    honours=["GroupName", "NewGroupName", "NewPath"],
)
def update_group(call: Call, request: Request) -> Shape:
    GROUP.rename(call, request)
    return {}


@operation("iam", "DeleteGroup", access=GROUP.access, honours=["GroupName"])
def delete_group(call: Call, request: Request) -> Shape:
    group = GROUP.get(call, request)
    users = [user.name for user in call.tx.all(User, group_ids=group.id)]
    return delete_unless(call, group, {"remove its users": users, **policies_held_by(group)})


@operation("iam", "AddUserToGroup", access=GROUP.access, honours=["GroupName", "UserName"])
def add_user_to_group(call: Call, request: Request) -> Shape:
    group, user = GROUP.get(call, request), USER.get(call, request)
    ids = tuple(dict.fromkeys([*user.group_ids, group.id]))
    if len(ids) > MAX_GROUPS_PER_USER:
        message = f"The user {user.name} is in {MAX_GROUPS_PER_USER} groups, which is the limit."
        raise AwsError("LimitExceeded", message)
    call.tx.update(user, group_ids=ids)
    return {}


@operation("iam", "RemoveUserFromGroup", access=GROUP.access, honours=["GroupName", "UserName"])
def remove_user_from_group(call: Call, request: Request) -> Shape:
    group, user = GROUP.get(call, request), USER.get(call, request)
    call.tx.update(user, group_ids=tuple(id for id in user.group_ids if id != group.id))
    return {}


@operation(
    "iam", "ListGroupsForUser", access=USER.access, honours=["UserName"], page_key="GroupName"
)
def list_groups_for_user(call: Call, request: Request) -> Shape:
    ids = USER.get(call, request).group_ids
    return {"Groups": [GROUP.summary(call.tx.require(Group, id)) for id in ids]}
