"""Volumes in a real QEMU that has no guest, and so never gives a device up."""

import asyncio
import fcntl
import os
import socket
import subprocess
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from marram.host.machines import Plug
from marram.host.virtual_volumes import BUS, QemuVolumes
from marram.images.cache import Cache
from marram.images.recipes import DEBIAN
from marram.images.virtual import QEMU, on_host
from marram.linux.disks import ensure_disk
from marram.linux.qmp import MAX_LINE_BYTES, Refused, lines_to, monitor_at
from tests.support.installation import CACHE, run

MIB = 1 << 20
SHUT_DOWN = 0x8004587D
"""Makes a file system fail all I/O from now on."""
PLUG = Plug("vol-0123456789abcdef0", "sdf")


class Killed(Exception):
    pass


@pytest.fixture
def folder(tmp_path):
    descriptor = os.open(tmp_path, os.O_DIRECTORY)
    yield descriptor
    os.close(descriptor)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "volume").write_bytes(b"\1" * MIB)
    os.truncate(tmp_path / "volume", 64 * MIB)
    return tmp_path / "volume"


@pytest.fixture
async def monitor(tmp_path, folder):
    layer, debian = Cache(CACHE).tree(QEMU), Cache(CACHE).tree(DEBIAN)
    halts = tmp_path / "bios"
    halts.write_bytes(b"\xf4" * 65536)
    command = [
        *on_host(layer / "usr/bin/qemu-system-x86_64", layer, debian),
        *("-L", layer / "usr/share/qemu", "-bios", halts, "-nodefaults", "-display", "none"),
        *("-machine", "q35", "-accel", "tcg", "-m", "16", "-device", f"pcie-pci-bridge,id={BUS}"),
        *("-qmp", "unix:monitor,server=on,wait=off"),
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as qemu:
        try:
            while qemu.poll() is None and not (tmp_path / "monitor").exists():
                await asyncio.sleep(0.02)
            async with monitor_at(folder, "monitor") as monitor:
                monitor.pid = qemu.pid
                yield monitor
        finally:
            qemu.kill()


def dying_at(step, monitor):
    steps = count()

    async def call(*arguments, **more):
        if next(steps) == step:
            raise Killed
        return await monitor(*arguments, **more)

    return QemuVolumes(call)


async def sizes(monitor):
    return [each["inserted"]["image"]["virtual-size"] for each in await monitor("query-block")]


async def write(monitor, byte):
    """As the guest would, through the newest device."""
    device = (await monitor("query-block"))[-1]["qdev"]
    line = f'qemu-io -d {device} "write -P {byte} 0 4k"'
    await monitor("human-monitor-command", {"command-line": line})


def has_open(monitor, file):
    return file in [each.readlink() for each in Path(f"/proc/{monitor.pid}/fd").iterdir()]


async def test_a_guest_that_keeps_the_device_loses_the_volume(monitor, file):
    volumes = QemuVolumes(monitor)
    await volumes.plug(PLUG, file)
    await write(monitor, 2)
    await volumes.unplug(PLUG)
    await write(monitor, 3)
    assert (file.read_bytes()[0], has_open(monitor, file)) == (2, False)
    await volumes.plug(PLUG, file)
    assert await sizes(monitor) == [0, 64 * MIB]


async def test_a_file_that_has_broken_cannot_grow_but_can_be_taken_away(monitor, tmp_path):
    place, volumes = tmp_path / "mounted", QemuVolumes(monitor)
    place.mkdir()
    run("mount", "-o", "loop", ensure_disk(tmp_path / "disk", 1), place)
    try:
        with (place / "volume").open("wb") as file:
            file.truncate(64 * MIB)
            await volumes.plug(replace(PLUG, size=MIB), place / "volume")
            await write(monitor, 2)
            fcntl.ioctl(file, SHUT_DOWN, (2).to_bytes(4, "little"))
        with pytest.raises(Refused, match="flushing"):
            await volumes.plug(replace(PLUG, size=2 * MIB), place / "volume")
        assert (await monitor("query-status"))["running"]
        await volumes.unplug(PLUG)
        assert not has_open(monitor, place / "volume")
    finally:
        run("umount", "--lazy", place)


@pytest.mark.parametrize("last", ["stop", "blockdev-reopen", "block_resize"])
async def test_a_guest_goes_on_when_its_file_breaks_during_a_growth(monitor, tmp_path, last):
    async def dying(command, *arguments, **more):
        answer = await monitor(command, *arguments, **more)
        if command == last:
            raise Killed
        return answer

    place, volumes = tmp_path / "mounted", QemuVolumes(monitor)
    place.mkdir()
    run("mount", "-o", "loop", ensure_disk(tmp_path / "disk", 1), place)
    try:
        with (place / "volume").open("wb") as file:
            file.truncate(64 * MIB)
            await volumes.plug(replace(PLUG, size=MIB), place / "volume")
            with pytest.raises(Killed):
                await QemuVolumes(dying).plug(replace(PLUG, size=2 * MIB), place / "volume")
            fcntl.ioctl(file, SHUT_DOWN, (2).to_bytes(4, "little"))
        assert not (await monitor("query-status"))["running"]
        with suppress(Refused):
            await volumes.mend()
        assert (await monitor("query-status"))["running"]
        await volumes.unplug(PLUG)
        assert not has_open(monitor, place / "volume")
    finally:
        run("umount", "--lazy", place)


async def test_a_plug_and_an_unplug_can_be_cut_short_at_any_step(monitor, file):
    volumes = QemuVolumes(monitor)
    for step in range(12):
        with suppress(Killed):
            await dying_at(step, monitor).plug(PLUG, file)
        await volumes.plug(PLUG, file)
        assert await sizes(monitor) == [0] * step + [64 * MIB]
        with suppress(Killed):
            await dying_at(step, monitor).unplug(PLUG)
        await volumes.unplug(PLUG)
        assert not has_open(monitor, file)


async def test_a_longer_file_shows_only_the_volume_however_its_growth_is_cut_short(monitor, file):
    volumes = QemuVolumes(monitor)
    await volumes.plug(replace(PLUG, size=MIB), file)
    for step in range(2, 22):
        grown = replace(PLUG, size=step * MIB)
        with suppress(Killed):
            await dying_at(step, monitor).plug(grown, file)
        await volumes.plug(grown, file)
        assert await sizes(monitor) == [grown.size]
        assert (await monitor("query-status"))["running"]
        await write(monitor, step)
        assert (file.read_bytes()[0], file.stat().st_size) == (step, 64 * MIB)


async def test_a_copy_begins_afresh_after_one_that_was_left(monitor, file, tmp_path):
    volumes, target = QemuVolumes(monitor), tmp_path / "copy"
    target.touch()
    await volumes.plug(PLUG, file)
    await volumes.begin_copy(PLUG, target)
    await write(monitor, 7)
    slot = await volumes.begin_copy(PLUG, target)
    while not await volumes.finish_copy(slot):
        await asyncio.sleep(0.01)
    assert target.read_bytes() == file.read_bytes()
    assert target.stat().st_blocks * 512 < 4 * MIB
    assert not has_open(monitor, target)


async def test_a_link_to_another_socket_and_an_endless_line_are_refused(tmp_path, folder):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"/proc/self/fd/{folder}/socket")
        server.listen()
        (tmp_path / "link").symlink_to("socket")
        with pytest.raises(OSError):
            async with lines_to(folder, "link"):
                pass
        async with lines_to(folder, "socket") as lines:
            with server.accept()[0] as peer, pytest.raises(ConnectionError, match="too long"):
                flood = asyncio.to_thread(peer.sendall, b"x" * (MAX_LINE_BYTES + 70_000))
                await asyncio.gather(flood, lines.receive())
