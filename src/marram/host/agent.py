"""Everything that one installation does to this host: how it starts, and how it is undone."""

import asyncio
from functools import partial
from pathlib import Path

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.ec2.records import Instance, Machine, Vpc
from marram.cloud.eks.endpoints import endpoint_member
from marram.cloud.eks.records import Cluster, Member, MemberStatus
from marram.cloud.elb.observed import BalancerStatus
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.installation import Installation, installation_of
from marram.cloud.reconciling import Reconciler
from marram.cloud.transaction import Transaction
from marram.host.api_use import api_use_reader
from marram.host.balancers import Balancers
from marram.host.cluster_snapshots import cluster_snapshot_reconcilers
from marram.host.consoles import trim_console
from marram.host.container_machine import ContainerDriver
from marram.host.drivers import Drivers
from marram.host.edge import ensure_edge
from marram.host.edge_mesh import EdgeMesh
from marram.host.etcd_sandboxes import EtcdSandboxes
from marram.host.gating import Workloads, gated
from marram.host.gpus import gpu_reconcilers
from marram.host.kept_files import kept_file_reconcilers
from marram.host.lan import LanPresence, leave_lan
from marram.host.lan_names import serve_lan_names
from marram.host.log_shipping import log_shipping
from marram.host.machines import Machines
from marram.host.member_readiness import member_readiness
from marram.host.members import Members
from marram.host.name_servers import host_corefile, run_name_server
from marram.host.nbd_sandboxes import stop_all
from marram.host.networks import Networks, ServeVpc
from marram.host.passthrough import give_back_all_gpus
from marram.host.sandboxes import Sandboxes
from marram.host.site import Site
from marram.host.stray_files import stray_files
from marram.host.underlay import Underlay, guard_table
from marram.host.uplink import Uplink
from marram.host.virtual_machine import VirtualDriver
from marram.host.virtual_support import qemu_watcher
from marram.host.volumes import volume_reconcilers
from marram.host.vpc_plan import public_names
from marram.linux import hosts_file, network
from marram.linux.netlink import NetworkChanges
from marram.linux.routes import is_routed_to_marram
from marram.reconcile.queue import Outcome, waker

RESOLV_CONF = Path("/etc/resolv.conf")
# Nothing announces a change to resolv.conf, /etc/hosts or legacy iptables.
RECHECK_SECONDS = 30
ID_DIGITS = 17


class Agent:
    def __init__(self, database: Database, site: Site, blobs: Blobs, serve_vpc: ServeVpc) -> None:
        self._database = database
        self._site = site
        self._blobs = blobs
        self._uplink = Uplink(site)
        self._underlay = Underlay(database, site)
        self._lan = LanPresence(database, site)
        self._sandboxes = Sandboxes(site)
        self._networks = Networks(database, site, self._sandboxes, serve_vpc)
        self._balancers = Balancers(database, site, self._sandboxes, self._networks)
        self._changes: NetworkChanges | None = None
        parts = site, self._sandboxes, self._networks, blobs
        driver = Drivers(
            database, {"container": ContainerDriver(*parts), "vm": VirtualDriver(database, *parts)}
        )
        members = Members(database, site, self._sandboxes, self._networks, blobs)
        machines = Reconciler(
            "machines", Instance, Machines(database, driver).reconcile, minds_tags=False
        )
        planes = Reconciler("members", Member, members.reconcile)
        balancers = Reconciler("balancers", LoadBalancer, self._balancers.reconcile)
        workloads = partial(Workloads, database, site)
        self._workloads = [
            workloads(machines, Machine, driver.remove, "i-*"),
            workloads(planes, MemberStatus, members.clear, f"member-{'?' * ID_DIGITS}"),
            workloads(balancers, BalancerStatus, self._balancers.clear, "elb-*", "elb-"),
        ]
        lan_names = partial(serve_lan_names, database, site, self._sandboxes)
        etcd = EtcdSandboxes(site, self._sandboxes)
        self.reconcilers = [
            Reconciler("uplink", Installation, self._keep_uplink),
            Reconciler("underlay", Installation, self._underlay.reconcile),
            Reconciler("edges", Installation, EdgeMesh(database, site).reconcile),
            Reconciler("names", Installation, self._publish_names),
            Reconciler("lan", Installation, self._lan.reconcile),
            Reconciler("lan names", Installation, lan_names),
            Reconciler("consoles", Installation, self._trim_consoles),
            Reconciler("networks", Vpc, self._networks.reconcile),
            *(each.gated() for each in self._workloads),
            *volume_reconcilers(database, site, driver),
            qemu_watcher(database, site),
            *gpu_reconcilers(database, site),
            gated(database, site, member_readiness(database)),
            *cluster_snapshot_reconcilers(database, site, etcd),
            gated(database, site, api_use_reader(database, self._sandboxes.folder)),
            gated(database, site, log_shipping(database, self._sandboxes, blobs)),
            *kept_file_reconcilers(database, site),
            stray_files(database, site, etcd),
        ]

    async def start(self) -> None:
        """Afterwards the edge exists, and the API's name leads to it."""
        installation = installation_of(self._database.read())
        await asyncio.to_thread(ensure_edge, self._site, installation)
        await asyncio.to_thread(self._uplink.ensure, installation)
        await self._underlay.guard()
        await self._publish_names(installation.id)
        await self._networks.remove_strays()
        for each in self._workloads:
            await each.clear_stale()

    def has_stale(self) -> bool:
        """Whether something is left here that was given up on while this host was away."""
        return any(each.stale_ids() for each in self._workloads)

    def close(self) -> None:
        """Workloads go on."""
        self._networks.close()
        self._balancers.close()
        self._underlay.close()
        self._lan.close()
        if self._changes:
            self._changes.close()

    async def _keep_uplink(self, _: str) -> Outcome:
        self._changes = self._changes or NetworkChanges(waker.get())
        installation = installation_of(self._database.read())
        # Deleting the link, or taking it down, takes the route too.
        if not is_routed_to_marram(installation.api_address):
            await asyncio.to_thread(ensure_edge, self._site, installation)
        await asyncio.to_thread(self._uplink.ensure, installation)
        resolv_conf = RESOLV_CONF.read_text(errors="replace") if RESOLV_CONF.exists() else ""
        corefile = host_corefile(installation.host_address, installation.domain, resolv_conf)
        await run_name_server(
            self._site, self._sandboxes, "resolver", None, corefile, hosts_file.own_entries()
        )
        return Outcome(again_in=RECHECK_SECONDS)

    async def _publish_names(self, _: str) -> Outcome:
        tx = self._database.read()
        names = public_names(tx) | _connected_names(tx, self._site.host_id)
        await asyncio.to_thread(hosts_file.write_block, self._site.scope, names)
        return Outcome(again_in=RECHECK_SECONDS)

    async def _trim_consoles(self, _: str) -> Outcome:
        for path in (
            *self._blobs.root.glob("console/*"),
            *(self._sandboxes.folder(id) / "console" for id in self._sandboxes.ids()),
        ):
            await asyncio.to_thread(trim_console, path)
        return Outcome(again_in=RECHECK_SECONDS)


def _connected_names(tx: Transaction, host_id: str) -> dict[str, str]:
    """Private endpoints that the operator has opened to this host, by the management link."""
    return {
        cluster.endpoint_name: member.management_address
        for cluster in tx.all(Cluster, host_access=True)
        if (member := endpoint_member(tx, cluster, host_id))
    }


async def leave_host(site: Site, grace_seconds: float) -> None:
    """Stop every workload and undo every change to the host. It reads no record, and keeps data."""
    sandboxes = Sandboxes(site)
    await stop_all(sandboxes, grace_seconds)
    give_back_all_gpus(site)
    leave_lan(site)
    Uplink(site).close()
    hosts_file.write_block(site.scope, {})
    for id in site.namespace_ids():
        site.namespace(id).delete()
    network.delete_table(guard_table(site))
