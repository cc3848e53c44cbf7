"""Runs HAProxy. Servers change through its runtime API, and all else by a seamless reload."""

import asyncio
import os
import re
import signal
import socket
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path

from marram.guest.console import complain
from marram.linux.balancing import FOLDER, Health, Orders, Pool, Server, serving, shunned

CONFIGURATION = Path(FOLDER, "haproxy.cfg")
MASTER = Path(FOLDER, "master.sock")
LOG = Path(FOLDER, "haproxy.log")
"""What it has said since the last change."""
ANSWER_SECONDS = 60


class HAProxy:
    """Its failures are OSErrors, after which `follow` may be called again."""

    def __init__(self, on_exit: Callable[[], None]) -> None:
        self.running = False
        self._on_exit = on_exit
        self._keeper: asyncio.Task[str] | None = None
        self._loaded: object = None
        self._pools: Mapping[str, Pool] = {}
        self._files: set[str] = set()
        self._enabled: dict[str, bool] = {}
        """Each server that the newest worker has, as `pool/id`."""
        self._to_cut_if_removed: set[str] = set()
        self._shunned: set[str] = set()

    async def follow(self, orders: Orders, health: Mapping[str, Health]) -> None:
        pools = orders["pools"]
        settings = [(pool["section"], pool["server_options"]) for pool in pools.values()]
        structure = orders["configuration"], settings
        LOG.write_bytes(b"")
        try:
            if not self.running or structure != self._loaded:
                _check_ports(orders["ports"])
                wanted = _wanted_servers(pools, health)
                self._write(orders, wanted)
                await (self._reload() if self.running else self._start())
                self._loaded, self._pools, self._enabled = structure, pools, wanted
        finally:
            # A configuration that is refused does not hold up the targets of the one in effect.
            if self.running:
                self._pools = {name: pools.get(name, old) for name, old in self._pools.items()}
                await self._follow_servers(self._pools, health)

    async def _follow_servers(
        self, pools: Mapping[str, Pool], health: Mapping[str, Health]
    ) -> None:
        wanted = _wanted_servers(pools, health)
        try:
            await self._add_and_switch(pools, wanted)
            await self._cut(pools, health)
            await self._delete_all_but(wanted)
        except OSError:
            # What the worker has is now in doubt, and a reload settles it.
            self._loaded = None
            raise

    def _write(self, orders: Orders, wanted: Mapping[str, bool]) -> None:
        for name in self._files - orders["files"].keys():
            Path(FOLDER, name).unlink(missing_ok=True)  # Its write may have failed.
        self._files = set(orders["files"])
        for name, text in orders["files"].items():
            Path(FOLDER, name).write_bytes(text.encode())
        lines = [orders["configuration"]]
        for name, pool in orders["pools"].items():
            lines.append(pool["section"])
            for id, server in pool["servers"].items():
                state = "enabled" if wanted[f"{name}/{id}"] else "disabled"
                lines.append(f"  server {id} {_described(pool, server)} {state}")
        CONFIGURATION.write_text("\n".join(lines) + "\n")

    async def _start(self) -> None:
        self._keeper = asyncio.create_task(self._keep())
        while not self._keeper.done():
            with suppress(OSError):
                if "Uptime" in await _ask("@1 show info"):
                    self.running = not self._keeper.done()
                    return
            await asyncio.sleep(0.01)
        raise OSError(f"HAProxy did not start: {self._keeper.result()}")

    async def _keep(self) -> str:
        """Returns HAProxy's last words."""
        command = ("haproxy", "-W", "-S", MASTER, "-f", CONFIGURATION)
        with LOG.open("ab") as output:
            process = await asyncio.create_subprocess_exec(
                *command, stdout=output, stderr=output, start_new_session=True
            )
        status = await process.wait()
        # Workers that outlived their master would share the ports with the next one's.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        cause = _alerts(LOG.read_text(errors="replace")) or f"exit status {status}"
        complain(f"haproxy exited: {cause}")
        if self.running:
            self.running = False
            self._on_exit()
        return cause

    async def _reload(self) -> None:
        answer = await _ask("reload")
        if not answer.startswith("Success=1"):
            raise OSError(f"HAProxy refused the change: {_alerts(answer)}")

    async def _add_and_switch(self, pools: Mapping[str, Pool], wanted: Mapping[str, bool]) -> None:
        for key in wanted.keys() - self._enabled.keys():
            name, id = key.split("/")
            described = _described(pools[name], pools[name]["servers"][id])
            await _command(f"add server {key} {described}", "New server registered.")
            self._enabled[key] = False
        # Servers come before others go, so that a pool is never empty in between.
        for state, enabled in (("ready", True), ("maint", False)):
            for key in self._enabled:
                if wanted.get(key, False) == enabled != self._enabled[key]:
                    await _command(f"set server {key} state {state}")
                    self._enabled[key] = enabled

    async def _cut(self, pools: Mapping[str, Pool], health: Mapping[str, Health]) -> None:
        unhealthy = {
            f"{name}/{id}"
            for name, pool in pools.items()
            if pool["cuts_unhealthy"]
            for id in shunned(pool, health)
        }
        # The connections of a whole pool that no rule leads to any more are left to end.
        gone = self._to_cut_if_removed - _wanted_servers(pools, health).keys()
        removed = {key for key in gone if key.partition("/")[0] in pools}
        for key in removed | (unhealthy - self._shunned):
            await _end_sessions(key)
        self._shunned = unhealthy
        self._to_cut_if_removed = {
            f"{name}/{id}"
            for name, pool in pools.items()
            if pool["cuts_removed"]
            for id in pool["servers"]
        }

    async def _delete_all_but(self, wanted: Mapping[str, bool]) -> None:
        """One that still has connections stays, disabled, until a later change."""
        for key in self._enabled.keys() - wanted.keys():
            if await _ask(f"@1 del server {key}") == "Server deleted.":
                del self._enabled[key]


def _check_ports(ports: list[int]) -> None:
    """A reload that cannot have one port would close all the others while it tried."""
    for port in ports:
        with socket.socket() as trial:
            for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
                trial.setsockopt(socket.SOL_SOCKET, option, 1)
            try:
                trial.bind(("", port))
            except OSError as error:
                raise OSError(f"Cannot listen on port {port}: {error.strerror}.") from None


def _wanted_servers(pools: Mapping[str, Pool], health: Mapping[str, Health]) -> dict[str, bool]:
    wanted: dict[str, bool] = {}
    for name, pool in pools.items():
        in_service = set(serving(pool, health))
        wanted |= {f"{name}/{id}": id in in_service for id in pool["servers"]}
    return wanted


def _described(pool: Pool, server: Server) -> str:
    return f"{server['address']}:{server['port']} {pool['server_options']}"


async def _end_sessions(key: str) -> None:
    await _ask(f"@1 shutdown sessions server {key}")
    # A worker from before a reload no longer knows its servers by name.
    name, id = key.split("/")
    old_workers = (await _ask("show proc")).partition("# old workers")[2]
    for pid in re.findall(r"^(\d+) +worker", old_workers, re.M):
        sessions = await _ask(f"@!{pid} show sess")
        for session in re.findall(rf"^(0x\w+): .* be={name} srv={id} ", sessions, re.M):
            await _ask(f"@!{pid} shutdown session {session}")


async def _command(line: str, success: str = "") -> None:
    if (answer := await _ask(f"@1 {line}")) != success:
        raise OSError(f"HAProxy refused `{line}`: {answer}")


async def _ask(line: str) -> str:
    async with asyncio.timeout(ANSWER_SECONDS):
        reader, writer = await asyncio.open_unix_connection(MASTER)
        with closing(writer):
            writer.write(line.encode() + b"\n")
            writer.write_eof()
            return (await reader.read()).decode(errors="replace").strip()


def _alerts(log: str) -> str:
    return " ".join(re.findall(r"^\[ALERT\] +\(\d+\) : (.*)", log, re.M)[:3])
