"""Hosts that are only network namespaces on a bridge, over one in-process Marram.

The routers, edges and firewalls are the real ones. A machine is a namespace that listens, and
reconcilers run only when a test asks, so nothing is waited for.
"""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from marram.cloud.ec2.records import NetworkInterface, Vpc
from marram.cloud.installation import Host, installation_of
from marram.cloud.rack import found_rack
from marram.host.edge import ensure_edge
from marram.host.edge_mesh import EdgeMesh
from marram.host.networks import Networks
from marram.host.sandboxes import Sandboxes
from marram.host.site import Site
from marram.host.underlay import Underlay
from marram.host.uplink import Uplink
from marram.linux import network
from marram.linux.namespaces import CLONE_NEWNET, Namespace, libc
from marram.reconcile.queue import waker

FIRST_PORT = 7600
PORT = 80
PATIENCE, SILENCE = 10, 0.15
"""Seconds to wait for what should come, and for what should not."""


@dataclass
class End:
    """A namespace that listens."""

    namespace: Namespace
    address: str
    listener: socket.socket

    def ip(self, *commands):
        with self.namespace.entered():
            network.ip(*commands)

    def socket(self, kind=socket.SOCK_STREAM, protocol=0):
        with self.namespace.entered():
            return socket.socket(socket.AF_INET, kind, protocol)

    def connect(self, address, source=("", 0), seconds=PATIENCE):
        client = self.socket()
        try:
            client.settimeout(seconds)
            client.bind(source)
            client.connect((address, PORT))
        except OSError:
            client.close()
            raise
        return client

    def accept(self):
        connection, (client, _) = self.listener.accept()
        connection.settimeout(PATIENCE)
        return connection, client

    def seen_by(self, server, address=None, source=""):
        """The address from which `server` hears it."""
        with self.connect(address or server.address, (source, 0)):
            connection, client = server.accept()
            connection.close()
            return client

    def is_kept_from(self, address, source=""):
        try:
            self.connect(address, (source, 0), SILENCE).close()
        except ConnectionRefusedError:
            return False
        except OSError:
            return True
        return False


class BareHost:
    def __init__(self, rack, id, address):
        self.rack, self.id, self.address = rack, id, address
        database = rack.cloud.database
        self.site = Site(rack.folder / id, cache=None, host_id=id)
        self.own = rack.on_lan(id, address)
        self.networks = Networks(database, self.site, Sandboxes(self.site), _serve_nothing)
        self.underlay, self.mesh = Underlay(database, self.site), EdgeMesh(database, self.site)
        self._threads = rack.stack.enter_context(ThreadPoolExecutor(1, initializer=self._enter))
        rack.stack.callback(self._close)
        installation = rack.cloud.read(installation_of)
        with self.own.namespace.entered():
            network.set_sysctls({"ipv4/ip_forward": 1})
            ensure_edge(self.site, installation)
            Uplink(self.site).ensure(installation)

    def do(self, work):
        """Await `work` as this host's service would."""

        async def here():
            asyncio.get_running_loop().set_default_executor(self._threads)
            waker.set(lambda: None)
            return await work

        return self.rack.cloud.call(here())

    def plug(self, interface_id, name, link="eth0"):
        interface = self.rack.cloud.read(lambda tx: tx.require(NetworkInterface, interface_id))
        namespace = self.site.namespace(name)
        if not namespace.exists():
            namespace.create()
        self.do(self.networks.plug(interface, namespace, link))
        return interface.address

    def _enter(self):
        with self.own.namespace.path.open() as namespace:
            assert libc.setns(namespace.fileno(), CLONE_NEWNET) == 0

    def _close(self):
        async def on_loop():
            self.underlay.close()
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())

        self.rack.cloud.call(on_loop())
        for id in self.site.namespace_ids():
            self.site.namespace(id).delete()


class BareRack:
    """It begins as the one host of `cloud`, on a LAN that nothing else can see."""

    def __init__(self, cloud, folder):
        self.cloud, self.folder, self.stack = cloud, folder, ExitStack()
        self._switch = self._namespace("switch")
        with self._switch.entered():
            network.ip("link add lan up type bridge")
        self.hosts = [BareHost(self, "host-test", "192.0.2.1")]

    def grow(self):
        """To three hosts."""
        self.hosts += [BareHost(self, f"host-{n}", f"192.0.2.{n}") for n in (2, 3)]

        def write(tx):
            found_rack(tx, FIRST_PORT)
            for host, zone in zip(self.hosts, "abc", strict=True):
                new = Host(id=host.id, memory_mib=64 * 1024, reserved_fraction=0.25)
                tx.update(tx.get(Host, host.id) or new, address=host.address, zone=zone)

        self.cloud.transact(write)
        self.guard()
        self.guard()  # Each has now heard of the others' addresses.
        self.settle()

    def guard(self):
        for host in self.hosts:
            host.do(host.underlay.reconcile(""))

    def settle(self, hosts=None):
        for host in hosts or self.hosts:
            host.do(host.mesh.reconcile(""))
            for vpc in self.cloud.read(lambda tx: tx.all(Vpc)):
                host.do(host.networks.reconcile(vpc.id))

    def change(self, kind, id, **changes):
        self.cloud.transact(lambda tx: tx.update(tx.require(kind, id), **changes))

    def on_lan(self, name, address):
        namespace = self._namespace(name)
        with self._switch.entered(), namespace.reference() as inner:
            network.ip(f"link add {name} up master lan type veth peer eth0 netns {inner}")
        with namespace.entered():
            network.ip(f"address add {address}/24 dev eth0", "link set eth0 up")
        return self.listening(namespace, address)

    def listening(self, namespace, address):
        listener = self.stack.enter_context(namespace.listen("", PORT))
        listener.settimeout(PATIENCE)
        return End(namespace, address, listener)

    def close(self):
        self.stack.close()

    def _namespace(self, name):
        namespace = Namespace(self.folder / "lan" / name)
        namespace.create()
        self.stack.callback(namespace.delete)
        return namespace


async def _serve_nothing(vpc_id, metadata, aws):
    metadata.close()
    aws.close()
    return metadata
