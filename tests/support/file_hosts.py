"""Hosts in this process, over one store. Each has its own folder, API and peers listener."""

import copy
import os
import socket
import ssl
from contextlib import AsyncExitStack, closing

from marram.blobs.folder import Blobs
from marram.cloud.files.peers import FILES_PATH
from marram.cloud.hosts import HostStatus
from marram.cloud.installation import Host
from marram.cloud.rack import found_rack, rack_of
from marram.cloud.reconciling import reconciling
from marram.cloud.record import now
from marram.daemon.peers import Peers
from marram.host.cluster_snapshots import cluster_snapshot_reconcilers
from marram.host.kept_files import kept_file_reconcilers
from marram.host.site import Site
from marram.host.stray_files import stray_files
from marram.host.volumes import volume_reconcilers
from marram.web.gateway import Gateway
from marram.web.peer_files import PeerFiles
from tests.support.cloud import server_tls
from tests.support.fake_etcd import FakeEtcd
from tests.support.fake_host import FakeVolumeDriver
from tests.support.registry import Registry

FIRST_PORT = 7400


class FileHost:
    """Host "a" is the cloud's own. Each is alone in the zone of its name."""

    def __init__(self, cloud, folder, name, *, in_rack=True):
        self.id, self.name = "host-test" if name == "a" else f"host-{name}", name
        self.site = Site(folder if name == "a" else folder / name, None, self.id)
        self.site.state.mkdir(exist_ok=True)
        self.blobs = Blobs(self.site.state / "blobs", self.id)
        self.etcd = FakeEtcd(self.site)
        self.cloud = copy.copy(cloud)
        self.queues = []
        self._running = AsyncExitStack()
        if in_rack:
            cloud.transact(self._join)
        self.start()

    def client(self, service):
        return self.cloud.client(service)

    def registry(self):
        tls = ssl.create_default_context(cafile=self.cloud.ca_bundle)
        return Registry(self.client("ecr"), tls, endpoint=self.cloud.endpoint)

    def files(self, pattern):
        return sorted(path.name for path in self.site.state.glob(pattern))

    def start(self):
        self.cloud.call(self._start())
        self.cloud.transact(
            lambda tx: tx.delete(HostStatus(id=self.id, state="ready", since=now()))
        )

    def stop(self, seen_as=None):
        self.cloud.call(self._running.aclose())
        if seen_as:
            self.cloud.transact(
                lambda tx: tx.put(HostStatus(id=self.id, state=seen_as, since=now()))
            )

    def drain(self):
        self.cloud.transact(lambda tx: tx.update(tx.require(Host, self.id), draining=True))

    def remove(self):
        self.stop()
        self.cloud.transact(lambda tx: tx.delete(tx.require(Host, self.id)))

    def _join(self, tx):
        if rack_of(tx) is None:
            found_rack(tx, FIRST_PORT)
        # Every host has the same port, and tests run side by side.
        address = "127.{}.{}.".format(*divmod(os.getpid() % 65536, 256)) + str(ord(self.name))
        host = tx.get(Host, self.id) or Host(id=self.id, memory_mib=65536, reserved_fraction=0.25)
        tx.update(host, name=self.name, zone=self.name, address=address)

    async def _start(self):
        database, site, stack = self.cloud.database, self.site, self._running
        sock = socket.create_server(("127.0.0.1", 0))
        self.cloud.endpoint = f"https://127.0.0.1:{sock.getsockname()[1]}"
        gateway = Gateway(database, self.cloud.cache, self.blobs)
        stack.callback((await gateway.listen(sock, server_tls())).close)
        handlers = {FILES_PATH: PeerFiles(database, self.blobs)}
        peers = stack.enter_context(closing(Peers(database, self.id, handlers, None)))
        await peers.reconcile("rack")
        reconcilers = [
            *volume_reconcilers(database, site, FakeVolumeDriver(site)),
            *cluster_snapshot_reconcilers(database, site, self.etcd),
            *kept_file_reconcilers(database, site),
            stray_files(database, site, self.etcd),
        ]
        self.queues = await stack.enter_async_context(reconciling(database, reconcilers))
