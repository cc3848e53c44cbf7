"""Keeps a machine running for each instance that should run, and records what it sees."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal, Protocol

from marram.cloud.database import Database
from marram.cloud.ec2.records import Instance, Machine, NetworkInterface, Vpc
from marram.cloud.ec2.volume_attachments import device_name, volumes_of
from marram.cloud.ec2.volume_links import VolumeExport, is_within_reach
from marram.cloud.ec2.volume_records import Volume
from marram.cloud.ec2.volumes import status_of
from marram.cloud.installation import installation_of
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.host.restarts import Restarts
from marram.host.vpc_plan import dns_address
from marram.reconcile.queue import SETTLED, Outcome

LEFT_DEAD = timedelta(seconds=30)
"""How long a group has to replace a machine that died, before it is started again in place."""


@dataclass(frozen=True)
class Plug:
    volume_id: str
    device: str
    """Its name in the machine's /dev."""
    size: int | None = None
    """In bytes, of a volume on another host, whose file here is longer than the volume."""


def granted_plug(tx: Transaction, volume: Volume) -> Plug | None:
    """The only way to a volume's data: an attachment of the epoch that its host now honours."""
    status, attachment = status_of(tx, volume), volume.attachment
    if attachment and attachment.epoch == status.epoch and status.attachment != "detached":
        export = tx.get(VolumeExport, volume.id)
        return Plug(volume.id, device_name(attachment.device), export.size if export else None)
    return None


@dataclass(frozen=True)
class Boot:
    instance: Instance
    interface: NetworkInterface
    dns: str
    authority: str
    """The certificate that signs for AWS's host names in a VPC."""
    generation: str
    plugs: tuple[Plug, ...]


class Driver(Protocol):
    """Every call may be repeated, or cut short by a crash.

    Calls that change one machine take effect in the order in which they were made. So a boot cannot
    give a machine a volume that a later call has taken away.
    """

    async def running(self, id: str) -> str | None:
        """The generation that it was booted with, if it runs. Its death wakes the caller."""

    async def boot(self, boot: Boot) -> None: ...

    async def halt(self, id: str) -> None:
        """Stop it, and keep its disk. Afterwards it reaches no volume."""

    async def remove(self, id: str) -> None: ...

    async def plug(self, id: str, plug: Plug) -> None:
        """If it runs, give it the volume, at the plug's size, or else at its file's."""

    async def unplug(self, id: str, plug: Plug, *, force: bool) -> bool:
        """Whether it has lost the volume. One that it is using is taken only by force."""

    async def mend(self, id: str) -> None:
        """If a call that was cut short has left it paused or frozen, let it go on."""

    async def snapshot(self, id: str, plug: Plug, target: Path) -> None:
        """Copy the volume as it is at one instant, or raise OSError."""


class Machines:
    def __init__(self, database: Database, driver: Driver) -> None:
        self._database = database
        self._driver = driver
        self._restarts = Restarts()
        self._seen_running: dict[str, str] = {}
        """Generations. One that is not here went down with its host, or while nobody watched."""
        self._deaths: dict[str, datetime] = {}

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
        self._seen_running.pop(id, None)
        self._deaths.pop(id, None)
        return SETTLED

    async def _keep_running(self, instance: Instance) -> Outcome:
        generation = instance.generation
        running = await self._driver.running(instance.id)
        if running is None and (left := self._left_dead(instance, generation)):
            await self._report(instance, "starting", "Its machine died.", dead=True)
            return Outcome("its group to replace it, since its machine died", left)
        if running != generation:
            # An instance stays `running` through a reboot that was asked for, as on AWS.
            if running is None:
                failure = _failed_volume(self._database.read(), instance)
                problem = failure or self._restarts.problem(instance.id)
                await self._report(instance, "starting", problem)
            if cause := _missing_volume(self._database.read(), instance):
                return Outcome(cause)
            if wait := self._restarts.wait(instance.id, generation):
                return wait
            try:
                await self._boot(instance, generation)
            except Exception as error:
                await self._report(instance, "starting", str(error))
                return self._restarts.failed(instance.id, error)
        self._seen_running[instance.id] = generation
        self._deaths.pop(instance.id, None)
        await self._report(instance, "running")
        return SETTLED

    def _left_dead(self, instance: Instance, generation: str) -> float:
        """For how many more seconds."""
        if not instance.group_key or self._seen_running.get(instance.id) != generation:
            return 0
        died = self._deaths.setdefault(instance.id, now())
        return max(0, (died + LEFT_DEAD - now()).total_seconds())

    async def _boot(self, instance: Instance, generation: str) -> None:
        await self._driver.halt(instance.id)
        tx = self._database.read()
        interface = tx.require(NetworkInterface, instance.interface_id)
        dns = dns_address(tx.require(Vpc, interface.vpc_id))
        authority = installation_of(tx).aws_ca_certificate
        for volume in (wanted := _wanted(tx, instance)):
            if not is_within_reach(tx, volume):
                raise OSError(f"Its volume {volume.id} is out of reach.")
        plugs = tuple(filter(None, (granted_plug(tx, each) for each in wanted)))
        await self._driver.boot(Boot(instance, interface, dns, authority, generation, plugs))

    async def _remove(self, id: str) -> None:
        if machine := self._database.read().get(Machine, id):
            try:
                await self._driver.remove(id)
            except Exception as error:
                problem = f"Its machine could not be removed. {error}"
                await self._database.transact(
                    lambda tx: tx.update(tx.require(Machine, id), problem=problem)
                )
                raise
            await self._database.transact(lambda tx: tx.delete(machine))

    async def _report(
        self,
        instance: Instance,
        state: Literal["starting", "running", "stopped"],
        problem: str | None = None,
        *,
        dead: bool = False,
    ) -> None:
        def write(tx: Transaction) -> None:
            if tx.require(Instance, instance.id).terminated:
                raise LookupError(f"{instance.id} was terminated meanwhile.")
            machine = tx.get(Machine, instance.id) or Machine(id=instance.id, state=state, starts=0)
            tx.update(machine, state=state, starts=instance.starts, problem=problem, dead=dead)

        await self._database.transact(write)


def _wanted(tx: Transaction, instance: Instance) -> list[Volume]:
    attached = volumes_of(tx, instance.id)
    return [volume for volume, attachment in attached if attachment.desired == "attached"]


def _missing_volume(tx: Transaction, instance: Instance) -> str | None:
    """A machine boots with all its volumes, since its user data may count on them."""
    for volume in _wanted(tx, instance):
        if not (granted_plug(tx, volume) and is_within_reach(tx, volume)):
            return f"its volume {volume.id}"
    return None


def _failed_volume(tx: Transaction, instance: Instance) -> str | None:
    for volume in _wanted(tx, instance):
        if (status := status_of(tx, volume)).state == "error":
            return f"Its volume {volume.id} failed. {status.problem}"
    return None
