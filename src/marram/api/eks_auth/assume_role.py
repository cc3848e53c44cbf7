"""A node trades one of its cluster's pod tokens for the credentials of the associated role."""

import uuid
from dataclasses import dataclass
from datetime import timedelta

from marram.api.eks.lookup import cluster_named
from marram.api.eks.permissions import on_cluster
from marram.api.operation import Call, Shape, operation
from marram.cloud.eks.nodes import Node
from marram.cloud.eks.pod_identity import (
    PODS_SERVICE,
    PodIdentityAssociation,
    association_for,
    trusted_actions,
)
from marram.cloud.eks.records import Cluster
from marram.cloud.iam.authorization import authorize_assuming, untrusted
from marram.cloud.iam.callers import Caller, SessionPolicies
from marram.cloud.iam.records import Role
from marram.cloud.iam.roles import role_by_arn
from marram.cloud.iam.service_tokens import INVALID_TOKEN, verify_cluster_token
from marram.cloud.iam.sessions import issue_session
from marram.cloud.iam.tagging import resource_conditions
from marram.cloud.iam.trust import allows_service
from marram.cloud.record import now
from marram.cloud.tags import tag_conditions
from marram.wire.errors import AwsError

SESSION = timedelta(hours=6)
CHAINED_SESSION = timedelta(hours=1)


@dataclass(frozen=True)
class Pod:
    namespace: str
    service_account: str
    name: str
    uid: str


@operation(
    "eks-auth", "AssumeRoleForPodIdentity", access=on_cluster, honours=["clusterName", "token"]
)
def assume_role_for_pod_identity(call: Call, request: Shape) -> Shape:
    cluster = cluster_named(call, request["clusterName"])
    _check_is_node(call, cluster)
    pod = _pod_of(call, cluster, request["token"])
    association = association_for(call.tx, cluster.id, pod.namespace, pod.service_account)
    if association is None:
        message = f"{cluster.name} has no association for {pod.namespace}/{pod.service_account}."
        raise AwsError("ResourceNotFoundException", message)
    name = f"eks-{cluster.name[:10]}-{pod.name[:10]}-{uuid.uuid4()}"
    tags = {} if association.disable_session_tags else _session_tags(cluster, pod)
    role, duration = _trusting_role(call, cluster, association, name, tags), SESSION
    if target_arn := association.target_role_arn:
        role = _target_role(call, _session_of(role, name, tags), target_arn, association)
        duration = CHAINED_SESSION
    policies = SessionPolicies(association.policy) if association.policy else None
    session = issue_session(
        call.tx, role, name, duration, tags=tags, transitive_keys=tags, policies=policies
    )
    return {
        "subject": {"namespace": pod.namespace, "serviceAccount": pod.service_account},
        "audience": PODS_SERVICE,
        "podIdentityAssociation": {
            "associationArn": association.arn,
            "associationId": association.id,
        },
        "assumedRoleUser": {"arn": role.session_arn(name), "assumeRoleId": role.session_id(name)},
        "credentials": {
            "accessKeyId": session.access_key_id,
            "secretAccessKey": session.secret_access_key,
            "sessionToken": session.session_token,
            "expiration": session.expires,
        },
    }


def _check_is_node(call: Call, cluster: Cluster) -> None:
    instance_id = call.caller.source_instance_id
    if not (instance_id and call.tx.find(Node, cluster_id=cluster.id, instance_id=instance_id)):
        raise _denied(f"{call.caller.arn} is not a node of the cluster {cluster.name}.")


def _pod_of(call: Call, cluster: Cluster, token: str) -> Pod:
    try:
        claims = verify_cluster_token(call.tx, cluster, token, PODS_SERVICE)
    except AwsError as refusal:
        code = "InvalidTokenException" if refusal.code == INVALID_TOKEN else refusal.code
        raise AwsError(code, refusal.message) from None
    match claims.get("kubernetes.io"):
        case {
            "namespace": namespace,
            "serviceaccount": {"name": account},
            "pod": {"name": name, "uid": uid},
        }:
            return Pod(namespace, account, name, uid)
    raise AwsError("InvalidTokenException", f"The token of {claims['sub']} is not bound to a pod.")


def _session_tags(cluster: Cluster, pod: Pod) -> dict[str, str]:
    return {
        "eks-cluster-arn": cluster.arn,
        "eks-cluster-name": cluster.name,
        "kubernetes-namespace": pod.namespace,
        "kubernetes-service-account": pod.service_account,
        "kubernetes-pod-name": pod.name,
        "kubernetes-pod-uid": pod.uid,
    }


def _trusting_role(
    call: Call,
    cluster: Cluster,
    association: PodIdentityAssociation,
    session_name: str,
    tags: dict[str, str],
) -> Role:
    role = role_by_arn(call.tx, association.role_arn)
    if role is None:
        raise _denied(f"The role {association.role_arn} of {association.id} has been deleted.")
    context = {
        **call.context,
        **resource_conditions(role),
        **tag_conditions(tags, None),
        "aws:SourceArn": [cluster.arn],
        "sts:RoleSessionName": [session_name],
    }
    for action in trusted_actions(bool(tags)):
        if not allows_service(role, PODS_SERVICE, action, context):
            raise _denied(
                f"The trust policy of {role.arn} does not allow {action} to {PODS_SERVICE} "
                f"for this pod of {association.namespace}/{association.service_account}."
            )
    return role


def _target_role(call: Call, first: Caller, arn: str, association: PodIdentityAssociation) -> Role:
    target = role_by_arn(call.tx, arn)
    if target is None:
        raise untrusted(first, arn)
    context = {
        **call.context,
        **resource_conditions(target),
        **tag_conditions(first.session_tags, None),
        "sts:ExternalId": [association.external_id],
        "sts:RoleSessionName": [first.session_name or ""],
    }
    for action in trusted_actions(bool(first.session_tags)):
        authorize_assuming(call.tx, first, target, context, action)
    return target


def _session_of(role: Role, name: str, tags: dict[str, str]) -> Caller:
    """The first session of a chain, which is never given keys."""
    return Caller(
        account=role.account,
        arn=role.session_arn(name),
        user_id=role.session_id(name),
        principal_arn=role.arn,
        principal_id=role.id,
        access_key_id="",
        session_name=name,
        session_issued=now(),
        session_tags=tags,
    )


def _denied(message: str) -> AwsError:
    return AwsError("AccessDeniedException", message)
