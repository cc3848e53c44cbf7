"""A VPC's instance metadata service. It knows its caller by address, which the router enforces."""

import json
import re
import socket
from ipaddress import IPv4Address, IPv4Network
from urllib.parse import unquote

from marram.cloud.database import Database
from marram.cloud.ec2.address_pool import PREFIX_LENGTH
from marram.cloud.ec2.records import Instance, NetworkInterface
from marram.cloud.record import now
from marram.cloud.sealing import seal, unseal
from marram.cloud.transaction import Transaction
from marram.web.http import Request, Response
from marram.web.metadata_tree import LISTING, Node, metadata_tree

TOKEN = "x-aws-ec2-metadata-token"
TOKEN_TTL = "x-aws-ec2-metadata-token-ttl-seconds"
MAX_TOKEN_SECONDS = 21600
VERSION = re.compile(r"latest|1\.0|[0-9]{4}-[0-9]{2}-[0-9]{2}")


class Metadata:
    def __init__(self, database: Database, vpc_id: str) -> None:
        self._database = database
        self._vpc_id = vpc_id

    async def __call__(self, request: Request) -> Response:
        tx = self._database.read()
        instance = instance_at(tx, self._vpc_id, request.client)
        if instance is None:
            return _refusal(403, f"No instance of {self._vpc_id} has the address {request.client}.")
        if not instance.metadata.enabled:
            return _refusal(403, f"The metadata endpoint of {instance.id} is disabled.")
        path = [unquote(part) for part in request.path.split("/") if part]
        if path and VERSION.fullmatch(path[0]):
            path[0] = "latest"
        method = "PUT" if path == ["latest", "api", "token"] else "GET"
        if request.method.replace("HEAD", "GET") != method:
            return Response(405, headers={"allow": method})
        if method == "PUT":
            return _issue_token(tx, instance, request)
        if TOKEN in request.headers:
            if not _is_valid(tx, instance, request.headers[TOKEN]):
                return _refusal(401, "The token has expired, or is not this instance's.")
        elif instance.metadata.tokens_required:
            return _refusal(401, "A token is required: PUT /latest/api/token for one.")
        return _look_up({"latest": metadata_tree(tx, instance)}, path)


def instance_at(tx: Transaction, vpc_id: str, address: str) -> Instance | None:
    """The instance whose interface holds an address, by itself or in a prefix."""
    prefix = IPv4Network((IPv4Address(address), PREFIX_LENGTH), strict=False)
    interface = (
        tx.find(NetworkInterface, vpc_id=vpc_id, address=address)
        or tx.find(NetworkInterface, vpc_id=vpc_id, secondary_addresses=address)
        or tx.find(NetworkInterface, vpc_id=vpc_id, prefixes=str(prefix))
    )
    holder = tx.by_key(interface.attached_to) if interface and interface.attached_to else None
    return holder if isinstance(holder, Instance) else None


def _issue_token(tx: Transaction, instance: Instance, request: Request) -> Response:
    if "x-forwarded-for" in request.headers:
        return _refusal(403, "A token is not given through a proxy.")
    seconds = request.headers.get(TOKEN_TTL, "")
    if not (re.fullmatch("[0-9]{1,5}", seconds) and 1 <= int(seconds) <= MAX_TOKEN_SECONDS):
        return _refusal(400, f"The header {TOKEN_TTL} must be 1 to {MAX_TOKEN_SECONDS}.")
    token = seal(tx, _purpose(instance), str(now().timestamp() + int(seconds)).encode())
    # The limit is for this answer alone, so the connection must not carry another.
    request.socket.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, instance.metadata.hop_limit)
    return Response(200, token.encode(), headers={TOKEN_TTL: seconds, "connection": "close"})


def _is_valid(tx: Transaction, instance: Instance, token: str) -> bool:
    expires = unseal(tx, _purpose(instance), token)
    return expires is not None and now().timestamp() < float(expires)


def _purpose(instance: Instance) -> str:
    return f"metadata-token {instance.id}"


def _look_up(node: Node, path: list[str]) -> Response:
    for depth, name in enumerate(path):
        if not isinstance(node, dict):
            return _refusal(404, "Not Found")
        # A tag's key may have slashes in it.
        if (rest := "/".join(path[depth:])) in node:
            return _answer(node[rest])
        node = node.get(name)
    return _answer(node)


def _answer(node: Node) -> Response:
    if node is None:
        return _refusal(404, "Not Found")
    if callable(node):
        return Response(200, json.dumps(node(), indent=2).encode())
    if isinstance(node, bytes):
        return Response(200, node, "application/octet-stream")
    if isinstance(node, str):
        return Response(200, node.encode())
    if LISTING in node:
        return _answer(node[LISTING])
    names = (
        name + "/" if isinstance(child, dict) else name
        for name, child in sorted(node.items())
        if child is not None
    )
    return Response(200, "\n".join(names).encode())


def _refusal(status: int, cause: str) -> Response:
    return Response(status, cause.encode())
