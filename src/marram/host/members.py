"""Keeps each control plane member running, unprivileged, and records what it sees."""

import asyncio
from collections.abc import Iterator

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.ec2.records import NetworkInterface, Vpc
from marram.cloud.eks.encryption import data_key_of
from marram.cloud.eks.records import (
    Cluster,
    ClusterKeys,
    IdentityProvider,
    Member,
    MemberStatus,
    member_console_blob,
)
from marram.cloud.installation import installation_of
from marram.cloud.transaction import Transaction
from marram.host import api_server_options as options
from marram.host import management
from marram.host.api_server_options import CONFIG, Option
from marram.host.control_plane import ControlPlane
from marram.host.networks import Networks
from marram.host.restarts import Restarts
from marram.host.sandboxes import Sandboxes, guest_command, write_files
from marram.host.site import Site
from marram.host.vpc_plan import dns_address
from marram.linux.hosts_file import hosts_lines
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
        provider = tx.find(IdentityProvider, cluster_id=cluster.id, leaving=False)
        generation = _generation(cluster, provider)
        if await self._sandboxes.generation(id) != generation:
            await self._report(id, running=False, problem=self._restarts.problem(id))
            if wait := self._restarts.wait(id, generation):
                return wait
            try:
                await self._start(member, cluster, provider)
            except Exception as error:
                await self._report(id, running=False, problem=str(error))
                return self._restarts.failed(id, error)
        else:
            await self._expose(member, cluster)
        await self._report(id, running=True, serial=cluster.serial)
        return SETTLED

    async def _start(
        self, member: Member, cluster: Cluster, provider: IdentityProvider | None
    ) -> None:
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
            issuer=cluster.issuer,
            options=[options.iam(installation, keys), *_options(tx, cluster, provider)],
        )
        names = {
            "resolv.conf": f"nameserver {dns_address(tx.require(Vpc, interface.vpc_id))}\n",
            # The webhooks must work in a VPC that has no DNS.
            "hosts": hosts_lines({installation.api_name: installation.api_address}),
        }
        namespace = self._site.namespace(member.id)

        await self._sandboxes.stop(member.id)
        await asyncio.to_thread(namespace.create)
        *_, spec = await asyncio.gather(
            self._networks.plug(interface, namespace),
            asyncio.to_thread(management.connect, self._site, installation, member),
            asyncio.to_thread(
                self._prepare, member, cluster, plane, names, _generation(cluster, provider)
            ),
        )
        await self._expose(member, cluster)
        await self._sandboxes.start(member.id, spec)

    async def _expose(self, member: Member, cluster: Cluster) -> None:
        vpc = self._database.read().require(Vpc, cluster.vpc_id)
        await asyncio.to_thread(management.expose, self._site, member, cluster, vpc)

    def _prepare(
        self,
        member: Member,
        cluster: Cluster,
        plane: ControlPlane,
        names: dict[str, str],
        generation: str,
    ) -> Spec:
        folder = self._sandboxes.folder(member.id)
        config = write_files(folder / "config", plane.files() | names)
        return Spec(
            command=guest_command("programs", f"{CONFIG}/programs.json"),
            layers=self._site.cache.layers(cluster.version),
            hostname="control-plane",
            network=self._site.namespace(member.id).path,
            console=self._blobs.path(member_console_blob(member.id)),
            generation=generation,
            folders={"/var": write_files(folder / "var", {})},
            read_only={CONFIG: config} | {f"/etc/{name}": config / name for name in names},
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

    async def _report(
        self, id: str, *, running: bool, problem: str | None = None, serial: int = 0
    ) -> None:
        def write(tx: Transaction) -> None:
            tx.require(Member, id)
            status = tx.get(MemberStatus, id) or MemberStatus(id=id, running=running)
            tx.update(status, running=running, problem=problem, serial=serial)

        await self._database.transact(write)


def _generation(cluster: Cluster, provider: IdentityProvider | None) -> str:
    """The settings that take a restart to change."""
    audited, encrypted = "audit" in cluster.log_types, cluster.encryption is not None
    return f"{cluster.version} {audited=} {encrypted=} provider={provider and provider.id}"


def _options(
    tx: Transaction, cluster: Cluster, provider: IdentityProvider | None
) -> Iterator[Option]:
    if data_key := data_key_of(tx, cluster):
        yield options.encryption(data_key)
    if "audit" in cluster.log_types:
        yield options.audit()
    if provider:
        yield options.outside_identity(provider)
