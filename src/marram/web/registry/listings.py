"""Lists of repositories, of tags, and of the artifacts that refer to an image."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlencode

import msgspec

from marram.cloud.ecr.images import images_in, referrers_of
from marram.cloud.ecr.manifests import OCI_INDEX, read_manifest
from marram.cloud.ecr.records import Image
from marram.web.http import Response
from marram.web.json_bodies import json_response
from marram.web.registry.exchange import Exchange, checked_digest
from marram.wire.errors import AwsError, shown


async def list_repositories(exchange: Exchange) -> Response:
    names = (each.name for each in exchange.entrance.catalogue(exchange.database.read()))
    return _page(exchange, "/v2/_catalog", {}, "repositories", names)


async def list_tags(exchange: Exchange) -> Response:
    tx = exchange.database.read()
    images = images_in(tx, exchange.repository(tx, "ListImages"))
    tags = (tag for image in images for tag in image.image_tags)
    return _page(exchange, exchange.location("tags/list"), {"name": exchange.name}, "tags", tags)


async def list_referrers(exchange: Exchange) -> Response:
    tx, wanted = exchange.database.read(), exchange.query.get("artifactType")
    repository = exchange.repository(tx, "BatchGetImage")
    referrers = referrers_of(tx, repository, checked_digest(exchange.reference))
    manifests = [_descriptor(i) for i in referrers if not wanted or i.artifact_type == wanted]
    index = {"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": manifests}
    headers = {"oci-filters-applied": "artifactType"} if wanted else {}
    return Response(200, msgspec.json.encode(index), OCI_INDEX, headers)


def _descriptor(image: Image) -> dict[str, Any]:
    fields = {
        "mediaType": image.media_type,
        "digest": image.digest,
        "size": len(image.manifest.encode()),
        "artifactType": image.artifact_type,
        "annotations": read_manifest(image.manifest, image.media_type).annotations,
    }
    return {name: value for name, value in fields.items() if value}


def _page(
    exchange: Exchange, path: str, document: dict[str, Any], member: str, names: Iterable[str]
) -> Response:
    rest = sorted(name for name in names if name > exchange.query.get("last", ""))
    size = exchange.query.get("n", str(len(rest)))
    if not re.fullmatch(r"[0-9]{1,18}", size):
        raise AwsError("UNSUPPORTED", f"n is {shown(size)}, and must be a number.", 400)
    given, headers = rest[: int(size)], {}
    if 0 < len(given) < len(rest):
        headers["link"] = f'<{path}?{urlencode({"n": size, "last": given[-1]})}>; rel="next"'
    return json_response(document | {member: given}, headers=headers)
