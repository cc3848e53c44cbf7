"""The installation's end: it makes tokens, and answers the hosts that bring one."""

import ssl
from datetime import timedelta

import msgspec

from marram.cloud.database import Database
from marram.cloud.installation import Host, installation_of
from marram.cloud.joining import admit, new_token
from marram.cloud.rack import PORTS, Rack, found_rack, rack_of
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.daemon.errors import UserError
from marram.daemon.joining.addresses import chosen_address, require_free_ports
from marram.daemon.joining.messages import JOIN_PATH, Application, Token
from marram.daemon.rack_store import move_to_etcd
from marram.daemon.settings import Settings
from marram.daemon.store_access import store_access_for
from marram.host.site import Site
from marram.store.formats import FORMAT_VERSION
from marram.store.interface import StoreError
from marram.web.http import Request, Response
from marram.web.json_bodies import MALFORMED, json_response
from marram.wire.errors import AwsError

MAX_SKEW = timedelta(seconds=30)
"""Deadlines in records are set by one host's clock, and read by another's."""


class _Versioned(msgspec.Struct):
    format: int


class Inviting:
    def __init__(self, database: Database, settings: Settings, site: Site) -> None:
        self._database = database
        self._settings = settings
        self._site = site

    async def token(self, address: str | None, lifetime: timedelta) -> str:
        """The first one makes this host the first of a rack."""
        try:
            rack, host = await self._database.transact(lambda tx: self._found(tx, address))
            await move_to_etcd(self._database, self._settings, self._site)
        except UserError as error:
            raise AwsError("ValidationError", str(error)) from error
        secret = await self._database.transact(lambda tx: new_token(tx, lifetime))
        authority = ssl.PEM_cert_to_DER_cert(rack.ca_certificate)
        return Token(str(host.address), rack.port("join"), authority, secret).text()

    async def answer(self, request: Request) -> Response:
        if (request.method, request.path) != ("POST", JOIN_PATH):
            return Response(404)
        try:
            welcome = await self._welcome(_application(request))
        except MALFORMED as error:
            return Response(400, f"The request is malformed: {error}".encode(errors="replace"))
        except AwsError as error:
            return Response(403, error.message.encode())
        except StoreError as error:
            return Response(503, str(error).encode())
        return json_response(welcome)

    def _found(self, tx: Transaction, address: str | None) -> tuple[Rack, Host]:
        host = tx.require(Host, self._site.host_id)
        # A host that was restored from a rack's backup has no address, and founds a new one.
        if (rack := rack_of(tx)) and host.address:
            if address not in (None, host.address):
                raise UserError(f"The other hosts know this one at {host.address}.")
            return rack, host
        address, first = chosen_address(self._settings, address), self._settings.rack_port
        require_free_ports(address, range(first, first + len(PORTS)))
        return found_rack(tx, first), tx.update(host, address=address)

    async def _welcome(self, asked: Application) -> dict[str, object]:
        def enter(tx: Transaction) -> Host:
            return admit(tx, asked.secret, asked.name, asked.address, asked.zone)

        await self._database.sync()
        if asked.dry_run:
            enter(tx := self._database.read())
            rack = tx.require(Rack, "rack")
            return {
                "kubernetes": self._site.cache.minors(),
                "ports": list(map(rack.port, PORTS)),
                "cidr": installation_of(tx).cidr,
                "lan_cidr": installation_of(tx).lan_cidr,
            }
        host = await self._database.transact(enter)
        return {
            "host_id": host.id,
            "store_key": self._settings.home.store_key.read_bytes(),
            "store": store_access_for(self._database.read(), self._settings, host),
        }


def _application(request: Request) -> Application:
    theirs = msgspec.json.decode(request.body, type=_Versioned).format
    if theirs != FORMAT_VERSION:
        cause = (
            f"This host's Marram has store format {theirs}, and the installation has format "
            f"{FORMAT_VERSION}. Install the same version of Marram on both."
        )
        raise AwsError("ValidationError", cause)
    asked = msgspec.json.decode(request.body, type=Application)
    if asked.address != request.client:
        cause = (
            f"This host says that it is at {asked.address}, but was heard from {request.client}. "
            "Hosts must reach each other with no address translation between them."
        )
        raise AwsError("ValidationError", cause)
    if (skew := abs(asked.clock - now())) > MAX_SKEW:
        cause = f"The two hosts' clocks are {skew.total_seconds():.0f} s apart. Set both by NTP."
        raise AwsError("ValidationError", cause)
    return asked
