"""Keeps a router, a name server and a metadata address for each VPC that is on this host."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from typing import Protocol
from weakref import WeakValueDictionary

from marram.cloud.database import Database
from marram.cloud.ec2.nat_gateways import report_translating
from marram.cloud.ec2.records import NetworkInterface, Vpc
from marram.cloud.installation import claim_service_address, installation_of
from marram.cloud.rack import rack_of
from marram.cloud.reconciling import unwatched
from marram.host.name_servers import run_name_server, vpc_corefile
from marram.host.router import Router
from marram.host.sandboxes import Sandboxes
from marram.host.site import Site
from marram.host.vpc_plan import AWS_ADDRESS, METADATA_ADDRESS, VpcPlan, plan_vpc
from marram.linux.hosts_file import hosts_lines
from marram.linux.namespaces import Namespace
from marram.reconcile.queue import SETTLED, Outcome


class Closeable(Protocol):
    def close(self) -> None: ...


ServeVpc = Callable[[str, socket.socket, socket.socket], Awaitable[Closeable]]
"""Answers a VPC's requests for metadata on one socket, and to AWS's host names on the other."""


class Networks:
    def __init__(
        self, database: Database, site: Site, sandboxes: Sandboxes, serve_vpc: ServeVpc
    ) -> None:
        self._database = database
        self._site = site
        self._sandboxes = sandboxes
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._serve_vpc = serve_vpc
        self._applied: dict[str, VpcPlan] = {}
        self._listeners: dict[str, Closeable] = {}

    async def reconcile(self, vpc_id: str) -> Outcome:
        async with self._lock(vpc_id):
            plan = await self._route(vpc_id)
            nats = plan.nats if plan else {}
            host_id = self._site.host_id if rack_of(self._database.read()) else ""
            await self._database.transact(lambda tx: report_translating(tx, vpc_id, nats, host_id))
        if plan and plan.ports and plan.dns_addresses:
            installation = installation_of(self._database.read())
            await run_name_server(
                self._site,
                self._sandboxes,
                vpc_id,
                self._site.namespace(vpc_id).path,
                vpc_corefile(plan.dns_addresses, installation),
                hosts_lines(plan.names),
            )
        else:
            await self._sandboxes.remove(vpc_id)
        return SETTLED

    async def plug(
        self, interface: NetworkInterface, namespace: Namespace, link: str = "eth0"
    ) -> None:
        """Returns once the interface carries packets, under the rules that the records have now."""
        # The caller should not be woken by every change in the VPC.
        with unwatched():
            async with self._lock(interface.vpc_id):
                plan = await self._route(interface.vpc_id)
                if plan is None or interface.id not in plan.ports:
                    raise LookupError(f"{interface.id} is not attached.")
                router = Router(self._site, interface.vpc_id)
                port = plan.ports[interface.id]
                await asyncio.to_thread(router.plug, port, namespace, link, plan.mtu)
                await asyncio.to_thread(router.renew_shortcut, plan)

    async def unplug(self, vpc_id: str, interface_id: str) -> None:
        async with self._lock(vpc_id):
            await asyncio.to_thread(Router(self._site, vpc_id).unplug, interface_id)

    async def remove_strays(self) -> None:
        """A VPC may have been deleted just before the service stopped."""
        for id in {*self._site.namespace_ids(), *self._sandboxes.ids()}:
            if id.startswith("vpc-") and self._database.read().get(Vpc, id) is None:
                await self.reconcile(id)

    def close(self) -> None:
        for listener in self._listeners.values():
            listener.close()

    def _lock(self, vpc_id: str) -> asyncio.Lock:
        return self._locks.setdefault(vpc_id, asyncio.Lock())

    async def _route(self, vpc_id: str) -> VpcPlan | None:
        tx = self._database.read()
        vpc = tx.get(Vpc, vpc_id)
        plan = plan_vpc(tx, vpc, self._site.host_id) if vpc else None
        router = Router(self._site, vpc_id)
        if vpc is None or plan is None or not (plan.ports or plan.nats):
            self._applied.pop(vpc_id, None)
            if listener := self._listeners.pop(vpc_id, None):
                listener.close()
            await self._sandboxes.remove(vpc_id)
            await asyncio.to_thread(router.remove)
            return None
        if plan != self._applied.get(vpc_id):
            previous = self._applied.pop(vpc_id, None)
            edge_address = installation_of(tx).api_address
            address = await self._database.transact(lambda tx: claim_service_address(tx, vpc))
            await asyncio.to_thread(router.apply, plan, address, edge_address)
            await asyncio.to_thread(_follow_up, router, previous, plan)
            self._applied[vpc_id] = plan
        if vpc_id not in self._listeners:
            metadata = router.namespace.listen(METADATA_ADDRESS, 80)
            aws = router.namespace.listen(AWS_ADDRESS, 443)
            self._listeners[vpc_id] = await self._serve_vpc(vpc_id, metadata, aws)
        return plan


def _follow_up(router: Router, previous: VpcPlan | None, plan: VpcPlan) -> None:
    """`previous` is None if this run of the service has applied none."""
    if previous and (released := {cidr for _, cidr in previous.holdings - plan.holdings}):
        router.release(released)
    if previous and previous.span and previous.span.nats.keys() & plan.nats.keys():
        router.take_over_translation(plan)
    if plan.span and (previous is None or plan.mtu < previous.mtu):
        router.narrow_links(plan)
