"""A volume's device, and the filesystem on it. Only one that was read as blank is formatted."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from marram.guest.csi.driver import Failure
from marram.guest.csi.formats import format_command
from marram.guest.csi.node.commands import on_node
from marram.wire.errors import shown

BY_ID = "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_"
EDGE_BYTES = 4 * 1024 * 1024
"""How much of each end must be zeroes, where every format keeps its signature."""
_NOTHING_FOUND, _ERRORS_MENDED = 2, 1


class Device:
    def __init__(self, volume_id: str) -> None:
        if not re.fullmatch("vol-[0-9a-f]+", volume_id):
            raise Failure(f"{shown(volume_id)} is not the id of an EBS volume.")
        self.volume_id = volume_id
        self.path = Path(BY_ID + volume_id.replace("-", ""))

    async def size(self) -> int:
        return int(await on_node("blockdev", "--getsize64", self.path))

    async def mount(
        self, at: Path, filesystem: str, options: Sequence[str], settings: Mapping[str, str]
    ) -> None:
        """Formats a blank device, and grows a filesystem that is smaller than its device."""
        formatting, writable = format_command(filesystem, settings), "ro" not in options
        found = await self._contents()
        if found is None and writable:
            await on_node(*formatting, self.path)
        elif found != filesystem and not (filesystem == "ext4" and found in ("ext2", "ext3")):
            raise Failure(
                f"The volume {self.volume_id} holds {found or 'nothing'}, where {filesystem} was "
                "asked for. It is left as it is."
            )
        elif filesystem != "xfs" and writable:
            await self._prepare_ext()
        # A volume and its restored snapshot have one UUID, which xfs refuses in one kernel.
        options = [*options, "nouuid" if filesystem == "xfs" else "rw" if writable else "ro"]
        await on_node(
            "mount", "--types", filesystem, f"--options={','.join(options)}", self.path, at
        )
        if found == "xfs" and writable:
            await self.grow_mounted(at, filesystem)

    async def grow_mounted(self, at: Path, filesystem: str) -> None:
        if filesystem == "xfs":
            await on_node("xfs_growfs", "-d", at)
        elif await self.outgrew_ext():
            await on_node("resize2fs", self.path)

    async def outgrew_ext(self) -> bool:
        lines = (await on_node("dumpe2fs", "-h", self.path)).splitlines()
        facts = {name: value for name, _, value in (line.partition(b":") for line in lines)}
        return int(facts[b"Block count"]) * int(facts[b"Block size"]) < await self.size()

    async def _prepare_ext(self) -> None:
        """Unmounted, it can grow even on a node that may not grow a mounted one."""
        growing = await self.outgrew_ext()
        await on_node("e2fsck", "-fp" if growing else "-p", self.path, accept=(0, _ERRORS_MENDED))
        if growing:
            await on_node("resize2fs", self.path)

    async def _contents(self) -> str | None:
        """A filesystem's type, or words for anything else. None if it is blank."""
        report = await on_node("blkid", "-p", "-o", "export", self.path, accept=(0, _NOTHING_FOUND))
        facts = dict(line.partition(b"=")[::2] for line in report.splitlines())
        if b"TYPE" in facts:
            return facts[b"TYPE"].decode()
        if b"PTTYPE" in facts:
            return "a partition table"
        # blkid also finds nothing on a device that it cannot read, on which these reads fail.
        for offset in (0, await self.size() - EDGE_BYTES):
            place = (f"if={self.path}", f"skip={offset}B", f"count={EDGE_BYTES}B", "bs=1M")
            if await on_node("dd", *place, "status=none") != bytes(EDGE_BYTES):
                return "data that is not a filesystem"
        return None
