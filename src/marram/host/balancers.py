"""Keeps each load balancer serving, unprivileged, and records what it sees."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from marram.cloud.database import Database
from marram.cloud.ec2.records import NetworkInterface
from marram.cloud.eks.stopping import is_balancer_stopped
from marram.cloud.elb.observed import BalancerStatus
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.transaction import Transaction
from marram.host import balancer_network as wiring
from marram.host.balancer_channel import Channel
from marram.host.balancer_health import note_health
from marram.host.balancer_plan import BalancerPlan, plan_balancer
from marram.host.gating import is_here
from marram.host.networks import Networks
from marram.host.restarts import Restarts
from marram.host.sandboxes import Sandboxes, guest_command
from marram.host.site import Site
from marram.host.vpc_plan import Port, balancer_name, port_of
from marram.linux.balancing import Health
from marram.linux.oci import Spec
from marram.reconcile.queue import SETTLED, Outcome, waker

GENERATION = "1"
"""Raise it when a sandbox that runs could no longer follow this host's orders."""
CPU_WEIGHT = 2
ANSWER_SECONDS = 60


@dataclass
class Applied:
    """What this run of the service has done for a load balancer, and need not do again."""

    channel: Channel | None = None
    interface_ids: tuple[str, ...] = ()
    forwarding: wiring.Forwarding | None = None


class Balancers:
    def __init__(
        self, database: Database, site: Site, sandboxes: Sandboxes, networks: Networks
    ) -> None:
        self._database = database
        self._site = site
        self._sandboxes = sandboxes
        self._networks = networks
        self._restarts = Restarts()
        self._applied: dict[str, Applied] = {}

    async def reconcile(self, id: str) -> Outcome:
        balancer = self._database.read().get(LoadBalancer, id)
        if balancer is None:
            return SETTLED
        if balancer.deleting or is_balancer_stopped(self._database.read(), id):
            try:
                await self._remove(balancer)
            except Exception as error:
                await self._note(id, problem=str(error))
                raise
            return SETTLED
        running = await self._sandboxes.generation(balancer_name(id)) == GENERATION
        if running and self._database.read().get(BalancerStatus, id) is None:
            self._forget(id)  # It has been on another host meanwhile.
        if not running:
            self._forget(id)
            await self._note(id, active=False, problem=self._restarts.problem(id))
            if wait := self._restarts.wait(id, GENERATION):
                return wait
        try:
            return await self._serve(balancer, running)
        except Exception as error:
            await self._note(id, problem=str(error))
            if running:
                raise
            return self._restarts.failed(id, error)

    async def clear(self, id: str) -> None:
        """Remove what this host has of a load balancer that is gone, or on another host."""
        self._forget(id)
        self._restarts.forget(id)
        await self._sandboxes.remove(balancer_name(id))
        self._site.namespace(balancer_name(id)).delete()

    def close(self) -> None:
        for id in list(self._applied):
            self._forget(id)

    async def _serve(self, balancer: LoadBalancer, running: bool) -> Outcome:
        id = balancer.id
        applied = self._applied.setdefault(id, Applied())
        tx = self._database.read()
        if tx.get(LoadBalancer, id) != balancer:
            return SETTLED  # The change has asked for another pass.
        plan = plan_balancer(tx, balancer)
        interfaces = [tx.require(NetworkInterface, a.interface_id) for a in balancer.attachments]
        ports = [port_of(tx, interface) for interface in interfaces]
        if not running:
            await self._start(balancer)
        if applied.interface_ids != (wanted := tuple(each.id for each in interfaces)):
            await self._wire(balancer, interfaces, ports)
            applied.interface_ids = wanted
        if applied.channel is None or not applied.channel.is_open:
            applied.channel = await self._connect(id)
        applied.channel.send(plan.orders)
        report = applied.channel.report
        if balancer.type == "network":
            await self._forward(id, plan, ports, report["health"])
        # First, or else what its last host saw would be shown again.
        await note_health(self._database, id, report["health"], self._site.host_id)
        await self._note(id, active=report["running"], problem=report["problem"])
        if report["problem"]:
            return Outcome(f"another try. {report['problem']}")
        return SETTLED if report["running"] else Outcome("HAProxy to start")

    async def _start(self, balancer: LoadBalancer) -> None:
        name = balancer_name(balancer.id)
        folder, namespace = self._sandboxes.folder(name), self._site.namespace(name)
        await self._sandboxes.stop(name, grace_seconds=0)
        await asyncio.to_thread(wiring.prepare_namespace, namespace)
        folder.mkdir(parents=True, exist_ok=True)
        spec = Spec(
            command=guest_command("balancer"),
            layers=await asyncio.to_thread(self._site.cache.layers, None),
            hostname="balancer",
            network=namespace.path,
            console=folder / "console",
            generation=GENERATION,
            # To connect from a client's address, where it ends TLS or adds the proxy protocol.
            capabilities=("NET_RAW",) if balancer.type == "network" else (),
            cpus=CPU_WEIGHT,
        )
        await self._sandboxes.start(name, spec)

    async def _connect(self, id: str) -> Channel:
        namespace = self._site.namespace(balancer_name(id))
        with suppress(TimeoutError):
            async with asyncio.timeout(ANSWER_SECONDS):
                while await self._sandboxes.generation(balancer_name(id)):
                    if channel := await Channel.open(namespace, waker.get()):
                        return channel
                    await asyncio.sleep(0.01)
                last_line = self._sandboxes.last_line(balancer_name(id))
                raise OSError(f"Its sandbox exited. {last_line}".strip())
        raise OSError(f"Its sandbox did not answer in {ANSWER_SECONDS} s.")

    async def _wire(
        self, balancer: LoadBalancer, interfaces: list[NetworkInterface], ports: list[Port]
    ) -> None:
        id = balancer.id
        namespace, ids = (
            self._site.namespace(balancer_name(id)),
            tuple(each.id for each in interfaces),
        )
        status = self._database.read().get(BalancerStatus, id) or BalancerStatus(id=id)
        await self._note(id, interface_ids=tuple(dict.fromkeys(status.interface_ids + ids)))
        wired = await asyncio.to_thread(wiring.wired_links, namespace)
        for interface, port in zip(interfaces, ports, strict=True):
            if port.link not in wired:
                await self._networks.plug(interface, namespace, port.link)
        await asyncio.to_thread(wiring.route_by_source, namespace, ports)
        for interface_id in set(status.interface_ids).difference(ids):
            await self._networks.unplug(balancer.vpc_id, interface_id)
        await self._note(id, interface_ids=ids)

    async def _forward(
        self, id: str, plan: BalancerPlan, ports: list[Port], health: Mapping[str, Health]
    ) -> None:
        applied, namespace = self._applied[id], self._site.namespace(balancer_name(id))
        forwarding = wiring.plan_forwarding(plan, ports, health)
        if forwarding != applied.forwarding:
            await asyncio.to_thread(wiring.forward, namespace, forwarding, applied.forwarding)
            applied.forwarding = forwarding

    async def _remove(self, balancer: LoadBalancer) -> None:
        id = balancer.id
        self._forget(id)
        self._restarts.forget(id)
        if status := self._database.read().get(BalancerStatus, id):
            await self._sandboxes.remove(balancer_name(id))
            for interface_id in status.interface_ids:
                await self._networks.unplug(balancer.vpc_id, interface_id)
            self._site.namespace(balancer_name(id)).delete()
            await note_health(self._database, id, {})
            await self._database.transact(lambda tx: tx.delete(status))

    def _forget(self, id: str) -> None:
        applied = self._applied.pop(id, None)
        if applied and applied.channel:
            applied.channel.close()

    async def _note(self, id: str, **seen: object) -> None:
        def write(tx: Transaction) -> None:
            if is_here(self._site, tx.require(LoadBalancer, id)):
                tx.update(tx.get(BalancerStatus, id) or BalancerStatus(id=id), **seen)

        await self._database.transact(write)
