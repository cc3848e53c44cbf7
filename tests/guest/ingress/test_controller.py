"""When the controller acts at all."""

import asyncio
from collections import Counter

from marram.guest.ingress.context import Patience
from marram.guest.ingress.controller import Controller
from marram.guest.ingress.settings import Settings
from marram.kube.objects import KubeError


class Outside:
    """An empty cluster that stops answering once it has been listed, and an empty AWS."""

    def __init__(self):
        self.is_cut_off, self.calls = True, Counter()

    async def get(self, path):
        if path == "/version" and self.is_cut_off:
            self.calls["unanswered"] += 1
            raise KubeError("No answer.")
        return {"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": 1}, "items": []}

    async def watch(self, path, since):
        yield await asyncio.Future()

    async def list(self, service, operation, key, **request):
        self.calls["aws"] += 1
        return []


def test_it_leaves_aws_alone_while_its_cluster_does_not_answer(monkeypatch):
    monkeypatch.setattr(Patience, "SHORTEST_SECONDS", 0)
    outside = Outside()

    async def until(condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0)

    async def scene():
        running = asyncio.create_task(Controller(outside, outside, Settings("main", "vpc")).run())
        await until(lambda: outside.calls.total() > 5)
        assert not outside.calls["aws"]
        outside.is_cut_off = False
        await until(lambda: outside.calls["aws"])
        running.cancel()

    asyncio.run(scene())
