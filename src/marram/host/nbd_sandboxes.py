"""What the sandboxes that run NBD programs have in common. Each one's generation is its ticket."""

import asyncio
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from marram.cloud.ec2.volume_links import VolumeExport
from marram.host.sandboxes import Sandboxes, write_files
from marram.host.site import Site
from marram.images.nbd import nbd_layers
from marram.linux.oci import Spec

START_SECONDS = 20.0
OWN_FOLDER = "/mnt"
KEY_FILE = f"{OWN_FOLDER}/key"
DATA_FILE = "/run/volume"
_PREFIX = "vol-"


def uri_of(export: VolumeExport) -> str:
    return f"nbds://{export.ticket}@{export.address}:{export.port}/?tls-psk-file={KEY_FILE}"


class NbdSandboxes:
    """Those of one role, by their volumes' ids."""

    role: str

    def __init__(self, site: Site) -> None:
        self._site = site
        self._sandboxes = Sandboxes(site)

    def volume_ids(self) -> list[str]:
        names = (name for name in self._sandboxes.ids() if name.startswith(_PREFIX))
        return [id for id, _, role in (name.rpartition("-") for name in names) if role == self.role]

    def exists(self, id: str) -> bool:
        return self._folder(id).exists()

    async def ticket(self, id: str) -> str | None:
        """That of the one that runs. Its exit wakes the caller."""
        return await self._sandboxes.generation(self._name(id)) if self.exists(id) else None

    async def remove(self, id: str) -> None:
        await self._sandboxes.remove(self._name(id))

    def last_words(self, id: str) -> str:
        return self._sandboxes.last_line(self._name(id))[-300:]

    async def _start(
        self,
        export: VolumeExport,
        command: tuple[str, ...],
        *,
        data: Path | None = None,
        nodes: Mapping[str, Path] = {},
        capabilities: tuple[str, ...] = (),
    ) -> None:
        name, folder = self._name(export.id), self._folder(export.id)
        layers = await asyncio.to_thread(nbd_layers, self._site.cache)
        await self._sandboxes.stop(name, grace_seconds=0)
        for left in (folder / "console", *self._own(export.id).glob("*")):
            left.unlink(missing_ok=True)
        own = write_files(self._own(export.id), {"key": f"{export.ticket}:{export.tls_key}\n"})
        spec = Spec(
            command=command,
            layers=layers,
            hostname=self.role,
            network=None,
            console=folder / "console",
            generation=export.ticket,
            folders={OWN_FOLDER: own} | ({DATA_FILE: data} if data else {}),
            nodes=nodes,
            # The volume's file is root's, and is all that it sees of the host's.
            capabilities=("DAC_OVERRIDE", *capabilities),
        )
        try:
            await self._sandboxes.start(name, spec)
        except OSError as error:
            raise OSError(self.last_words(export.id) or str(error)) from error

    async def _wait(self, id: str, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            if await self.ticket(id) is None:
                raise OSError(self.last_words(id) or f"Its NBD {self.role} exited.")
            if time.monotonic() > deadline:
                await self._sandboxes.stop(self._name(id), grace_seconds=0)
                raise OSError(f"Its NBD {self.role} had no answer in {START_SECONDS:.0f} s.")
            await asyncio.sleep(0.01)

    def _name(self, id: str) -> str:
        return f"{id}-{self.role}"

    def _folder(self, id: str) -> Path:
        return self._sandboxes.folder(self._name(id))

    def _own(self, id: str) -> Path:
        return self._folder(id) / "own"


async def stop_all(sandboxes: Sandboxes, grace_seconds: float) -> None:
    """Machines keep their volumes while they shut down, unless that is what they hang on."""
    last = [id for id in sandboxes.ids() if id.startswith(_PREFIX)]
    others = [id for id in sandboxes.ids() if id not in last]
    first = asyncio.gather(*(sandboxes.stop(id, grace_seconds) for id in others))
    await asyncio.wait([first], timeout=2 * grace_seconds)
    await asyncio.gather(first, *(sandboxes.stop(id, grace_seconds=0) for id in last))
