"""Keeps a machine running for each instance that should run, and records what it sees."""

from dataclasses import dataclass
from typing import Literal, Protocol

from marram.cloud.database import Database
from marram.cloud.ec2.records import Instance, Machine, NetworkInterface, Vpc
from marram.cloud.installation import installation_of
from marram.cloud.transaction import Transaction
from marram.host.restarts import Restarts
from marram.host.vpc_plan import dns_address
from marram.reconcile.queue import SETTLED, Outcome


@dataclass(frozen=True)
class Boot:
    instance: Instance
    interface: NetworkInterface
    dns: str
    authority: str
    """The certificate that signs for AWS's host names in a VPC."""
    generation: str


class Driver(Protocol):
    """Every call may be repeated, or cut short by a crash."""

    async def running(self, id: str) -> str | None:
        """The generation that it was booted with, if it runs. Its death wakes the caller."""

    async def boot(self, boot: Boot) -> None: ...

    async def halt(self, id: str) -> None:
        """Stop it, and keep its disk."""

    async def remove(self, id: str) -> None: ...


class Machines:
    def __init__(self, database: Database, driver: Driver) -> None:
        self._database = database
        self._driver = driver
        self._restarts = Restarts()

    async def reconcile(self, id: str) -> Outcome:
        instance = self._database.read().get(Instance, id)
        if instance is None or instance.desired == "terminated":
            await self._remove(id)
        elif instance.desired == "stopped":
            await self._driver.halt(id)
            await self._report(instance, "stopped")
        else:
            return await self._keep_running(instance)
        self._restarts.forget(id)
        return SETTLED

    async def _keep_running(self, instance: Instance) -> Outcome:
        generation = f"{instance.starts}.{instance.reboots}"
        running = await self._driver.running(instance.id)
        if running != generation:
            # An instance stays `running` through a reboot that was asked for, as on AWS.
            if running is None:
                await self._report(instance, "starting", self._restarts.problem(instance.id))
            if wait := self._restarts.wait(instance.id, generation):
                return wait
            try:
                await self._boot(instance, generation)
            except Exception as error:
                await self._report(instance, "starting", str(error))
                return self._restarts.failed(instance.id, error)
        await self._report(instance, "running")
        return SETTLED

    async def _boot(self, instance: Instance, generation: str) -> None:
        await self._driver.halt(instance.id)
        tx = self._database.read()
        interface = tx.require(NetworkInterface, instance.interface_id)
        dns = dns_address(tx.require(Vpc, interface.vpc_id))
        authority = installation_of(tx).aws_ca_certificate
        await self._driver.boot(Boot(instance, interface, dns, authority, generation))

    async def _remove(self, id: str) -> None:
        if machine := self._database.read().get(Machine, id):
            await self._driver.remove(id)
            await self._database.transact(lambda tx: tx.delete(machine))

    async def _report(
        self,
        instance: Instance,
        state: Literal["starting", "running", "stopped"],
        problem: str | None = None,
    ) -> None:
        def write(tx: Transaction) -> None:
            if tx.require(Instance, instance.id).terminated:
                raise LookupError(f"{instance.id} was terminated meanwhile.")
            machine = tx.get(Machine, instance.id) or Machine(id=instance.id, state=state, starts=0)
            tx.update(machine, state=state, starts=instance.starts, problem=problem)

        await self._database.transact(write)
