"""Routes `/v2/`. The host name says which registry is meant, and the API's is for loading."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from urllib.parse import parse_qsl, unquote

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.ecr.names import RegistryId, registry_at
from marram.cloud.ecr.records import Repository
from marram.cloud.ecr.tokens import DOWNLOAD_PARAMETER, download_purpose, holder_of
from marram.cloud.installation import installation_of
from marram.web.conditions import global_context
from marram.web.faults import as_aws_error
from marram.web.http import BrokenOff, Request, Response
from marram.web.json_bodies import json_response
from marram.web.observing.calls import ApiCall
from marram.web.observing.observer import Observer, observed
from marram.web.registry import downloads, listings, manifests, uploads
from marram.web.registry.entrances import Ecr, Entrance, Loading, Mirror, logged_in
from marram.web.registry.errors import refusal
from marram.web.registry.exchange import DIGEST_HEADER, Exchange
from marram.wire.errors import AwsError, shown
from marram.wire.sigv4 import claimed_service

REGISTRY_PATH = "/v2/"
VERSION_HEADER = {"docker-distribution-api-version": "registry/2.0"}
MAX_PATH_LENGTH = 1024
PATH = re.compile(r"/v2/(.+)/(manifests|blobs|blobs/uploads|referrers|tags)/([^/]*)")
COMPONENT = r"[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*"
NAME = re.compile(rf"([A-Za-z0-9.-]+(:[0-9]+)?/)?{COMPONENT}(/{COMPONENT})*")

Endpoint = Callable[[Exchange], Awaitable[Response]]


async def _ping(exchange: Exchange) -> Response:
    return json_response({})


_NAMED_ENDPOINTS: Mapping[tuple[str, str], tuple[Endpoint, str]] = {
    ("GET", ""): (_ping, "GetVersion"),
    ("HEAD", ""): (_ping, "GetVersion"),
    ("GET", "_catalog"): (listings.list_repositories, "DescribeRepositories"),
    ("GET", "tags"): (listings.list_tags, "ListImages"),
    ("GET", "referrers"): (listings.list_referrers, "ListImageReferrers"),
    ("HEAD", "manifests"): (manifests.get_manifest, "BatchGetImage"),
    ("GET", "manifests"): (manifests.get_manifest, "BatchGetImage"),
    ("PUT", "manifests"): (manifests.put_manifest, "PutImage"),
    ("DELETE", "manifests"): (manifests.delete_manifest, "BatchDeleteImage"),
    ("HEAD", "blobs"): (downloads.check_blob, "BatchCheckLayerAvailability"),
    ("GET", "blobs"): (downloads.get_blob, "GetDownloadUrlForLayer"),
    ("POST", "blobs/uploads"): (uploads.start_upload, "InitiateLayerUpload"),
    ("GET", "blobs/uploads"): (uploads.show_upload, "GetLayerUpload"),
    ("PATCH", "blobs/uploads"): (uploads.continue_upload, "UploadLayerPart"),
    ("PUT", "blobs/uploads"): (uploads.finish_upload, "CompleteLayerUpload"),
    ("DELETE", "blobs/uploads"): (uploads.cancel_upload, "CancelLayerUpload"),
}
"""Each with its name in the audit log and in metrics, which is ECR's where ECR has one."""
ENDPOINTS: Mapping[tuple[str, str], Endpoint] = {
    route: endpoint for route, (endpoint, _) in _NAMED_ENDPOINTS.items()
}


class RegistryServer:
    def __init__(self, database: Database, blobs: Blobs, observer: Observer | None = None) -> None:
        self._database = database
        self._blobs = blobs
        self._observer = observer

    def takes(self, request: Request) -> bool:
        if not f"{request.path}/".startswith(REGISTRY_PATH):
            return False
        if _host(request) == installation_of(self._database.read()).api_name:
            # Some of AWS's APIs have such paths too.
            return claimed_service(request) is None
        return self._registry(request) is not None

    async def __call__(self, request: Request) -> Response:
        return await self._answer(request, mirrored=False)

    async def mirror(self, request: Request) -> Response:
        """Serves the loaded images to anybody, so it must be out of reach but from a VPC."""
        return await self._answer(request, mirrored=True)

    async def _answer(self, request: Request, *, mirrored: bool) -> Response:
        with observed(self._observer, ApiCall(request, "ecr")) as call:
            try:
                response = await self._serve(call, mirrored)
            except BrokenOff:
                call.fail(AwsError("RequestAbortedException", "The client left, or stalled."))
                raise
            except Exception as fault:
                error = as_aws_error(fault, call.id)
                response = refusal(error, _host(request))
                # Every client first reads with no password, to be asked for one.
                is_challenge = response.status == 401 and "authorization" not in request.headers
                if not (is_challenge and call.reads_only):
                    call.fail(error)
        return replace(response, headers={**VERSION_HEADER, **response.headers})

    async def _serve(self, call: ApiCall, mirrored: bool) -> Response:
        request = call.request
        endpoint, call.name, name, reference = _route(request)
        query = dict(parse_qsl(request.query))
        # Pods are still replaced while there is no quorum, and need their images.
        await (self._database.try_sync() if call.reads_only else self._database.sync())
        if mirrored:
            entrance: Entrance = Mirror(query.get("ns", ""))
        else:
            token = query.get(DOWNLOAD_PARAMETER) if endpoint is downloads.get_blob else None
            entrance = self._entrance(call, name, reference, token)
        call.parameters = {"repositoryName": name, "reference": reference}
        response = await endpoint(
            Exchange(self._database, self._blobs, request, query, entrance, name, reference)
        )
        if digest := response.headers.get(DIGEST_HEADER):
            call.result = {"digest": digest}
        return response

    def _entrance(self, call: ApiCall, name: str, digest: str, token: str | None) -> Entrance:
        """`token` is that of a URL from GetDownloadUrlForLayer."""
        request, tx = call.request, self._database.read()
        if (registry := self._registry(request)) is None:
            call.caller = logged_in(tx, request)
            return Loading(call.caller, global_context(request, installation_of(tx).region))
        arn = Repository.arn_of(*registry, name)
        call.region, call.resources = registry.region, [arn] if name else []
        if token:
            call.caller = holder_of(tx, download_purpose(arn, digest), token)
        else:
            call.caller = logged_in(tx, request)
        return Ecr(registry, call.caller, global_context(request, registry.region))

    def _registry(self, request: Request) -> RegistryId | None:
        domain = installation_of(self._database.read()).domain
        return registry_at(_host(request), domain, "amazonaws.com")


def _host(request: Request) -> str:
    return request.headers.get("host", "").partition(":")[0].lower()


def _route(request: Request) -> tuple[Endpoint, str, str, str]:
    """The endpoint and its name, the repository's name and the last part of the path."""
    path = unquote(request.path)
    if path.endswith("/blobs/uploads"):
        path += "/"
    if path in ("/v2", "/v2/", "/v2/_catalog"):
        name, part, reference = "", path[len(REGISTRY_PATH) :], ""
    elif len(path) <= MAX_PATH_LENGTH and (found := PATH.fullmatch(path)):
        name, part, reference = found.groups()
        if not NAME.fullmatch(name):
            raise AwsError("NAME_INVALID", f"{shown(name)} is not a repository's name.", 400)
    else:
        raise AwsError("UNSUPPORTED", f"A registry has no path {shown(path)}.", 404)
    if endpoint := _NAMED_ENDPOINTS.get((request.method, part)):
        return *endpoint, name, reference
    raise AwsError("UNSUPPORTED", f"{shown(path)} does not take {request.method}.", 405)
