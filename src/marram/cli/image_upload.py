"""Sends saved images to the service, through the OCI distribution API."""

import json
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import httpx

from marram.daemon.errors import UserError
from marram.daemon.health import ACTION_SECONDS, request
from marram.daemon.home import Home
from marram.guest.ecr_credentials import token_request
from marram.images.saved import Part, SavedImage
from marram.wire.sigv4 import Credentials, host_of, signed_headers

SYNC_SECONDS = 600
"""The answer to an upload comes once the whole layer is on disk."""


@contextmanager
def uploader(home: Home) -> Iterator[Callable[[SavedImage], None]]:
    try:
        with httpx.Client(
            base_url=f"{home.connection().endpoint}/v2/",
            headers={"authorization": f"Basic {_token(home)}"},
            verify=ssl.create_default_context(cafile=home.ca_certificate),
            timeout=httpx.Timeout(ACTION_SECONDS, read=SYNC_SECONDS),
            trust_env=False,
        ) as client:
            yield partial(_upload, client)
    except httpx.HTTPError as error:
        raise UserError(
            f"The connection to Marram broke: {error!r}. Check `marram status`, and load again."
        ) from None


def _upload(client: httpx.Client, image: SavedImage) -> None:
    """The name comes last, so that it never stands for part of an image."""
    repository = image.name.repository

    def send(method: str, path: str, part: Part, content_type: str) -> None:
        headers = {"content-type": content_type, "content-length": str(part.size)}
        answer = client.request(
            method, f"/{repository}/{path}", headers=headers, content=part.chunks()
        )
        if answer.status_code != httpx.codes.CREATED:
            raise UserError(f"Marram refused {image.name}: {_cause(answer)}")

    for blob in image.blobs:
        if not client.head(f"/{repository}/blobs/{blob.digest}").is_success:
            send("POST", f"blobs/uploads/?digest={blob.digest}", blob, "application/octet-stream")
    *children, top = image.manifests
    for child in children:
        send("PUT", f"manifests/{child.digest}", child, child.media_type)
    send("PUT", f"manifests/{image.name.tag or top.digest}", top, top.media_type)


def _token(home: Home) -> str:
    target = home.connection()
    call = token_request(host_of(target.endpoint))
    keys = Credentials(target.access_key_id, target.secret_access_key)
    signed = signed_headers(keys, call, target.region, "ecr")
    answer = json.loads(request(home, call.method, call.path, signed, call.body))
    return str(answer["authorizationData"][0]["authorizationToken"])


def _cause(answer: httpx.Response) -> str:
    try:
        return " ".join(error["message"] for error in answer.json()["errors"])
    except (ValueError, KeyError):
        return f"{answer.text} (HTTP {answer.status_code})"
