"""What `marram host` asks of the service."""

from collections import Counter
from datetime import timedelta
from typing import Annotated, Any

import msgspec

from marram.cloud import joining
from marram.cloud.gpus import held_gpus
from marram.cloud.hosts import LEADER_LEASE, host_state
from marram.cloud.installation import Host
from marram.cloud.placement import reserved_mib
from marram.cloud.rack import rack_of
from marram.cloud.transaction import Transaction
from marram.web.admin.actions import AdminContext, Nothing, action


class CreateJoinToken(msgspec.Struct):
    minutes: Annotated[float, msgspec.Meta(gt=0, le=1440)] = 15
    address: str | None = None
    """This host's, which the first token fixes."""


class DrainHost(msgspec.Struct):
    host: str
    draining: bool = True


class RemoveHost(msgspec.Struct):
    host: str
    force: bool = False


@action("CreateJoinToken", CreateJoinToken)
async def create_join_token(context: AdminContext, request: CreateJoinToken) -> dict[str, str]:
    assert context.invite, "Only the service itself has a host."
    return {"token": await context.invite(request.address, timedelta(minutes=request.minutes))}


@action("ListHosts")
async def list_hosts(context: AdminContext, _: Nothing) -> list[dict[str, Any]]:
    return described_hosts(context.database.read())


@action("DrainHost", DrainHost)
async def drain_host(context: AdminContext, request: DrainHost) -> dict[str, Any]:
    def drain(tx: Transaction) -> dict[str, Any]:
        host = joining.host_named(tx, request.host)
        return _described(tx, joining.set_draining(tx, host, request.draining))

    return await context.database.transact(drain)


@action("RemoveHost", RemoveHost)
async def remove_host(context: AdminContext, request: RemoveHost) -> None:
    await context.database.transact(
        lambda tx: joining.remove(tx, joining.host_named(tx, request.host), force=request.force)
    )


def described_hosts(tx: Transaction) -> list[dict[str, Any]]:
    return [_described(tx, host) for host in tx.all(Host, deleting=False)]


def _described(tx: Transaction, host: Host) -> dict[str, Any]:
    held = held_gpus(tx, host.id) if host.gpus else ()
    return {
        "id": host.id,
        "name": host.name,
        "address": host.address,
        "zone": host.zone,
        "state": host_state(tx, host.id),
        "draining": host.draining,
        "leader": rack_of(tx) is None or tx.holder_of(LEADER_LEASE) == host.id,
        "memory_mib": host.memory_mib,
        "reserved_mib": round(reserved_mib(tx, host)),
        "gpus": [{"model": gpu.model, "in_use": gpu.address in held} for gpu in host.gpus],
        "holds": Counter(record.kind for record in joining.holdings(tx, host)),
    }
