"""Keeps each control plane member running, unprivileged, and records what it sees."""

import asyncio

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.ec2.records import NetworkInterface, Vpc
from marram.cloud.eks.records import Cluster, ClusterKeys, Member, MemberStatus, member_console_blob
from marram.cloud.installation import Installation, installation_of
from marram.cloud.transaction import Transaction
from marram.host import edge, management
from marram.host.control_plane import CONFIG, ControlPlane, Webhooks
from marram.host.networks import Networks
from marram.host.restarts import Restarts
from marram.host.sandboxes import Sandboxes, guest_command, write_files
from marram.host.site import Site
from marram.host.vpc_plan import dns_address
from marram.linux.oci import Spec
from marram.pki.certificates import Identity
from marram.reconcile.queue import SETTLED, Outcome

CPU_WEIGHT = 4


class Members:
    def __init__(
        self, database: Database, site: Site, sandboxes: Sandboxes, networks: Networks, blobs: Blobs
    ) -> None:
        self._database = database
        self._site = site
        self._sandboxes = sandboxes
        self._networks = networks
        self._blobs = blobs
        self._restarts = Restarts()

    async def reconcile(self, id: str) -> Outcome:
        tx = self._database.read()
        member = tx.get(Member, id)
        if member is None or member.deleting:
            await self._remove(id)
            return SETTLED
        cluster = tx.require(Cluster, member.cluster_id)
        if await self._sandboxes.generation(id) != cluster.version:
            await self._report(id, running=False, problem=self._restarts.problem(id))
            if wait := self._restarts.wait(id, cluster.version):
                return wait
            try:
                await self._start(member, cluster)
            except Exception as error:
                await self._report(id, running=False, problem=str(error))
                return self._restarts.failed(id, error)
        await self._report(id, running=True)
        return SETTLED

    async def _start(self, member: Member, cluster: Cluster) -> None:
        tx = self._database.read()
        installation = installation_of(tx)
        interface = tx.require(NetworkInterface, member.interface_id)
        keys = tx.require(ClusterKeys, cluster.id)
        plane = ControlPlane(
            authority=Identity(keys.ca_certificate, keys.ca_key),
            service_account_key=keys.service_account_key,
            service_cidr=cluster.service_cidr,
            endpoint_name=cluster.endpoint_name,
            address=interface.address,
            management_address=member.management_address,
            webhooks=_webhooks(installation, keys),
        )
        dns = dns_address(tx.require(Vpc, interface.vpc_id))
        namespace = self._site.namespace(member.id)

        await self._sandboxes.stop(member.id)
        await asyncio.to_thread(namespace.create)
        *_, spec = await asyncio.gather(
            self._networks.plug(interface, namespace),
            asyncio.to_thread(management.connect, self._site, installation, member, cluster),
            asyncio.to_thread(self._prepare, member, cluster, plane, dns),
        )
        await self._sandboxes.start(member.id, spec)

    def _prepare(self, member: Member, cluster: Cluster, plane: ControlPlane, dns: str) -> Spec:
        folder = self._sandboxes.folder(member.id)
        files = plane.files() | {"resolv.conf": f"nameserver {dns}\n"}
        config = write_files(folder / "config", files)
        return Spec(
            command=guest_command("programs", f"{CONFIG}/programs.json"),
            layers=self._site.cache.layers(cluster.version),
            hostname="control-plane",
            network=self._site.namespace(member.id).path,
            console=self._blobs.path(member_console_blob(member.id)),
            generation=cluster.version,
            folders={"/var": write_files(folder / "var", {})},
            read_only={CONFIG: config, "/etc/resolv.conf": config / "resolv.conf"},
            cpus=CPU_WEIGHT,
        )

    async def _remove(self, id: str) -> None:
        if status := self._database.read().get(MemberStatus, id):
            await self._sandboxes.remove(id)
            await asyncio.to_thread(management.disconnect, self._site, id)
            self._site.namespace(id).delete()
            self._blobs.delete(member_console_blob(id))
            self._restarts.forget(id)
            await self._database.transact(lambda tx: tx.delete(status))

    async def _report(self, id: str, *, running: bool, problem: str | None = None) -> None:
        def write(tx: Transaction) -> None:
            tx.require(Member, id)
            status = tx.get(MemberStatus, id) or MemberStatus(id=id, running=running)
            tx.update(status, running=running, problem=problem)

        await self._database.transact(write)


def _webhooks(installation: Installation, keys: ClusterKeys) -> Webhooks:
    return Webhooks(
        url=f"https://{installation.api_address}:{edge.WEBHOOK_PORT}/clusters/{keys.id}",
        server_name=installation.api_name,
        ca_certificate=installation.ca_certificate,
        token=keys.webhook_token,
    )
