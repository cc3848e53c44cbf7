"""The service: the store, the reconcilers and the listeners, in one process on one event loop."""

import asyncio
import gc
import os
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from functools import partial

import structlog
import uvloop

from marram.cloud.files.peers import FILES_PATH
from marram.cloud.installation import installation_of
from marram.cloud.reconciling import reconciling
from marram.controllers.kube_clients import KubeClients, connect_to_member
from marram.daemon import lock
from marram.daemon.client_files import write_client_files
from marram.daemon.control import controlling
from marram.daemon.errors import UserError
from marram.daemon.founding import found, own_host
from marram.daemon.home import Connection
from marram.daemon.joining.inviting import Inviting
from marram.daemon.listeners import listen_in_edge, listen_in_vpc
from marram.daemon.log_output import configure_log
from marram.daemon.object_storage import adopt_setting
from marram.daemon.peers import Peers
from marram.daemon.records import KEY_BYTES as KEY_BYTES
from marram.daemon.records import Tell, open_records, tell_nobody
from marram.daemon.settings import Settings
from marram.daemon.store_upkeep import StoreUpkeep
from marram.host.aborted_disks import aborted_disks
from marram.host.agent import Agent
from marram.host.boots import begin_boot
from marram.host.gating import gated
from marram.host.site import Site
from marram.images.cache import Cache
from marram.linux.commands import CommandFailed
from marram.store.interface import StoreError
from marram.web.admin.actions import AdminContext
from marram.web.gateway import Gateway
from marram.web.http import Handler
from marram.web.observing.observer import Observer
from marram.web.observing.waits import WAITS_PATH, answer_waits
from marram.web.peer_files import PeerFiles

YOUNG_OBJECTS = 20_000
"""At the default of 700, writes that await a commit outlive collections, and cause full ones."""

log = structlog.get_logger()


def serve(settings: Settings, on_ready: Callable[[], None], on_waiting: Tell = tell_nobody) -> None:
    """Runs until SIGTERM or SIGINT. Workloads go on after it returns."""
    configure_log()
    os.umask(0o022)
    gc.set_threshold(YOUNG_OBJECTS)
    with lock.holding(settings.home):
        try:
            uvloop.run(_run(settings, on_ready, on_waiting))
        except (StoreError, CommandFailed) as error:
            raise UserError(str(error)) from error


async def _run(
    settings: Settings, on_ready: Callable[[], None], on_waiting: Tell = tell_nobody
) -> None:
    stopping = asyncio.Event()
    home = settings.home
    site = Site(home.state, Cache(settings.cache))

    async with AsyncExitStack() as stack:
        database = await stack.enter_async_context(open_records(home, settings, on_waiting))
        # Not before, so that a signal ends the wait for a quorum.
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        begin_boot(site)
        operator = await database.transact(lambda tx: found(tx, settings, site.scope))
        installation, host = installation_of(database.read()), own_host(database.read(), home)
        assert host
        site = replace(site, host_id=host.id, devices=settings.devices)
        blobs = site.blobs
        with settings.about("object_storage"):
            await adopt_setting(database, site, settings.object_storage)

        observer = stack.enter_context(closing(Observer(database, home.state, settings.audit_mib)))
        gateway = Gateway(database, site.cache, blobs, observer)
        serve_vpc = partial(listen_in_vpc, database, gateway)
        agent = Agent(database, site, blobs, serve_vpc)
        stack.callback(agent.close)
        await agent.start()
        clients = KubeClients(database, connect_to_member, site.host_id)
        peer_handlers: dict[str, Handler] = {FILES_PATH: PeerFiles(database, blobs)}
        inviting = Inviting(database, settings, site)
        peers = Peers(database, host.id, peer_handlers, inviting.answer)
        stack.callback(peers.close)
        reconcilers = [
            *agent.reconcilers,
            gated(database, site, aborted_disks(database, site)),
            peers.reconciler,
            StoreUpkeep(database, settings, site).reconciler,
        ]
        queues = await stack.enter_async_context(reconciling(database, reconcilers))
        observer.events.follow(queues)
        peer_handlers[WAITS_PATH] = partial(answer_waits, queues)
        context = AdminContext(database, blobs, site.cache, queues, observer, inviting.token)
        control = await stack.enter_async_context(
            controlling(context, queues, clients, settings, host.id, agent.has_stale)
        )
        stack.enter_context(await listen_in_edge(site, gateway, context, clients))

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
        control.add_done_callback(lambda _: stopping.set())
        await stopping.wait()
    log.info("stopped")
