"""The Kubernetes API from a pod, as its service account."""

import asyncio
import os
import signal
import ssl
from collections.abc import Coroutine, Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import structlog

from marram.kube.client import KubeClient

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class _AccountToken(httpx.Auth):
    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        # The kubelet replaces the token before it expires.
        request.headers["authorization"] = f"Bearer {(ACCOUNT / 'token').read_text()}"
        yield request


def kube_from_pod() -> KubeClient:
    return KubeClient(*access_from_pod())


def access_from_pod() -> tuple[str, ssl.SSLContext, httpx.Auth]:
    server = f"{os.environ['KUBERNETES_SERVICE_HOST']}:{os.environ['KUBERNETES_SERVICE_PORT']}"
    tls = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
    return f"https://{server}", tls, _AccountToken()


def run_controller(work: Coroutine[Any, Any, None]) -> None:
    """Runs until SIGTERM, which the first process of a container would otherwise ignore."""
    plain = structlog.dev.ConsoleRenderer(
        colors=False, exception_formatter=structlog.dev.plain_traceback
    )
    structlog.configure(
        processors=[structlog.processors.TimeStamper("iso"), structlog.stdlib.add_log_level, plain]
    )

    async def until_stopped() -> None:
        task = asyncio.create_task(work)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(until_stopped())
