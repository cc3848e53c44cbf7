"""The container driver: an instance as a privileged sandbox on an overlay of the node image."""

import asyncio
from collections import defaultdict
from pathlib import Path

from marram.blobs.folder import Blobs
from marram.cloud.ec2.records import console_blob
from marram.host.container_gpus import with_gpus
from marram.host.container_snapshots import ContainerSnapshots
from marram.host.container_volumes import ContainerVolumes
from marram.host.hardware import describe_hardware
from marram.host.machine_files import AUTHORITY as AUTHORITY
from marram.host.machine_files import kept_layers, own_files
from marram.host.machines import Boot, Plug
from marram.host.networks import Networks
from marram.host.sandboxes import Sandboxes, guest_command
from marram.host.site import Site
from marram.linux.disks import ensure_disk
from marram.linux.oci import Disk, Spec

# An overlay cannot hold another's upper layer, so these are real folders.
DATA_FOLDERS = {"/var/lib/containerd": "containerd", "/var/lib/kubelet": "kubelet"}


class ContainerDriver:
    def __init__(self, site: Site, sandboxes: Sandboxes, networks: Networks, blobs: Blobs) -> None:
        self._site = site
        self._sandboxes = sandboxes
        self._networks = networks
        self._blobs = blobs
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._volumes = ContainerVolumes(site, sandboxes)
        self._snapshots = ContainerSnapshots(site, sandboxes, self._turns)

    async def running(self, id: str) -> str | None:
        return await self._sandboxes.generation(id)

    async def boot(self, boot: Boot) -> None:
        id = boot.instance.id
        async with self._turns[id]:
            namespace = self._site.namespace(id)
            await asyncio.to_thread(namespace.create)
            await self._networks.plug(boot.interface, namespace)
            spec = await asyncio.to_thread(self._prepare, boot)
            spec = await asyncio.to_thread(self._volumes.equip, id, spec, boot.plugs)
            await self._sandboxes.start(id, spec)

    async def halt(self, id: str) -> None:
        async with self._turns[id]:
            await self._snapshots.let_go(id)
            await self._sandboxes.stop(id)
            self._site.namespace(id).delete()

    async def remove(self, id: str) -> None:
        async with self._turns[id]:
            await self._snapshots.let_go(id)
            await self._sandboxes.remove(id)
            self._site.namespace(id).delete()
        self._turns.pop(id, None)

    async def plug(self, id: str, plug: Plug) -> None:
        async with self._turns[id]:
            await self._snapshots.mend(id)
            await asyncio.to_thread(self._volumes.plug, id, plug)

    async def unplug(self, id: str, plug: Plug, *, force: bool) -> bool:
        async with self._turns[id]:
            await self._snapshots.mend(id)
            return await asyncio.to_thread(self._volumes.unplug, id, plug, force)

    async def mend(self, id: str) -> None:
        async with self._turns[id]:
            await self._snapshots.mend(id)

    async def snapshot(self, id: str, plug: Plug, target: Path) -> None:
        await self._snapshots.take(id, plug.volume_id, target)

    def _prepare(self, boot: Boot) -> Spec:
        instance = boot.instance
        folder = self._sandboxes.folder(instance.id)
        folder.mkdir(parents=True, exist_ok=True)
        disk = ensure_disk(folder / "disk.ext4", instance.root_volume.size_gib)
        spec = Spec(
            command=guest_command("machine"),
            layers=kept_layers(self._site.cache, instance, folder),
            hostname=instance.hostname,
            network=self._site.namespace(instance.id).path,
            console=self._blobs.path(console_blob(instance.id)),
            generation=boot.generation,
            privileged=True,
            disk=Disk(disk, DATA_FOLDERS),
            folders=_stand_ins(folder, own_files(boot)),
            read_only=describe_hardware(folder / "hardware", instance.cpus, instance.memory_mib),
            memory_mib=instance.memory_mib,
            cpus=instance.cpus,
        )
        return with_gpus(spec, self._site.devices, instance, folder / "gpus")


def _stand_ins(folder: Path, files: dict[str, str]) -> dict[str, Path]:
    paths = {inside: folder / Path(inside).name for inside in files}
    for inside, path in paths.items():
        path.write_text(files[inside])
        path.chmod(0o644)
    return paths
