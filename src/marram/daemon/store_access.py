"""How a host reaches the rack's etcd. A home has moved from the instant that it has this file."""

import ssl
from pathlib import Path

import msgspec

from marram.cloud.installation import Host
from marram.cloud.store_members import StoreMember
from marram.cloud.transaction import Transaction
from marram.daemon.errors import UserError
from marram.daemon.home import Home
from marram.daemon.settings import Settings
from marram.linux.durable import sync, write_durably
from marram.pki.certificates import Identity, Subject, issue
from marram.pki.tls import client_context
from marram.store.sqlite import create_store


class OwnEtcd(msgspec.Struct, frozen=True, tag=True):
    authority: Identity
    """A host needs a certificate to read the records, so it cannot take this from them."""
    port: int
    peer_port: int

    def url(self, address: str) -> str:
        return f"https://{address}:{self.port}"

    def peer_url(self, address: str) -> str:
        return f"https://{address}:{self.peer_port}"


class OperatorsEtcd(msgspec.Struct, frozen=True, tag=True):
    ca_certificate: str
    identity: Identity


class Seat(msgspec.Struct, frozen=True):
    """The member that this host runs."""

    id: str
    peers: tuple[str, ...]
    """The addresses of all members when it joined."""


class StoreAccess(msgspec.Struct, frozen=True, kw_only=True):
    prefix: str
    endpoints: tuple[str, ...]
    etcd: OwnEtcd | OperatorsEtcd
    host_id: str
    address: str
    seat: Seat | None = None

    @property
    def ca_certificate(self) -> str:
        own = self.etcd
        return own.authority.certificate if isinstance(own, OwnEtcd) else own.ca_certificate

    def identity(self) -> Identity:
        """A new one each time, unless it is the operator's."""
        if isinstance(self.etcd, OperatorsEtcd):
            return self.etcd.identity
        return issue(self.etcd.authority, Subject(self.host_id, addresses=(self.address,)))

    def tls(self) -> ssl.SSLContext:
        return client_context(self.ca_certificate, self.identity())

    def following(self, tx: Transaction) -> "StoreAccess":
        """With the members that the records have, this host's own first."""
        if not isinstance(self.etcd, OwnEtcd) or not (members := tx.all(StoreMember)):
            return self
        members.sort(key=lambda member: (not member.votes, member.address != self.address))
        endpoints = tuple(self.etcd.url(member.address) for member in members)
        return msgspec.structs.replace(self, endpoints=endpoints)

    def configured(self, settings: Settings) -> "StoreAccess":
        """A host's own settings override what it was given, so the operator can renew them."""
        if not (isinstance(self.etcd, OperatorsEtcd) and settings.etcd_endpoints):
            return self
        etcd = operators_etcd(settings)
        return msgspec.structs.replace(self, endpoints=endpoints_of(settings), etcd=etcd)


def store_access_for(tx: Transaction, settings: Settings, host: Host) -> StoreAccess:
    """For a joining host, from one that has moved. It is as secret as the store's key."""
    own = load_access(settings.home.store_access)
    assert own and host.address
    given = msgspec.structs.replace(own, host_id=host.id, address=host.address, seat=None)
    return given.following(tx)


def adopt_store(home: Home, access: StoreAccess, key: bytes) -> None:
    """Makes a fresh home one of the rack's. The caller holds the home's lock."""
    home.state.mkdir(0o700, exist_ok=True)
    write_durably(home.store_key, key)
    save_access(home.store_access, access)
    # Without the file, an older Marram would found a new installation here.
    create_store(home.store)
    sync(home.root)


def load_access(path: Path) -> StoreAccess | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=StoreAccess)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is damaged, or a newer Marram's: {error}.") from None


def save_access(path: Path, access: StoreAccess) -> None:
    write_durably(path, msgspec.json.encode(access))


def endpoints_of(settings: Settings) -> tuple[str, ...]:
    return tuple(endpoint.rstrip("/") for endpoint in settings.etcd_endpoints)


def operators_etcd(settings: Settings) -> OperatorsEtcd:
    authority, certificate, key = (
        _read_setting(settings, name) for name in ("etcd_ca", "etcd_certificate", "etcd_key")
    )
    etcd = OperatorsEtcd(authority, Identity(certificate, key))
    try:
        client_context(etcd.ca_certificate, etcd.identity)
    except (ssl.SSLError, ValueError, TypeError) as error:
        raise settings.mistake(
            "etcd_certificate",
            "etcd_ca, etcd_certificate and etcd_key must be PEM, and the key that of the "
            f"certificate: {error}",
        ) from None
    return etcd


def _read_setting(settings: Settings, name: str) -> str:
    path: Path | None = getattr(settings, name)
    if path is None:
        raise settings.mistake("etcd_endpoints", f"etcd_endpoints is set, so {name} must be too.")
    try:
        text = path.read_text()
    except (OSError, UnicodeError) as error:
        raise settings.mistake(name, f"{name} cannot be read: {error}") from None
    # OpenSSL would ask for its password at the service's terminal.
    if "ENCRYPTED" in text:
        raise settings.mistake(name, f"{name}, {path}, must not be encrypted.")
    return text.strip() + "\n"
