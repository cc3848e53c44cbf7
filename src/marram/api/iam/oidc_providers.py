"""OIDC providers: the issuers whose tokens an account's roles can trust."""

import re
from collections.abc import Iterable

from marram.api.iam.shapes import with_tags
from marram.api.iam.subjects import OIDC_PROVIDER, Request
from marram.api.operation import Access, Call, Shape, operation
from marram.cloud.iam.records import OidcProvider
from marram.wire.errors import AwsError, shown

ARN = OIDC_PROVIDER.member
MAX_CLIENT_IDS = 100
MAX_THUMBPRINTS = 5
URL = re.compile(r"https://[A-Za-z0-9.-]+(:[0-9]+)?(/[\w.~%!$&'()+,;=:@/-]*)?", re.ASCII)


@operation(
    "iam",
    "CreateOpenIDConnectProvider",
    access=OIDC_PROVIDER.creation_access,
    honours=["Url", "ClientIDList", "Tags"],
    recorded=["ThumbprintList"],
)
def create_provider(call: Call, request: Request) -> Shape:
    if not URL.fullmatch(request["Url"]):
        raise AwsError(
            "InvalidInput",
            f"The provider's URL {shown(request['Url'])} must be https://, a host and at most "
            "a path.",
        )
    provider = OIDC_PROVIDER.create(
        call,
        request,
        client_ids=_client_ids(request.get("ClientIDList", ())),
        thumbprints=_thumbprints(request),
    )
    return with_tags({ARN: provider.arn}, provider)


@operation("iam", "GetOpenIDConnectProvider", access=OIDC_PROVIDER.access, honours=[ARN])
def get_provider(call: Call, request: Request) -> Shape:
    provider = OIDC_PROVIDER.get(call, request)
    shape = {
        "Url": provider.name,
        "ClientIDList": provider.client_ids,
        "ThumbprintList": provider.thumbprints,
        "CreateDate": provider.created,
    }
    return with_tags(shape, provider)


@operation(
    "iam",
    "ListOpenIDConnectProviders",
    access=lambda call, _: [Access(OidcProvider.arn_of(call.account, "*"))],
)
def list_providers(call: Call, request: Request) -> Shape:
    providers = OIDC_PROVIDER.listed(call, request)
    return {"OpenIDConnectProviderList": [{"Arn": provider.arn} for provider in providers]}


@operation("iam", "DeleteOpenIDConnectProvider", access=OIDC_PROVIDER.access, honours=[ARN])
def delete_provider(call: Call, request: Request) -> Shape:
    call.tx.delete(OIDC_PROVIDER.get(call, request))
    return {}


@operation(
    "iam",
    "AddClientIDToOpenIDConnectProvider",
    access=OIDC_PROVIDER.access,
    honours=[ARN, "ClientID"],
)
def add_client_id(call: Call, request: Request) -> Shape:
    provider = OIDC_PROVIDER.get(call, request)
    call.tx.update(provider, client_ids=_client_ids([*provider.client_ids, request["ClientID"]]))
    return {}


@operation(
    "iam",
    "RemoveClientIDFromOpenIDConnectProvider",
    access=OIDC_PROVIDER.access,
    honours=[ARN, "ClientID"],
)
def remove_client_id(call: Call, request: Request) -> Shape:
    provider = OIDC_PROVIDER.get(call, request)
    kept = tuple(id for id in provider.client_ids if id != request["ClientID"])
    call.tx.update(provider, client_ids=kept)
    return {}


@operation(
    "iam",
    "UpdateOpenIDConnectProviderThumbprint",
    access=OIDC_PROVIDER.access,
    honours=[ARN],
    recorded=["ThumbprintList"],
)
def update_thumbprints(call: Call, request: Request) -> Shape:
    call.tx.update(OIDC_PROVIDER.get(call, request), thumbprints=_thumbprints(request))
    return {}


def _client_ids(ids: Iterable[str]) -> tuple[str, ...]:
    distinct = tuple(dict.fromkeys(ids))
    if len(distinct) > MAX_CLIENT_IDS:
        message = f"That makes {len(distinct)} client ids, and the limit is {MAX_CLIENT_IDS}."
        raise AwsError("LimitExceeded", message)
    return distinct


def _thumbprints(request: Request) -> tuple[str, ...]:
    thumbprints = tuple(request.get("ThumbprintList", ()))
    if len(thumbprints) > MAX_THUMBPRINTS:
        message = f"There are {len(thumbprints)} thumbprints, and the limit is {MAX_THUMBPRINTS}."
        raise AwsError("InvalidInput", message)
    return thumbprints
