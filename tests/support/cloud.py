"""A Marram in this process, with no host: the store, the gateway over TLS, and the collector."""

import asyncio
import json
import os
import socket
import threading
from contextlib import AsyncExitStack, contextmanager
from functools import cache, cached_property

import botocore.session
import pytest
import uvloop
from botocore.config import Config
from botocore.exceptions import ClientError

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.iam.operator import create_operator
from marram.cloud.installation import Host, Installation
from marram.cloud.reconciling import reconciling
from marram.controllers.collector import collector
from marram.daemon.errors import UserError
from marram.images.cache import Cache
from marram.images.releases import RELEASES
from marram.pki.certificates import Subject, issue, new_authority
from marram.pki.tls import server_context
from marram.store.sqlite import SqliteStore
from marram.web.admin.actions import ADMIN_PATH, Admin, AdminContext
from marram.web.gateway import Gateway
from marram.web.http import Request
from marram.web.observing.observer import Observer
from marram.wire.sigv4 import Credentials, HttpRequest, signed_headers

ACCOUNT = "123456789012"
REGION = "us-east-1"


class FullCache(Cache):
    def minors(self):
        return list(RELEASES)


class Cloud:
    """Runs on a loop in another thread, so that tests can use blocking clients."""

    account = ACCOUNT
    region = REGION

    def __init__(self, folder):
        self.blobs = Blobs(folder / "blobs")
        self.cache = FullCache(folder / "cache")
        self.ca_bundle = folder / "ca.pem"
        self.ca_bundle.write_text(authority().certificate)
        self.queues = []
        self._stack = AsyncExitStack()
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.call(self._open(folder))
        self.start([collector(self.database)])

    def client(self, service, region=REGION, credentials=None, *, validate=True):
        """A client that never retries. Without `validate`, it sends what botocore would refuse.

        `credentials` may also be a dict as IAM and STS return them.
        """
        credentials = credentials or self.credentials
        if isinstance(credentials, dict):
            names = ("AccessKeyId", "SecretAccessKey", "SessionToken")
            credentials = Credentials(*map(credentials.get, names))
        client = botocore_session().create_client(
            service,
            region,
            endpoint_url=self.endpoint,
            verify=str(self.ca_bundle),
            aws_access_key_id=credentials.access_key_id,
            aws_secret_access_key=credentials.secret_access_key,
            aws_session_token=credentials.session_token,
            config=Config(
                retries={"total_max_attempts": 1}, parameter_validation=validate, proxies={}
            ),
        )
        self._stack.callback(client.close)
        return client

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def transact(self, change):
        return self.call(self.database.transact(change))

    def read(self, look):
        async def on_loop():
            return look(self.database.read())

        return self.call(on_loop())

    def records(self):
        """Every record by its key, for showing that nothing changed."""
        return self.read(lambda tx: {key: tx.by_key(key) for key in self.database.keys()})  # noqa: SIM118

    def start(self, reconcilers):
        """Run more reconcilers until the test ends, and return their queues."""

        async def on_loop():
            queues = await self._stack.enter_async_context(reconciling(self.database, reconcilers))
            self.observer.events.follow(queues)
            self.queues += queues
            return queues

        return self.call(on_loop())

    def admin(self, action, /, credentials=None, **arguments):
        """Call one of Marram's own actions. A refusal is a UserError, as for a command."""
        body = json.dumps(arguments).encode()
        call = HttpRequest("POST", ADMIN_PATH + action, "", {"host": "api"}, body)
        headers = signed_headers(credentials or self.credentials, call, REGION, "marram")
        answer = self.call(self._admin(Request("POST", call.path, "", headers, body, "::1", None)))
        if answer.status != 200:
            raise UserError(answer.body.decode())
        return json.loads(answer.body)

    @cached_property
    def _admin(self):
        context = AdminContext(self.database, self.blobs, self.cache, self.queues, self.observer)
        return Admin(context)

    def close(self):
        self.call(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _open(self, folder):
        self.store = SqliteStore(folder / "store.db")
        self._stack.push_async_callback(self.store.close)
        opening = Database.open(self.store, os.urandom(32))
        self.database = await self._stack.enter_async_context(opening)
        self.credentials = await self.database.transact(_install)
        sock = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"https://127.0.0.1:{sock.getsockname()[1]}"
        self.observer = Observer(self.database, folder, audit_mib=16)
        self._stack.callback(self.observer.close)
        gateway = Gateway(self.database, self.cache, self.blobs, self.observer)

        async def route(request):
            return await (self._admin if request.path.startswith(ADMIN_PATH) else gateway)(request)

        self.api = route
        listener = await gateway.listen(sock, server_tls(), route)
        self._stack.callback(listener.close)


@contextmanager
def refused(code, text="", status=None):
    """The block must raise this AWS error, with `text` in its message."""
    with pytest.raises(ClientError) as caught:
        yield caught
    response = caught.value.response
    assert response["Error"]["Code"] == code, response["Error"]
    assert text in response["Error"]["Message"]
    assert status in (None, response["ResponseMetadata"]["HTTPStatusCode"])


@cache
def botocore_session():
    """One for all tests, since it keeps the models. It reads nothing of the user's."""
    unset = {"profile": (None, None, None, None)}
    files = dict.fromkeys(("config_file", "credentials_file"), (None, None, os.devnull, None))
    return botocore.session.Session(unset | files)


def _install(tx):
    tx.put(
        Installation(
            id="test",
            account=ACCOUNT,
            region=REGION,
            domain="test.marram.internal",
            cidr="198.18.0.0/20",
            ca_certificate=authority().certificate,
            ca_key=authority().key,
            aws_ca_certificate=authority().certificate,
            aws_ca_key=authority().key,
            session_key=os.urandom(32),
        )
    )
    tx.put(Host(id="host-test", memory_mib=64 * 1024, reserved_fraction=0.25))
    return create_operator(tx, ACCOUNT)


@cache
def authority():
    return new_authority("Marram tests")


@cache
def server_tls():
    return server_context(issue(authority(), Subject("gateway", addresses=("127.0.0.1",))))
