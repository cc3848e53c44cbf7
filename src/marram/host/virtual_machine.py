"""The virtual driver: an instance as a guest of QEMU, which runs in a sandbox with no privileges.

The sandbox sees the layers and the machine's own disk, and no other file of the host's.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.ec2.records import Instance, console_blob
from marram.cloud.ec2.volume_attachments import volumes_of
from marram.cloud.installation import Accel, Host
from marram.host import virtual_hardware as hardware
from marram.host.machine_files import kept_layers
from marram.host.machines import Boot, Plug
from marram.host.networks import Networks
from marram.host.passthrough import give_back_gpus, take_gpus
from marram.host.sandboxes import Sandboxes, guest_command
from marram.host.site import Site
from marram.host.virtual_boot import initramfs
from marram.host.virtual_link import TUN, hand_over
from marram.host.virtual_support import KVM
from marram.host.virtual_volumes import QemuVolumes, is_direct, open_disk, serial_of
from marram.host.volume_files import copy_data, require_room, volume_file
from marram.images.layer_disks import disk_of
from marram.images.virtual import KERNEL, NOT_CACHED, QEMU, has_virtual_layers, kernel_file
from marram.linux.disks import ensure_disk
from marram.linux.oci import SANDBOX_UID, Spec
from marram.linux.qmp import lines_to, monitor_at

SHUTDOWN_SECONDS = 60.0
START_SECONDS = 60.0
GUEST_SECONDS = {"link": 60.0, "release": 20.0, "flush": 20.0, "unlink": 2.0}
"""How long a guest has for each request. It answers none until it has booted."""
COPY_POLL_SECONDS = 0.05
INITRAMFS = "initramfs"
"""Its file is there until the guest is set going, which a crash may prevent."""
_INIT = "usr/lib/python3/dist-packages/marram/guest/virtual"


class VirtualDriver:
    def __init__(
        self, database: Database, site: Site, sandboxes: Sandboxes, networks: Networks, blobs: Blobs
    ) -> None:
        self._database = database
        self._site = site
        self._sandboxes = sandboxes
        self._networks = networks
        self._blobs = blobs
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._asking: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """Apart from the turns, so that a silent guest cannot put off its own end."""

    async def running(self, id: str) -> str | None:
        return None if self._is_unstarted(id) else await self._sandboxes.generation(id)

    async def boot(self, boot: Boot) -> None:
        id = boot.instance.id
        accel = self._database.read().require(Host, boot.instance.host_id).accel
        if accel is None:
            raise OSError("Its host no longer has KVM, and emulation was not asked for.")
        if not has_virtual_layers(self._site.cache):
            raise OSError(NOT_CACHED)
        async with self._turns[id]:
            namespace = self._site.namespace(id)
            await asyncio.to_thread(namespace.create)
            await self._networks.plug(boot.interface, namespace)
            await self._sandboxes.start(id, await asyncio.to_thread(self._prepare, boot, accel))
            try:
                await self._set_going(id, boot.plugs)
            except OSError as error:
                await self._sandboxes.stop(id, 0)
                said = self._blobs.tail(console_blob(id), 1000).decode(errors="replace")
                complaints = [line for line in said.splitlines() if line.startswith("qemu-system")]
                raise OSError(f"QEMU did not start. {(complaints or [str(error)])[-1]}") from error

    async def halt(self, id: str) -> None:
        async with self._turns[id]:
            await self._sandboxes.stop(id, 0 if self._is_unstarted(id) else SHUTDOWN_SECONDS)
            await self._clear_up(id)

    async def remove(self, id: str) -> None:
        attached = volumes_of(self._database.read(), id)
        if any(not attachment.delete_on_termination for _, attachment in attached):
            await self.halt(id)  # The guest's memory may hold data for volumes that outlive it.
        async with self._turns[id]:
            await self._sandboxes.remove(id)
            await self._clear_up(id)
        self._turns.pop(id, None)
        self._asking.pop(id, None)

    async def plug(self, id: str, plug: Plug) -> None:
        async with self._volumes(id) as volumes:
            if volumes is None:
                return
            await volumes.plug(plug, volume_file(self._site, plug.volume_id))
        if not await self._ask(id, "link", plug) and await self.running(id):
            raise OSError(f"The guest of {id} has not taken up the device.")

    async def unplug(self, id: str, plug: Plug, *, force: bool) -> bool:
        async with self._volumes(id) as volumes:
            if volumes is None or not await volumes.has(plug):
                return True
        if not await self._ask(id, "unlink" if force else "release", plug) and not force:
            return False
        async with self._volumes(id) as volumes:
            if volumes:
                await volumes.unplug(plug)
        return True

    async def mend(self, id: str) -> None:
        async with self._volumes(id) as volumes:
            if volumes:
                await volumes.mend()

    async def snapshot(self, id: str, plug: Plug, target: Path) -> None:
        await self._ask(id, "flush", plug)
        try:
            await self._copy(id, plug, target)
        except ConnectionError:  # It stopped or rebooted meanwhile.
            await self._copy(id, plug, target)

    async def _clear_up(self, id: str) -> None:
        self._site.namespace(id).delete()
        await asyncio.to_thread(give_back_gpus, self._site, id)

    async def _copy(self, id: str, plug: Plug, target: Path) -> None:
        require_room(self._site)
        async with self._volumes(id) as volumes:
            if volumes is None or (slot := await volumes.begin_copy(plug, target)) is None:
                await copy_data(self._site, plug.volume_id, target)
                return
        while True:
            await asyncio.sleep(COPY_POLL_SECONDS)
            async with self._volumes(id) as volumes:
                if volumes is None:
                    raise ConnectionError(f"{id} stopped.")
                if await volumes.finish_copy(slot):
                    return
                try:
                    require_room(self._site)
                except OSError:
                    await volumes.end_copy(slot)
                    raise

    def _prepare(self, boot: Boot, accel: Accel) -> Spec:
        instance, cache = boot.instance, self._site.cache
        folder, namespace = self._sandboxes.folder(instance.id), self._site.namespace(instance.id)
        folder.mkdir(parents=True, exist_ok=True)
        root = ensure_disk(folder / "disk.ext4", instance.root_volume.size_gib)
        os.chown(root, SANDBOX_UID, SANDBOX_UID)
        with os.fdopen(open_disk(root), "rb", buffering=0) as file:
            direct = is_direct(file.fileno())
        disks = [disk_of(cache, layer) for layer in self._layers(instance, folder)]
        link = hand_over(namespace, boot.interface.mac)
        (folder / INITRAMFS).write_bytes(initramfs(cache, boot, link.gateway, len(disks)))
        (folder / INITRAMFS).chmod(0o644)
        gpus = take_gpus(self._site, instance)
        options = hardware.qemu_options(
            instance, accel, link, len(disks), direct=direct, passed=gpus.addresses
        )
        own_nodes = (TUN, KVM) if accel == "kvm" else (TUN,)
        return Spec(
            command=guest_command("hypervisor", *options),
            layers=(cache.tree(QEMU), *cache.layers(None)),
            hostname=instance.id,
            network=namespace.path,
            console=self._blobs.path(console_blob(instance.id)),
            generation=boot.generation,
            folders={hardware.ROOT_FILE: root},
            read_only={
                hardware.KERNEL_FILE: kernel_file(cache),
                hardware.INITRAMFS_FILE: folder / INITRAMFS,
                **{hardware.layer_file(index): disk for index, disk in enumerate(disks)},
            },
            nodes={str(node): node for node in own_nodes} | gpus.nodes,
            # VFIO pins the guest's memory.
            capabilities=("IPC_LOCK",) if gpus.addresses else (),
            memory_mib=instance.memory_mib + hardware.overhead_mib(instance, accel),
            cpus=instance.cpus,
        )

    def _layers(self, instance: Instance, folder: Path) -> list[Path]:
        cache = self._site.cache
        layers = [cache.tree(KERNEL), *kept_layers(cache, instance, folder)]
        if any((layer / _INIT).is_dir() for layer in layers):
            return layers
        # Its image is from a Marram that had no virtual machines.
        return [cache.layers(None)[0], *layers]

    async def _set_going(self, id: str, plugs: tuple[Plug, ...]) -> None:
        async with self._sockets(id) as folder, asyncio.timeout(START_SECONDS):
            if folder is None:
                raise OSError("It exited at once.")
            while not os.access(hardware.MONITOR, os.F_OK, dir_fd=folder):
                if await self._sandboxes.generation(id) is None:
                    raise OSError("It exited at once.")
                await asyncio.sleep(0.02)
            async with monitor_at(folder, hardware.MONITOR) as monitor:
                for plug in plugs:
                    await QemuVolumes(monitor).plug(plug, volume_file(self._site, plug.volume_id))
                await monitor("cont")
        (self._sandboxes.folder(id) / INITRAMFS).unlink()

    def _is_unstarted(self, id: str) -> bool:
        return (self._sandboxes.folder(id) / INITRAMFS).exists()

    async def _ask(self, id: str, action: str, plug: Plug) -> bool:
        """Whether the guest says that it did that. It may be hung, or lying."""
        nonce = os.urandom(8).hex()
        request = {"id": nonce, "action": action, "serial": serial_of(plug), "device": plug.device}
        with suppress(OSError):
            async with (
                asyncio.timeout(GUEST_SECONDS[action]),
                self._asking[id],
                self._sockets(id) as folder,
            ):
                if folder is not None:
                    async with lines_to(folder, hardware.AGENT) as guest:
                        guest.send(request)
                        # One answer may be left over from a request that was given up.
                        for _ in range(2):
                            if (answer := await guest.receive()).get("id") == nonce:
                                return answer.get("done") is True
        return False

    @asynccontextmanager
    async def _volumes(self, id: str) -> AsyncIterator[QemuVolumes | None]:
        """In the machine's turn. None if it does not run."""
        async with self._turns[id]:
            if self._is_unstarted(id):
                await self._sandboxes.stop(id, 0)
            async with self._sockets(id) as folder:
                if folder is None:
                    yield None
                else:
                    async with monitor_at(folder, hardware.MONITOR) as monitor:
                        yield QemuVolumes(monitor)

    @asynccontextmanager
    async def _sockets(self, id: str) -> AsyncIterator[int | None]:
        """Their folder, which is in the sandbox's memory."""
        folder = None
        if running := await asyncio.to_thread(self._sandboxes.runc.find, id):
            with suppress(FileNotFoundError):
                folder = os.open(f"/proc/{running.pid}/root{hardware.SOCKETS}", os.O_DIRECTORY)
        try:
            yield folder
        finally:
            if folder is not None:
                os.close(folder)
