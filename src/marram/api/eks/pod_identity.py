"""Pod Identity associations."""

import re
from collections.abc import Iterator

from marram.api.eks.lookup import (
    cluster_named,
    find_cluster,
    refuse_if_deleting,
    role_named,
    still_there,
)
from marram.api.eks.permissions import on_cluster, tagging
from marram.api.eks.tags import merged_tags
from marram.api.operation import Access, Call, Replay, Shape, operation
from marram.api.pass_role import passing_role
from marram.cloud.eks.errors import as_invalid_parameter, invalid_parameter
from marram.cloud.eks.pod_identity import (
    PODS_SERVICE,
    PodIdentityAssociation,
    associate,
    check_trust,
)
from marram.cloud.eks.records import Cluster, eks_arn
from marram.cloud.iam.policy.documents import check_size, parse_policy
from marram.cloud.iam.records import Role
from marram.cloud.record import now
from marram.cloud.tags import tag_conditions
from marram.wire.errors import AwsError, shown

MAX_POLICY_SIZE = 2048
NAMES = ["clusterName", "associationId"]
SETTINGS = ["roleArn", "targetRoleArn", "disableSessionTags", "policy"]

_ROLE_ARN = re.compile(r"arn:aws:iam::\d{12}:role/[!-~]{1,576}", re.ASCII)


def passing_to_pods(role_arn: str) -> Access:
    return passing_role(role_arn, PODS_SERVICE)


def role_for_pods(call: Call, arn: str) -> Role:
    return role_named(call, arn)


def _to_create(call: Call, request: Shape) -> Iterator[Access]:
    yield from on_cluster(call, request)
    yield passing_to_pods(request["roleArn"])
    yield from tagging(_arn(call, request["clusterName"], "*"), request.get("tags"))


def _on_association(call: Call, request: Shape) -> Iterator[Access]:
    found = _find(call, request)
    arn = _arn(call, request["clusterName"], request["associationId"])
    yield Access(arn, tag_conditions(None, found.tags if found else None))
    if request.get("roleArn"):
        yield passing_to_pods(request["roleArn"])


def _replayed(call: Call, request: Shape, id: str) -> Shape:
    return _answer(call, still_there(call.tx.get(PodIdentityAssociation, id), "association"))


_REPLAY = Replay(lambda result: result["association"]["associationId"], _replayed)


@operation(
    "eks",
    "CreatePodIdentityAssociation",
    access=_to_create,
    honours=["clusterName", "namespace", "serviceAccount", "tags", *SETTINGS],
    replay=_REPLAY,
)
def create_pod_identity_association(call: Call, request: Shape) -> Shape:
    cluster = cluster_named(call, request["clusterName"])
    refuse_if_deleting(cluster)
    association = associate(
        call.tx,
        cluster,
        request["namespace"],
        request["serviceAccount"],
        role_for_pods(call, request["roleArn"]),
        tags=merged_tags({}, request.get("tags", {})),
        disable_session_tags=request.get("disableSessionTags", False),
    )
    return _answer(call, _with_settings(call, association, request))


@operation("eks", "DescribePodIdentityAssociation", access=_on_association, honours=NAMES)
def describe_pod_identity_association(call: Call, request: Shape) -> Shape:
    return _answer(call, _named(call, request))


@operation(
    "eks",
    "ListPodIdentityAssociations",
    access=on_cluster,
    honours=["clusterName", "namespace", "serviceAccount"],
    page_key="associationId",
)
def list_pod_identity_associations(call: Call, request: Shape) -> Shape:
    cluster = cluster_named(call, request["clusterName"])
    given = {
        "namespace": request.get("namespace"),
        "service_account": request.get("serviceAccount"),
    }
    filters = {field: value for field, value in given.items() if value}
    found = call.tx.all(PodIdentityAssociation, cluster_id=cluster.id, **filters)
    return {"associations": [_summary(call, each) for each in found]}


@operation(
    "eks",
    "UpdatePodIdentityAssociation",
    access=_on_association,
    honours=[*NAMES, *SETTINGS],
    replay=_REPLAY,
)
def update_pod_identity_association(call: Call, request: Shape) -> Shape:
    association = _unowned(call, request)
    if not request.keys() & SETTINGS:
        raise invalid_parameter(f"There is nothing to update: give one of {', '.join(SETTINGS)}.")
    role = role_for_pods(call, request.get("roleArn", association.role_arn))
    untagged = request.get("disableSessionTags", association.disable_session_tags)
    check_trust(role, tagged=not untagged)
    association = call.tx.update(
        association, role_arn=role.arn, disable_session_tags=untagged, modified=now()
    )
    return _answer(call, _with_settings(call, association, request))


@operation("eks", "DeletePodIdentityAssociation", access=_on_association, honours=NAMES)
def delete_pod_identity_association(call: Call, request: Shape) -> Shape:
    association = _unowned(call, request)
    call.tx.delete(association)
    return _answer(call, association)


def _with_settings(
    call: Call, association: PodIdentityAssociation, request: Shape
) -> PodIdentityAssociation:
    """An empty value clears a setting. The target may be another account's, so it is not sought."""
    target = request.get("targetRoleArn", association.target_role_arn) or None
    policy = request.get("policy", association.policy) or None
    if target and not _ROLE_ARN.fullmatch(target):
        raise invalid_parameter(f"The targetRoleArn {shown(target)} is not the ARN of a role.")
    if policy:
        if not association.disable_session_tags:
            raise invalid_parameter("With a policy, disableSessionTags must be true.")
        with as_invalid_parameter():
            check_size(policy, MAX_POLICY_SIZE, "The policy")
            parse_policy(policy)
    return call.tx.update(association, target_role_arn=target, policy=policy)


def _arn(call: Call, cluster_name: str, id: str) -> str:
    return eks_arn(call.region, call.account, f"podidentityassociation/{cluster_name}/{id}")


def _find(call: Call, request: Shape) -> PodIdentityAssociation | None:
    cluster = find_cluster(call, request["clusterName"])
    found = call.tx.get(PodIdentityAssociation, request["associationId"])
    return found if found and cluster and found.cluster_id == cluster.id else None


def _named(call: Call, request: Shape) -> PodIdentityAssociation:
    cluster = cluster_named(call, request["clusterName"])
    if association := _find(call, request):
        return association
    message = f"The cluster {cluster.name} has no association {shown(request['associationId'])}."
    raise AwsError("ResourceNotFoundException", message)


def _unowned(call: Call, request: Shape) -> PodIdentityAssociation:
    association = _named(call, request)
    if owner := _owner_arn(call, association):
        message = f"The association {association.id} belongs to {owner}. Change it by UpdateAddon."
        raise AwsError("InvalidRequestException", message)
    return association


def _owner_arn(call: Call, association: PodIdentityAssociation) -> str | None:
    owner = call.tx.by_key(association.owner or "")
    return None if isinstance(owner, Cluster) else getattr(owner, "arn", None)


def _summary(call: Call, association: PodIdentityAssociation) -> Shape:
    return {
        "clusterName": association.cluster_name,
        "namespace": association.namespace,
        "serviceAccount": association.service_account,
        "associationArn": association.arn,
        "associationId": association.id,
        "ownerArn": _owner_arn(call, association),
    }


def _answer(call: Call, association: PodIdentityAssociation) -> Shape:
    details = {
        "roleArn": association.role_arn,
        "targetRoleArn": association.target_role_arn,
        "externalId": association.external_id,
        "disableSessionTags": association.disable_session_tags,
        "policy": association.policy,
        "tags": association.tags,
        "createdAt": association.created,
        "modifiedAt": association.modified,
    }
    return {"association": _summary(call, association) | details}
