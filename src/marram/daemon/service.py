"""The service: the store, the reconcilers and the listeners, in one process on one event loop."""

import asyncio
import os
import secrets
import signal
import socket
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import structlog
import uvloop

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.installation import Installation, installation_of
from marram.cloud.reconciling import reconciling
from marram.controllers.all import controllers
from marram.daemon import lock
from marram.daemon.client_files import write_client_files
from marram.daemon.errors import UserError
from marram.daemon.founding import found
from marram.daemon.health import STATUS_PATH
from marram.daemon.home import Connection, Home
from marram.daemon.settings import Settings
from marram.guest.joining import JOIN_PATH
from marram.host import edge
from marram.host.agent import Agent
from marram.host.site import Site
from marram.images.cache import Cache
from marram.linux.commands import CommandFailed
from marram.pki.certificates import Identity, Subject, issue
from marram.pki.tls import server_context
from marram.store.interface import StoreError
from marram.store.sqlite import SqliteStore
from marram.web.gateway import Gateway
from marram.web.http import Handler, Listener, listen
from marram.web.join import Join
from marram.web.metadata import Metadata
from marram.web.status import Status
from marram.web.webhooks import Webhooks

KEY_BYTES = 32

log = structlog.get_logger()


def serve(settings: Settings, on_ready: Callable[[], None]) -> None:
    """Runs until SIGTERM or SIGINT. Workloads go on after it returns."""
    structlog.configure(
        processors=[
            structlog.processors.TimeStamper("iso"),
            structlog.processors.add_log_level,
            structlog.dev.ConsoleRenderer(
                colors=False, exception_formatter=structlog.dev.plain_traceback
            ),
        ]
    )
    os.umask(0o022)
    with lock.holding(settings.home):
        try:
            uvloop.run(_run(settings, on_ready))
        except (StoreError, CommandFailed) as error:
            raise UserError(str(error)) from error


async def _run(settings: Settings, on_ready: Callable[[], None]) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    home = settings.home
    site, blobs = Site(home.state, Cache(settings.cache)), Blobs(home.state / "blobs")

    async with AsyncExitStack() as stack:
        database = await _open_database(stack, home)
        operator = await database.transact(lambda tx: found(tx, settings, site.scope))
        installation = installation_of(database.read())

        agent = Agent(database, site, blobs, partial(_serve_metadata, database))
        stack.callback(agent.close)
        await agent.start()
        reconcilers = [*agent.reconcilers, *controllers(database, blobs)]
        queues = await stack.enter_async_context(reconciling(database, reconcilers))

        gateway = Gateway(database, site.cache, blobs)
        tls = server_context(_api_identity(installation))
        for port, handler in (
            (edge.API_PORT, _by_path({STATUS_PATH: Status(database, queues)}, gateway)),
            (edge.WEBHOOK_PORT, Webhooks(database)),
        ):
            bound = site.edge.listen(installation.api_address, port)
            stack.callback(
                (await listen(bound, handler, tls=tls, too_large=gateway.too_large)).close
            )

        connection = Connection(
            endpoint=f"https://{installation.api_name}",
            address=installation.api_address,
            region=settings.region,
            access_key_id=operator.access_key_id,
            secret_access_key=operator.secret_access_key,
        )
        write_client_files(home, connection, installation.ca_certificate)
        log.info("serving", endpoint=connection.endpoint, pid=os.getpid())
        on_ready()
        await stopping.wait()
    log.info("stopped")


async def _open_database(stack: AsyncExitStack, home: Home) -> Database:
    home.state.mkdir(0o700, exist_ok=True)
    path, key_file = home.state / "store.db", home.store_key
    if not path.exists():
        _write_key(key_file)
    elif not key_file.exists() or key_file.stat().st_size != KEY_BYTES:
        raise UserError(f"{key_file} is missing or damaged, and {path} cannot be read without it.")
    store = SqliteStore(path)
    stack.push_async_callback(store.close)
    return await stack.enter_async_context(Database.open(store, key_file.read_bytes()))


def _write_key(path: Path) -> None:
    path.touch(0o600)
    with path.open("wb", buffering=0) as file:
        file.write(secrets.token_bytes(KEY_BYTES))
        os.fsync(file)


def _api_identity(installation: Installation) -> Identity:
    authority = Identity(installation.ca_certificate, installation.ca_key)
    return issue(authority, Subject(installation.api_name, dns_names=(installation.api_name,)))


async def _serve_metadata(database: Database, vpc_id: str, bound: socket.socket) -> Listener:
    handler = _by_path({JOIN_PATH: Join(database, vpc_id)}, Metadata(database, vpc_id))
    return await listen(bound, handler)


def _by_path(handlers: Mapping[str, Handler], otherwise: Handler) -> Handler:
    return lambda request: handlers.get(request.path, otherwise)(request)
