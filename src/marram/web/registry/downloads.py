"""A repository's blobs, whole or in part."""

import re

from marram.cloud.ecr.layers import keep_layer
from marram.cloud.ecr.records import Blob, Layer
from marram.cloud.ecr.repositories import described
from marram.cloud.transaction import Transaction
from marram.web.http import Excerpt, Response
from marram.web.registry.exchange import DIGEST_HEADER, Exchange, checked_digest
from marram.wire.errors import AwsError

BYTES = "application/octet-stream"
RANGE = re.compile(r"bytes=(?!-$)(\d{0,19})-(\d{0,19})", re.ASCII)


async def check_blob(exchange: Exchange) -> Response:
    layer = await exchange.database.transact(
        lambda tx: keep_layer(tx, _layer(tx, exchange, "BatchCheckLayerAvailability"))
    )
    return Response(200, b"", BYTES, _headers(exchange) | {"content-length": str(layer.size)})


async def get_blob(exchange: Exchange) -> Response:
    layer = _layer(exchange.database.read(), exchange, "GetDownloadUrlForLayer")
    status, headers, span = 200, _headers(exchange), range(layer.size)
    # HTTP lets a server send everything for a range that it does not understand.
    if asked := RANGE.fullmatch(exchange.request.headers.get("range", "")):
        first, last = asked.groups()
        if first:
            span = span[int(first) : int(last) + 1 if last else None]
        else:
            span = span[max(0, layer.size - int(last)) :]
        if not span:
            return Response(416, headers={"content-range": f"bytes */{layer.size}"})
        status, headers["content-range"] = 206, f"bytes {span[0]}-{span[-1]}/{layer.size}"
    # Opened before any await, so that it can be read to its end even if it is collected.
    file = exchange.blobs.path(Blob.file_of(layer.blob_id)).open("rb")
    file.seek(span.start)
    return Response(status, b"", BYTES, headers, Excerpt(file, len(span)))


def _layer(tx: Transaction, exchange: Exchange, action: str) -> Layer:
    repository, digest = exchange.repository(tx, action), checked_digest(exchange.reference)
    if layer := tx.get(Layer, repository.id_for(digest)):
        return layer
    raise AwsError("BLOB_UNKNOWN", f"The layer {digest} is not in {described(repository)}", 404)


def _headers(exchange: Exchange) -> dict[str, str]:
    return {DIGEST_HEADER: exchange.reference, "accept-ranges": "bytes"}
