"""Every AWS service at one address. A request's credential scope names its service and region."""

import socket
import ssl
from contextlib import suppress
from functools import partial

from marram.api.dispatch import dispatch, load_operations
from marram.api.operation import OPERATIONS, Call, Shape
from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.files.asking import transact_asking
from marram.cloud.iam.authentication import authenticate
from marram.cloud.iam.callers import ANONYMOUS
from marram.cloud.installation import installation_of
from marram.cloud.transaction import Transaction
from marram.images.cache import Cache
from marram.web.conditions import global_context
from marram.web.faults import as_aws_error
from marram.web.http import MAX_BODY_BYTES, Handler, Listener, Request, Response, listen
from marram.web.observing.calls import ApiCall
from marram.web.observing.observer import Observer, observed
from marram.web.registry.server import RegistryServer
from marram.web.throttling import Throttle
from marram.wire.codec import Reply, read_request, write_result
from marram.wire.errors import AwsError
from marram.wire.model import OperationModel, ServiceModel, service_model, signing_name
from marram.wire.refusals import apparent_protocol, code_in, write_error
from marram.wire.sigv4 import claimed_service, form_pairs, read_signature

HEALTH_PATH = "/marram/health"
SMALL_BODY_BYTES = 1024
"""Most requests have no more, and every service takes as much."""
MAX_FORWARDED_BYTES = 64 * 1024 * 1024
_INSTEAD = {
    "cloudformation": " For eksctl, which needs it, give its ClusterConfig to "
    "`marram cluster create -f FILE`: see docs/eksctl.md."
}
MAX_LAYER_PART_BYTES = 28 * 1024 * 1024
"""ECR's 20 MiB, in base64."""


class Gateway:
    def __init__(
        self, database: Database, cache: Cache, blobs: Blobs, observer: Observer | None = None
    ) -> None:
        load_operations()
        self._services = {signing_name(service): service for service, _ in OPERATIONS}
        self._unsigned = {name: service for (service, name), o in OPERATIONS.items() if o.unsigned}
        self._database = database
        self._cache = cache
        self._blobs = blobs
        self._observer = observer
        self._throttle = Throttle()
        self.registry = RegistryServer(database, blobs, observer)

    async def __call__(self, request: Request) -> Response:
        if (request.method, request.path) == ("GET", HEALTH_PATH):
            return Response(200, b"ok\n")
        if self.registry.takes(request):
            return await self.registry(request)
        with observed(self._observer, ApiCall(request)) as seen:
            try:
                claimed = claimed_service(request)
                if claimed and claimed not in self._services:
                    return await self._forward(seen, claimed)
                await self._database.sync()
                answer = partial(self._answer, seen, claimed)
                call, reply = await transact_asking(self._database, self._blobs, answer)
                for work in call.afterwards:
                    await work(self._database)
            except Exception as error:
                reply = self._refuse(seen, as_aws_error(error, seen.id))
        return _response(reply)

    async def listen(
        self, sock: socket.socket, tls: ssl.SSLContext, handler: Handler | None = None
    ) -> Listener:
        """Serve with AWS's limits and its form of refusal. `handler` may stand in front."""
        return await listen(
            sock, handler or self, tls=tls, max_body=self._max_body, too_large=self._too_large
        )

    def _max_body(self, head: Request) -> int | None:
        if self.registry.takes(head):
            return None
        if head.declared_length <= SMALL_BODY_BYTES:
            return SMALL_BODY_BYTES
        if head.headers.get("x-amz-target", "").endswith(".UploadLayerPart"):
            return MAX_LAYER_PART_BYTES
        service = claimed_service(head)
        if service in installation_of(self._database.read()).emulators:
            return MAX_FORWARDED_BYTES
        # A full batch of log events is 1 MiB before it is written as JSON.
        return 4 * MAX_BODY_BYTES if service == "logs" else MAX_BODY_BYTES

    def _too_large(self, request: Request, cause: str) -> Response:
        with observed(self._observer, ApiCall(request)) as seen:
            return _response(self._refuse(seen, AwsError("RequestEntityTooLarge", cause, 413)))

    def _answer(self, seen: ApiCall, claimed: str | None, tx: Transaction) -> tuple[Call, Reply]:
        """It runs again after a lost race."""
        request, is_first_try = seen.request, seen.caller is None
        if not claimed and (service := self._unsigned_service(request)):
            caller, region = ANONYMOUS, installation_of(tx).region
        else:
            caller, signature = authenticate(tx, request)
            service, region = self._services[signature.service], signature.region
        model = service_model(service)
        seen.caller, seen.region = caller, region
        operation, seen.parameters = _read(model, seen)
        if is_first_try and caller is not ANONYMOUS:
            self._throttle.admit(self._database.read(), caller.account, seen.service)
        call = Call(tx, caller, region, self._cache, self._blobs, global_context(request, region))
        seen.resources = call.resources
        seen.result = dispatch(call, model.name, operation.name, seen.parameters)
        # Written before the commit, so that a result which cannot be sent changes nothing.
        return call, write_result(model, operation, seen.result, seen.id)

    def _unsigned_service(self, request: Request) -> str | None:
        """For a request with no credential scope, the service whose action needs none."""
        if claimed_service(request) is None:
            with suppress(AwsError):
                pairs = form_pairs(request.query) + form_pairs(request.body)
                return self._unsigned.get(dict(pairs).get("Action", ""))
        return None

    async def _forward(self, seen: ApiCall, service: str) -> Response:
        await self._database.try_sync()
        request, tx = seen.request, self._database.read()
        installation = installation_of(tx)
        if service not in installation.emulators:
            raise AwsError(
                "UnsupportedOperation",
                f"Marram does not implement the service {service}. It has "
                f"{', '.join(sorted(self._services))}. docs/api.md says how to forward other "
                f"services to an emulator.{_INSTEAD.get(service, '')}",
            )
        seen.service = service
        seen.caller, _ = authenticate(tx, request, forwarded=True)
        if seen.caller.account != installation.account:
            raise AwsError(
                "AccessDenied",
                f"Only the operator's account may call {service}, because the emulator that "
                "answers for it cannot keep accounts apart.",
                403,
            )
        self._throttle.admit(tx, installation.account, service)
        # httpx is slow to import, and most installations never need it here.
        from marram.web.forwarding import forward

        return await forward(request, service, installation.emulators[service])

    def _refuse(self, seen: ApiCall, error: AwsError) -> Reply:
        request, claimed = seen.request, claimed_service(seen.request)
        service = self._services.get(claimed) if claimed else self._unsigned_service(request)
        model = service_model(service) if service else None
        protocol = model.metadata.protocol if model else apparent_protocol(request, claimed)
        seen.fail(error, code_in(protocol, error))
        if model and seen.caller is None and seen.denied:
            # The audit log says what a stranger tried, but holds none of their parameters.
            with suppress(AwsError):
                _read(model, seen)
                seen.region = read_signature(request).region
        return write_error(protocol, error, seen.id, model)


def _read(model: ServiceModel, seen: ApiCall) -> tuple[OperationModel, Shape]:
    seen.service = signing_name(model.name)
    operation, parameters = read_request(model, seen.request)
    if (model.name, operation.name) in OPERATIONS:
        seen.name, seen.model = operation.name, operation
    return operation, parameters


def _response(reply: Reply) -> Response:
    return Response(reply.status, reply.body, reply.content_type, reply.headers)
