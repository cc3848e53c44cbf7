"""Reads a cluster as a visitor: with the token that `aws eks get-token` would make of their key.

As in AWS's console, IAM must also allow `eks:AccessKubernetesApi`, and the endpoint may be private.
"""

from marram.api.eks.lookup import cluster_named
from marram.api.eks.permissions import on_cluster
from marram.api.operation import Call
from marram.cloud.eks.endpoints import endpoint_member
from marram.cloud.eks.records import ClusterKeys, ClusterStatus
from marram.cloud.eks.stopping import ClusterStop
from marram.cloud.iam.authorization import authorize
from marram.cloud.iam.callers import Caller
from marram.kube.client import KubeClient
from marram.kube.contexts import BearerToken
from marram.kube.objects import KubeError, Object
from marram.pki.tls import client_context
from marram.web.admin.actions import AdminContext
from marram.web.conditions import global_context
from marram.web.console.calling import Api
from marram.web.console.refusals import Refusal
from marram.web.observing.calls import ApiCall
from marram.web.observing.observer import observed
from marram.wire.eks_token import make_token
from marram.wire.errors import AwsError

ACTION = "AccessKubernetesApi"


async def read_cluster(
    context: AdminContext, api: Api, caller: Caller, name: str, path: str
) -> Object:
    address, authority = _api_server(context, api, caller, name)
    token = make_token(api.credentials, name, api.region)
    client = KubeClient(f"https://{address}", client_context(authority), BearerToken(lambda: token))
    try:
        return await client.get(path)
    except KubeError as error:
        if error.status == 401:
            message = f"{caller.arn} has no access entry in the cluster {name}."
            raise Refusal("Unauthorized", message, 403) from None
        raise Refusal("", str(error), error.status or 503) from None
    finally:
        await client.close()


def _api_server(context: AdminContext, api: Api, caller: Caller, name: str) -> tuple[str, str]:
    """Its address, and the certificate of its authority."""
    tx, conditions = context.database.read(), global_context(api.origin, api.region)
    call = Call(tx, caller, api.region, context.cache, context.blobs, conditions)
    seen = ApiCall(api.origin, "eks", ACTION, region=api.region, caller=caller)
    with observed(context.observer, seen):
        try:
            for access in on_cluster(call, {"name": name}):
                seen.resources.append(access.resource)
                authorize(
                    tx, caller, f"eks:{ACTION}", access.resource, {**conditions, **access.context}
                )
            cluster = cluster_named(call, name)
        except AwsError as error:
            seen.fail(error)
            raise Refusal(error.code, error.message, error.status or 404) from None
    member = endpoint_member(tx, cluster, context.blobs.host_id)
    status = tx.get(ClusterStatus, cluster.id)
    if not (member and status and status.serving):
        cause = (
            "it is stopped" if tx.get(ClusterStop, cluster.id) else "its API server is not ready"
        )
        raise Refusal("", f"The cluster {name} cannot be read, since {cause}.", 503)
    return member.management_address, tx.require(ClusterKeys, cluster.id).ca_certificate
