"""Stands in for runc, the processes that it starts, their disks and their loop devices."""

import asyncio
import itertools
import math
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

from marram.host import aborted_disks, hardware, sandboxes
from marram.host.container_volumes import ContainerVolumes
from marram.host.site import Site
from marram.images.cache import Cache
from marram.images.releases import RELEASES
from marram.linux import disks
from marram.linux.commands import CommandFailed
from marram.linux.oci import Spec
from marram.linux.runc import Runc, Running
from tests.faults.harness.patching import replace


class NamedLayers(Cache):
    """It has every layer, by name alone."""

    def minors(self):
        return list(RELEASES)

    def layers(self, minor):
        return (Path(str(minor)),)

    def image_layers(self, minor, names):
        return (Path(minor), *map(Path, names))


@dataclass
class Sandbox:
    name: str
    folder: Path
    spec: Spec
    pid: int
    exited: asyncio.Future = field(default_factory=asyncio.Future)

    @property
    def runs(self):
        return not self.exited.done()

    def kill(self):
        if self.runs:
            self.exited.set_result(None)


class Containers:
    def __init__(self, patch, steps, networking, on_start):
        self.sandboxes = {}
        """Those that runc knows, dead or alive."""
        self.plugged = {}
        """The machine that reaches each volume."""
        self.read_only = set()
        """The machines whose root disk has given up, until they boot again."""
        self._steps, self._networking, self._on_start = steps, networking, on_start
        self._pids = itertools.count(2)
        for kind, names in (
            (Runc, ("start", "find", "delete")),
            (ContainerVolumes, ("equip", "plug", "unplug")),
        ):
            for name in names:
                patch.setattr(kind, name, getattr(self, name))
        patch.setattr(Runc, "thaw", self.thaw)
        patch.setattr(Runc, "loops", lambda _, name: None)
        patch.setattr(Site, "runc", Path("runc"))
        patch.setattr(sandboxes, "Process", lambda pid: _Process(self._with_pid(pid), steps))
        patch.setattr(aborted_disks, "_aborts", lambda: dict.fromkeys(self.read_only, math.inf))
        patch.setattr(aborted_disks, "disks_of", _root_disk)
        patch.setattr(sandboxes.Sandboxes, "started_ids", lambda _: list(self.sandboxes))
        replace(patch, hardware.describe_hardware, lambda *_: {})
        replace(patch, disks.ensure_disk, lambda path, size_gib: path.touch() or path)

    def lose_power(self):
        for sandbox in self.sandboxes.values():
            sandbox.kill()
        self.plugged.clear()

    def facts(self):
        for name, sandbox in self.sandboxes.items():
            spec = sandbox.spec
            state = "runs" if sandbox.runs else "is dead"
            yield f"the sandbox {name} {state}, as {spec.generation} on {spec.layers[0]}"
        yield from (f"{machine} reaches {volume}" for volume, machine in self.plugged.items())

    def start(self, name, bundle, spec):
        if name in self.sandboxes:
            raise CommandFailed(f"The sandbox did not start: {name} exists.")
        if spec.network and spec.network.name not in self._networking.stacks:
            raise CommandFailed(f"The sandbox did not start: there is no {spec.network}.")
        spec.console.touch()
        (bundle / "config.json").touch()
        self.sandboxes[name] = Sandbox(name, bundle, spec, next(self._pids))
        self._on_start(self.sandboxes[name])

    def find(self, name):
        sandbox = self.sandboxes.get(name)
        return Running(sandbox.pid, sandbox.spec.generation) if sandbox and sandbox.runs else None

    def thaw(self, name, volume=None):
        """Nothing here is ever frozen."""

    def delete(self, name):
        if sandbox := self.sandboxes.pop(name, None):
            sandbox.kill()
        self.read_only.discard(name)
        self.plugged = {volume: id for volume, id in self.plugged.items() if id != name}

    def equip(self, id, spec, plugs):
        for plug in plugs:
            self._bind(id, plug)
        return spec

    def plug(self, id, plug):
        if self.find(id):
            self._bind(id, plug)

    def unplug(self, id, plug, force):
        if self.plugged.get(plug.volume_id) == id:
            del self.plugged[plug.volume_id]
        return True

    def _bind(self, id, plug):
        if self.plugged.setdefault(plug.volume_id, id) != id:
            self._steps.broken.append(f"{plug.volume_id} was given to two machines.")

    def _with_pid(self, pid):
        for sandbox in self.sandboxes.values():
            if sandbox.pid == pid and sandbox.runs:
                return sandbox
        raise ProcessLookupError(pid)


def _root_disk(runc, id):
    """Its device has the machine's name."""
    return {"root": SimpleNamespace(device=SimpleNamespace(node=Path(id)))}


class _Process:
    def __init__(self, sandbox, steps):
        self.exited = sandbox.exited
        self._sandbox, self._steps = sandbox, steps

    async def end(self, grace_seconds):
        await self._steps.take("kill a sandbox", self._sandbox.kill, OSError)
        await asyncio.sleep(0)
