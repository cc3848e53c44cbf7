"""Access entries."""

import re
from collections.abc import Iterator

from marram.api.eks.lookup import cluster_named, find_cluster, refuse_if_deleting, still_there
from marram.api.eks.permissions import on_cluster, tagging
from marram.api.eks.tags import merged_tags
from marram.api.operation import Access, Call, Replay, Shape, operation
from marram.cloud.eks.access import AccessEntry, new_entry, principal_path
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.records import Cluster, eks_arn
from marram.cloud.iam.entities import actor_by_arn
from marram.cloud.iam.records import Role, User
from marram.cloud.record import now
from marram.cloud.tags import tag_conditions
from marram.wire.errors import AwsError, shown

MAX_ENTRIES = 3000
MAX_GROUPS = 100
RESERVED_PREFIXES = ("system:", "eks:", "aws:", "amazon:", "iam:")

_NAME = re.compile(r"[^\x00-\x1f\x7f]{1,255}")
# Without a colon before it, a session could name itself into a reserved prefix.
_BARE_PLACEHOLDER = re.compile(r"[^:]*\{\{SessionName(Raw)?\}\}")


def on_entry(call: Call, request: Shape, **more: list[str]) -> Iterator[Access]:
    """`more` has further condition keys, without their `eks:`."""
    cluster = find_cluster(call, request["clusterName"])
    entry = _find(call, cluster, request["principalArn"]) if cluster else None
    context = {f"eks:{key}": values for key, values in more.items()}
    if entry:
        yield Access(entry.arn, context | tag_conditions(None, entry.tags))
    else:
        yield Access(_pattern(call, request), context)


def _to_create(call: Call, request: Shape) -> Iterator[Access]:
    context = {
        "eks:principalArn": [request["principalArn"]],
        "eks:accessEntryType": [request.get("type") or "STANDARD"],
        **{f"eks:{key}": values for key, values in _naming(request).items()},
    }
    for access in on_cluster(call, request):
        yield Access(access.resource, {**access.context, **context})
    yield from tagging(_pattern(call, request), request.get("tags"))


def _naming(request: Shape) -> dict[str, list[str]]:
    username = [request["username"]] if request.get("username") else []
    return {"username": username, "kubernetesGroups": request.get("kubernetesGroups", [])}


def _pattern(call: Call, request: Shape) -> str:
    path = f"{request['clusterName']}/{principal_path(request['principalArn'])}/*"
    return eks_arn(call.region, call.account, f"access-entry/{path}")


def _as_it_is_now(call: Call, request: Shape, arn: str) -> Shape:
    entry = call.tx.get(AccessEntry, arn.rpartition("/")[2])
    return _answer(still_there(entry, "access entry"))


_REPLAY = Replay(lambda result: result["accessEntry"]["accessEntryArn"], _as_it_is_now)


@operation(
    "eks",
    "CreateAccessEntry",
    access=_to_create,
    honours=["clusterName", "principalArn", "kubernetesGroups", "username", "type", "tags"],
    replay=_REPLAY,
)
def create_access_entry(call: Call, request: Shape) -> Shape:
    cluster, arn = cluster_with_entries(call, request), request["principalArn"]
    refuse_if_deleting(cluster)
    type = request.get("type") or "STANDARD"
    if type not in ("STANDARD", "EC2_LINUX"):
        raise invalid_parameter(
            f"The type {shown(type)} is not supported. Marram has STANDARD and EC2_LINUX entries."
        )
    if _find(call, cluster, arn):
        raise AwsError(
            "ResourceInUseException",
            f"The specified access entry resource is already in use on this cluster: {arn}.",
        )
    principal = _principal(call, arn)
    if type == "EC2_LINUX" and not (
        isinstance(principal, Role) and principal.account == cluster.account
    ):
        raise invalid_parameter(f"An EC2_LINUX entry needs a role of this account, unlike {arn}.")
    if len(call.tx.all(AccessEntry, cluster_id=cluster.id)) >= MAX_ENTRIES:
        message = f"The cluster {cluster.name} already has {MAX_ENTRIES} access entries."
        raise AwsError("ResourceLimitExceededException", message)
    entry = new_entry(
        cluster, arn, principal.id, "EC2_LINUX" if type == "EC2_LINUX" else "STANDARD"
    )
    tags = merged_tags({}, request.get("tags", {}))
    return _answer(call.tx.update(entry, tags=tags, **_names(entry, request)))


@operation("eks", "DescribeAccessEntry", access=on_entry, honours=["clusterName", "principalArn"])
def describe_access_entry(call: Call, request: Shape) -> Shape:
    return _answer(entry_named(call, request))


@operation(
    "eks", "ListAccessEntries", access=on_cluster, honours=["clusterName", "associatedPolicyArn"]
)
def list_access_entries(call: Call, request: Shape) -> Shape:
    entries = call.tx.all(AccessEntry, cluster_id=cluster_with_entries(call, request).id)
    if wanted := request.get("associatedPolicyArn"):
        entries = [each for each in entries if any(p.arn == wanted for p in each.policies)]
    return {"accessEntries": [entry.principal_arn for entry in entries]}


@operation(
    "eks",
    "UpdateAccessEntry",
    access=lambda call, request: on_entry(call, request, **_naming(request)),
    honours=["clusterName", "principalArn", "kubernetesGroups", "username"],
    replay=_REPLAY,
)
def update_access_entry(call: Call, request: Shape) -> Shape:
    entry = entry_named(call, request)
    return _answer(call.tx.update(entry, modified=now(), **_names(entry, request)))


@operation("eks", "DeleteAccessEntry", access=on_entry, honours=["clusterName", "principalArn"])
def delete_access_entry(call: Call, request: Shape) -> Shape:
    call.tx.delete(entry_named(call, request))
    return {}


def cluster_with_entries(call: Call, request: Shape) -> Cluster:
    cluster = cluster_named(call, request["clusterName"])
    if cluster.authentication_mode == "CONFIG_MAP":
        raise AwsError(
            "InvalidRequestException",
            "The cluster's authentication mode must be set to one of [API, API_AND_CONFIG_MAP] "
            f"to perform this operation, and that of {cluster.name} is CONFIG_MAP.",
        )
    return cluster


def entry_named(call: Call, request: Shape) -> AccessEntry:
    cluster, arn = cluster_with_entries(call, request), request["principalArn"]
    if entry := _find(call, cluster, arn):
        return entry
    message = f"The cluster {cluster.name} has no access entry for {shown(arn)}."
    raise AwsError("ResourceNotFoundException", message)


def _find(call: Call, cluster: Cluster, principal_arn: str) -> AccessEntry | None:
    return call.tx.find(AccessEntry, cluster_id=cluster.id, principal_arn=principal_arn)


def _principal(call: Call, arn: str) -> Role | User:
    principal = actor_by_arn(call.tx, arn)
    if principal is None:
        raise invalid_parameter(
            f"The specified principalArn is invalid: invalid principal. {shown(arn)} is not the "
            "ARN of a role or a user that exists. For a session, give its role's ARN."
        )
    if principal.path.startswith("/aws-service-role/"):
        raise invalid_parameter(f"{arn} is a service-linked role, which can have no access entry.")
    return principal


def _names(entry: AccessEntry, request: Shape) -> Shape:
    """The username and the groups that a request leaves an entry with."""
    username = request.get("username") or entry.username
    groups = tuple(dict.fromkeys(request.get("kubernetesGroups", entry.groups)))
    if entry.type != "STANDARD":
        if username != entry.username or groups not in ((), entry.groups):
            raise invalid_parameter(f"An {entry.type} entry takes no username or kubernetesGroups.")
        return {}
    if len(groups) > MAX_GROUPS:
        raise invalid_parameter(f"An entry has at most {MAX_GROUPS} groups, not {len(groups)}.")
    _check_name("username", username)
    for group in groups:
        _check_name("kubernetes group name", group)
    return {"username": username, "groups": groups}


def _check_name(what: str, name: str) -> None:
    if not _NAME.fullmatch(name):
        cause = "must be 1 to 255 characters, none of them a control character"
    elif name.startswith(RESERVED_PREFIXES):
        cause = f"cannot start with any of {', '.join(RESERVED_PREFIXES)}"
    elif _BARE_PLACEHOLDER.match(name):
        cause = "must have a colon somewhere before the session's name"
    elif "{{EC2PrivateDNSName}}" in name:
        cause = "names an instance, which only an EC2_LINUX entry does"
    else:
        return
    raise invalid_parameter(f"The {what} {shown(name)} is invalid, it {cause}.")


def _answer(entry: AccessEntry) -> Shape:
    shape = {
        "clusterName": entry.cluster_name,
        "principalArn": entry.principal_arn,
        "kubernetesGroups": entry.groups,
        "accessEntryArn": entry.arn,
        "createdAt": entry.created,
        "modifiedAt": entry.modified or entry.created,
        "tags": entry.tags,
        "username": entry.username,
        "type": entry.type,
    }
    return {"accessEntry": shape}
