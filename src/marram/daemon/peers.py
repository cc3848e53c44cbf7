"""What a host of a rack answers on its own address: other hosts, and those that ask to join."""

import socket
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import datetime

from marram.cloud.database import Database
from marram.cloud.installation import Host
from marram.cloud.rack import Rack, host_identity, rack_of
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.pki.certificates import Identity, renewal_time
from marram.pki.tls import mutual_server_context, server_context
from marram.reconcile.queue import SETTLED, Outcome
from marram.web.http import Handler, Request, Response, listen
from marram.web.routing import by_prefix

RECHECK_SECONDS = 3600


class Peers:
    """`handlers` are by the prefix of a path. Bodies are streamed: see `Request.pieces`."""

    def __init__(
        self, database: Database, host_id: str, handlers: Mapping[str, Handler], join: Handler
    ) -> None:
        self.reconciler = Reconciler("peers", Rack, self.reconcile)
        self._database = database
        self._host_id = host_id
        self._route = by_prefix(handlers, _no_such_path)
        self._join = join
        self._listeners = ExitStack()
        self._renewal: datetime | None = None

    async def reconcile(self, _: str) -> Outcome:
        tx = self._database.read()
        rack, host = rack_of(tx), tx.get(Host, self._host_id)
        if rack is None or host is None or host.address is None:
            return SETTLED
        if self._renewal is None or self._renewal <= now():
            self.close()
            identity = host_identity(rack, host)
            await self._listen(rack, host.address, identity)
            self._renewal = renewal_time(identity.certificate)
        return Outcome(again_in=RECHECK_SECONDS)

    def close(self) -> None:
        self._listeners.close()

    async def _listen(self, rack: Rack, address: str, identity: Identity) -> None:
        peers = await listen(
            socket.create_server((address, rack.port("peers"))),
            self._route,
            tls=mutual_server_context(rack.ca_certificate, identity),
            max_body=lambda _: None,
        )
        self._listeners.callback(peers.close)
        joins = await listen(
            socket.create_server((address, rack.port("join"))),
            self._join,
            tls=server_context(identity),
        )
        self._listeners.callback(joins.close)


async def _no_such_path(_: Request) -> Response:
    return Response(404, b"This host has no such path. It may run an older Marram.")
