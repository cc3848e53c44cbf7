"""Outside OIDC identity providers, whose tokens the API server checks itself."""

import json
import re
import uuid
from collections.abc import Iterator

from marram.api.eks.lookup import check_name, cluster_named
from marram.api.eks.permissions import on_cluster, tagging
from marram.api.eks.tags import merged_tags
from marram.api.eks.updates import SAME_UPDATE, update_shape
from marram.api.operation import Access, Call, Shape, operation
from marram.cloud.eks.clusters import begin_cluster_update, check_restartable, check_updatable
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.records import Cluster, IdentityProvider, eks_arn
from marram.cloud.eks.updates import updates_in_progress
from marram.wire.errors import AwsError, shown

# What the API server's flags and its own checks can take, or it would not start again.
_ISSUER = re.compile(r"https://[A-Za-z0-9.-]{1,253}(:\d{1,5})?(/[\w.~/-]{0,255})?", re.ASCII)
_WORD = re.compile(r"[!-~]{1,253}")
_CLAIM_NAME = re.compile(r"[!-<>-~]{1,63}")
_OPTIONAL = {
    "usernameClaim": "username_claim",
    "usernamePrefix": "username_prefix",
    "groupsClaim": "groups_claim",
    "groupsPrefix": "groups_prefix",
}


def _to_associate(call: Call, request: Shape) -> Iterator[Access]:
    yield from on_cluster(call, request)
    path = f"{request['clusterName']}/oidc/{request['oidc']['identityProviderConfigName']}/*"
    arn = eks_arn(call.region, call.account, f"identityproviderconfig/{path}")
    yield from tagging(arn, request.get("tags"))


@operation(
    "eks",
    "AssociateIdentityProviderConfig",
    access=_to_associate,
    honours=["clusterName", "oidc", "tags"],
    replay=SAME_UPDATE,
)
def associate_identity_provider_config(call: Call, request: Shape) -> Shape:
    cluster, oidc = cluster_named(call, request["clusterName"]), request["oidc"]
    _check(cluster, oidc)
    if present := call.tx.find(IdentityProvider, cluster_id=cluster.id):
        message = f"{cluster.name} already has the provider {present.name}, and may have only one."
        raise AwsError("ResourceInUseException", message)
    check_updatable(call.tx, cluster)
    provider = IdentityProvider(
        id=str(uuid.uuid4()),
        account=call.account,
        region=call.region,
        owner=cluster.key,
        tags=merged_tags({}, request.get("tags", {})),
        cluster_id=cluster.id,
        cluster_name=cluster.name,
        name=oidc["identityProviderConfigName"],
        issuer_url=oidc["issuerUrl"],
        client_id=oidc["clientId"],
        required_claims=oidc.get("requiredClaims", {}),
    )
    call.tx.update(provider, **{field: oidc.get(name) or None for name, field in _OPTIONAL.items()})
    return _update(call, cluster, "Associate", provider) | {"tags": provider.tags}


@operation(
    "eks",
    "DisassociateIdentityProviderConfig",
    access=on_cluster,
    honours=["clusterName", "identityProviderConfig"],
    replay=SAME_UPDATE,
)
def disassociate_identity_provider_config(call: Call, request: Shape) -> Shape:
    cluster, provider = _named(call, request)
    check_updatable(call.tx, cluster)
    return _update(call, cluster, "Disassociate", call.tx.update(provider, leaving=True))


@operation(
    "eks",
    "DescribeIdentityProviderConfig",
    access=on_cluster,
    honours=["clusterName", "identityProviderConfig"],
)
def describe_identity_provider_config(call: Call, request: Shape) -> Shape:
    cluster, provider = _named(call, request)
    under_way = {update.type for update in updates_in_progress(call.tx, cluster)}
    present = "CREATING" if "AssociateIdentityProviderConfig" in under_way else "ACTIVE"
    oidc = {
        "identityProviderConfigName": provider.name,
        "identityProviderConfigArn": provider.arn,
        "clusterName": cluster.name,
        "issuerUrl": provider.issuer_url,
        "clientId": provider.client_id,
        **{name: getattr(provider, field) for name, field in _OPTIONAL.items()},
        "requiredClaims": provider.required_claims,
        "tags": provider.tags,
        "status": "DELETING" if provider.leaving else present,
    }
    return {"identityProviderConfig": {"oidc": oidc}}


@operation(
    "eks",
    "ListIdentityProviderConfigs",
    access=on_cluster,
    honours=["clusterName"],
    page_key="name",
)
def list_identity_provider_configs(call: Call, request: Shape) -> Shape:
    cluster = cluster_named(call, request["clusterName"])
    providers = call.tx.all(IdentityProvider, cluster_id=cluster.id)
    return {"identityProviderConfigs": [{"type": "oidc", "name": p.name} for p in providers]}


def _named(call: Call, request: Shape) -> tuple[Cluster, IdentityProvider]:
    cluster, config = cluster_named(call, request["clusterName"]), request["identityProviderConfig"]
    provider = call.tx.find(IdentityProvider, cluster_id=cluster.id, name=config["name"])
    if provider is None or config["type"] != "oidc":
        message = f"{cluster.name} has no {shown(config['type'])} provider {shown(config['name'])}."
        raise AwsError("ResourceNotFoundException", message)
    return cluster, provider


def _update(call: Call, cluster: Cluster, verb: str, provider: IdentityProvider) -> Shape:
    check_restartable(call.tx, cluster)
    params = {"IdentityProviderConfig": json.dumps([{"type": "oidc", "name": provider.name}])}
    update = begin_cluster_update(call.tx, cluster, f"{verb}IdentityProviderConfig", params)
    return {"update": update_shape(call.tx, update)}


def _check(cluster: Cluster, oidc: Shape) -> None:
    check_name("identity provider", oidc["identityProviderConfigName"], 100)
    if not _ISSUER.fullmatch(oidc["issuerUrl"]) or oidc["issuerUrl"] == cluster.issuer:
        raise invalid_parameter(
            f"The issuerUrl {shown(oidc['issuerUrl'])} must be an https URL with no query, and "
            "not the cluster's own issuer."
        )
    claims = oidc.get("requiredClaims", {})
    words = [oidc["clientId"], *filter(None, map(oidc.get, _OPTIONAL)), *claims.values()]
    for pattern, texts in ((_WORD, words), (_CLAIM_NAME, claims)):
        for text in texts:
            if not pattern.fullmatch(text):
                raise invalid_parameter(
                    f"{shown(text)} must be visible ASCII with no spaces, and as the name of a "
                    "required claim have no '='."
                )
    for name in ("usernamePrefix", "groupsPrefix"):
        if "system:" in oidc.get(name, ""):
            raise invalid_parameter(f"{name} may not contain 'system:'.")
