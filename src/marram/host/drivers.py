"""Passes each call to the driver that the instance was launched for."""

from collections.abc import Mapping
from pathlib import Path

from marram.cloud.database import Database
from marram.cloud.ec2.records import DriverName, Instance
from marram.cloud.reconciling import unwatched
from marram.host.machines import Boot, Driver, Plug


class Drivers:
    def __init__(self, database: Database, drivers: Mapping[DriverName, Driver]) -> None:
        self._database = database
        self._drivers = drivers

    async def running(self, id: str) -> str | None:
        return await self._of(id).running(id)

    async def boot(self, boot: Boot) -> None:
        await self._drivers[boot.instance.driver].boot(boot)

    async def halt(self, id: str) -> None:
        await self._of(id).halt(id)

    async def remove(self, id: str) -> None:
        for driver in self._possible(id):
            await driver.remove(id)

    async def plug(self, id: str, plug: Plug) -> None:
        await self._of(id).plug(id, plug)

    async def unplug(self, id: str, plug: Plug, *, force: bool) -> bool:
        return all([await each.unplug(id, plug, force=force) for each in self._possible(id)])

    async def mend(self, id: str) -> None:
        await self._of(id).mend(id)

    async def snapshot(self, id: str, plug: Plug, target: Path) -> None:
        await self._of(id).snapshot(id, plug, target)

    def _of(self, id: str) -> Driver:
        return self._drivers[self._name(id) or "container"]

    def _possible(self, id: str) -> list[Driver]:
        """A host that returns may still run a machine whose record is gone."""
        name = self._name(id)
        return [self._drivers[name]] if name else list(self._drivers.values())

    def _name(self, id: str) -> DriverName | None:
        """None if the record is gone. It never changes, so the caller need not be woken."""
        with unwatched():
            instance = self._database.read().get(Instance, id)
        return instance.driver if instance else None
