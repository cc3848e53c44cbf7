"""Runs the sync controller with the node's git, Helm and Kustomize."""

import asyncio
from pathlib import Path

from marram.gitops.programs import Tools
from marram.gitops.rendering import Renderer
from marram.gitops.repositories import Repositories
from marram.gitops.sync.cluster import Cluster
from marram.gitops.sync.controller import Controller
from marram.gitops.sync.definitions import READY_FILE
from marram.guest.control.cluster import access_from_pod, run_controller

SCRATCH = Path("/tmp")


async def serve() -> None:
    Path(READY_FILE).unlink(missing_ok=True)
    renderer = Renderer(Repositories(SCRATCH / "cache", Tools()))
    controller = Controller(Cluster(*access_from_pod()), renderer, SCRATCH / "checkouts")
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(controller.run())
        await controller.started.wait()
        Path(READY_FILE).touch()


if __name__ == "__main__":
    run_controller(serve())
