"""Calls to AWS operations and to Marram's own actions, with no HTTP, retried as a user would."""

import asyncio
import uuid
from functools import partial

import msgspec

from marram.api.dispatch import dispatch
from marram.api.idempotency import token_member
from marram.api.operation import OPERATIONS, Call
from marram.cloud.iam.authentication import authenticate
from marram.cloud.installation import installation_of
from marram.web.admin import actions
from marram.wire.codec import write_result
from marram.wire.model import service_model
from marram.wire.sigv4 import Credentials, HttpRequest, presign
from tests.faults.harness.service import Lost, commit_faults, on_commit
from tests.faults.harness.steps import Fault

RETRY_SECONDS = 0.5


class Client:
    """`await client.ec2.CreateVpc(CidrBlock=...)`, and `await client.marram.GetStatus()`."""

    def __init__(self, service):
        self._service = service
        self._caller = None
        actions.Admin(None)  # It imports every action.

    def __getattr__(self, service):
        return _Calls(self.act if service == "marram" else partial(self.call, service))

    async def call(self, service, name, request):
        operation = OPERATIONS[service, name]
        token = operation.replay and token_member(operation.model)
        request = {token: str(uuid.uuid4()), **request} if token else request
        attempts, committed = [], []

        def answer(context, tx):
            region = installation_of(tx).region
            call = Call(tx, self._operator(tx), region, context.cache, context.blobs, {})
            attempts.append((call, dispatch(call, service, name, request)))
            write_result(service_model(service), operation.model, attempts[-1][1], "")
            return attempts[-1]

        async def handle(context):
            # With no token a second try would make a second thing, as on AWS. So a client whose
            # answer was lost looks for what it made, which here is to be told.
            if not token:
                commit_faults.set(tuple(set(Fault) - {Fault.REPEAT}))
                on_commit.set(lambda: committed.append(attempts[-1][1]))
            call, result = await context.database.transact(partial(answer, context))
            on_commit.set(lambda: None)
            for work in call.afterwards:
                committed.clear()
                await work(context.database)
            return result

        return await self._insist(name, handle, committed)

    async def act(self, name, request):
        committed = []

        async def handle(context):
            kind, handler = actions._ACTIONS[name]
            commit_faults.set(tuple(set(Fault) - {Fault.REPEAT}))
            on_commit.set(lambda: committed.append(None))
            return msgspec.to_builtins(await handler(context, msgspec.convert(request, kind)))

        return await self._insist(name, handle, committed)

    async def _insist(self, name, handle, committed):
        while True:
            try:
                return await self._service.ask(name, handle)
            except Lost:
                await asyncio.sleep(RETRY_SECONDS)
                if committed:
                    return committed[0]

    def _operator(self, tx):
        if self._caller is None:
            options = {"region": "us-east-1", "service": "sts", "headers": {}, "expires": 60}
            made = self._service.connection
            keys = Credentials(made.access_key_id, made.secret_access_key)
            query = presign(keys, "https://api/", **options).partition("?")[2]
            self._caller, _ = authenticate(tx, HttpRequest("GET", "/", query, {"host": "api"}, b""))
        return self._caller


class _Calls:
    def __init__(self, call):
        self._call = call

    def __getattr__(self, name):
        return lambda **request: self._call(name, request)
