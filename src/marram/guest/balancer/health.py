"""Decides each target's health by AWS's rules.

HAProxy's own checks forget a target's history at a reload, cannot pass a new target at its first
answer, and do not see gRPC's trailers.
"""

import asyncio
import time
from collections.abc import Callable, Mapping

from marram.guest.balancer.probes import HEALTHY, probe
from marram.linux.balancing import Check, Health, Pool, Server

FIRST_RETRY_SECONDS = 0.1
LAST_RETRY_SECONDS = 1.0


class Checks:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._health: dict[str, Health] = {}
        self._watches: dict[str, tuple[Check, asyncio.Task[None]]] = {}

    def follow(self, pools: Mapping[str, Pool]) -> dict[str, Health]:
        """Check these servers and no others. Returns their health as it is now."""
        wanted = {
            id: (server, pool["check"])
            for pool in pools.values()
            for id, server in pool["servers"].items()
            if not server["draining"]
        }
        for id, (check, task) in list(self._watches.items()):
            if id not in wanted or wanted[id][1] != check:
                task.cancel()
                del self._watches[id]
        for id in wanted.keys() - self._watches.keys():
            self._watches[id] = wanted[id][1], asyncio.create_task(self._watch(id, *wanted[id]))
        self._health = {id: health for id, health in self._health.items() if id in wanted}
        return dict(self._health)

    async def _watch(self, id: str, server: Server, check: Check) -> None:
        if id not in self._health:
            self._note(id, await _first_verdict(server, check))
            await asyncio.sleep(check["interval"])
        contrary = 0
        while True:
            due = time.monotonic() + check["interval"]
            result = await probe(server, check)
            contrary = contrary + 1 if result["state"] != self._health[id]["state"] else 0
            needed = check["healthy_threshold" if result == HEALTHY else "unhealthy_threshold"]
            if contrary in (0, needed):
                contrary = 0
                self._note(id, result)
            await asyncio.sleep(due - time.monotonic())

    def _note(self, id: str, health: Health) -> None:
        if health != self._health.get(id):
            self._health[id] = health
            self._on_change()


async def _first_verdict(server: Server, check: Check) -> Health:
    """A new target is asked often, but has as long to answer as the threshold would give it."""
    deadline = time.monotonic() + check["interval"] * (check["unhealthy_threshold"] - 1)
    delay = FIRST_RETRY_SECONDS
    while (result := await probe(server, check)) != HEALTHY and time.monotonic() < deadline:
        await asyncio.sleep(delay)
        delay = min(delay * 2, LAST_RETRY_SECONDS)
    return result
