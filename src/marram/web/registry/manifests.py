"""A repository's manifests, by tag or by digest."""

from contextlib import suppress
from datetime import timedelta
from functools import partial

from marram.cloud.ecr.images import put_image, remove_reference, require_image
from marram.cloud.ecr.manifests import MAX_MANIFEST_BYTES, invalid_manifest
from marram.cloud.ecr.records import Image
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.store.interface import StoreError
from marram.web.http import Request, Response
from marram.web.registry.exchange import DIGEST_HEADER, Exchange
from marram.wire.errors import AwsError

PULL_PRECISION = timedelta(days=1)


async def get_manifest(exchange: Exchange) -> Response:
    tx = exchange.database.read()
    image = require_image(tx, exchange.repository(tx, "BatchGetImage"), exchange.reference)
    if exchange.request.method == "GET":
        # A full disk must not stop pulls.
        with suppress(StoreError):
            await exchange.database.transact(partial(_note_pull, image.id))
    return Response(200, image.manifest.encode(), image.media_type, {DIGEST_HEADER: image.digest})


async def put_manifest(exchange: Exchange) -> Response:
    exchange.repository(exchange.database.read(), "PutImage")
    text, reference = await _text(exchange.request), exchange.reference
    media_type = exchange.request.headers.get("content-type", "").partition(";")[0].strip()
    tag, digest = (None, reference) if ":" in reference else (reference, None)
    image = await exchange.database.transact(
        lambda tx: put_image(
            tx, exchange.repository(tx, "PutImage"), text, media_type, tag=tag, digest=digest
        )
    )
    headers = {"location": exchange.location("manifests", image.digest)}
    headers[DIGEST_HEADER] = image.digest
    if image.subject:
        headers["oci-subject"] = image.subject
    return Response(201, headers=headers)


async def delete_manifest(exchange: Exchange) -> Response:
    def delete(tx: Transaction) -> None:
        remove_reference(tx, exchange.repository(tx, "BatchDeleteImage"), exchange.reference)

    await exchange.database.transact(delete)
    return Response(202)


def _note_pull(id: str, tx: Transaction) -> None:
    image = tx.get(Image, id)
    if image and (image.pulled is None or now() - image.pulled > PULL_PRECISION):
        tx.update(image, pulled=now())


async def _text(request: Request) -> str:
    body = bytearray()
    async for piece in request.pieces():
        body += piece
        if len(body) > MAX_MANIFEST_BYTES:
            message = f"A manifest may have at most {MAX_MANIFEST_BYTES} bytes."
            raise AwsError("MANIFEST_INVALID", message, 413)
    try:
        return body.decode()
    except UnicodeError:
        raise invalid_manifest("It is not UTF-8") from None
