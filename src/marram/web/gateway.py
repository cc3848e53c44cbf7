"""Every AWS service at one address. A request's credential scope names its service and region."""

import uuid

import structlog

from marram.api.dispatch import dispatch, load_operations
from marram.api.operation import OPERATIONS, Call
from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.iam.authentication import authenticate
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.images.cache import Cache
from marram.store.interface import StoreError, TooLarge
from marram.web.http import Request, Response
from marram.wire.codec import Reply, read_request, write_result
from marram.wire.errors import AwsError
from marram.wire.model import service_model
from marram.wire.refusals import apparent_protocol, write_error
from marram.wire.sigv4 import claimed_service

HEALTH_PATH = "/marram/health"

log = structlog.get_logger()


class Gateway:
    def __init__(self, database: Database, cache: Cache, blobs: Blobs) -> None:
        load_operations()
        self._services = {service for service, _ in OPERATIONS}
        self._database = database
        self._cache = cache
        self._blobs = blobs

    async def __call__(self, request: Request) -> Response:
        if (request.method, request.path) == ("GET", HEALTH_PATH):
            return Response(200, b"ok\n")
        request_id = str(uuid.uuid4())
        try:
            reply = await self._database.transact(lambda tx: self._answer(tx, request, request_id))
        except Exception as error:
            reply = self._refuse(request, _as_aws_error(error, request_id), request_id)
        return _response(reply)

    def too_large(self, request: Request, cause: str) -> Response:
        """For `listen`, so that a client can read why its request was not taken."""
        error = AwsError("RequestEntityTooLarge", cause, 413)
        return _response(self._refuse(request, error, str(uuid.uuid4())))

    def _answer(self, tx: Transaction, request: Request, request_id: str) -> Reply:
        service = claimed_service(request)
        # This comes before authentication because S3 signs by other rules.
        if service and service not in self._services:
            known = ", ".join(sorted(self._services))
            message = f"Marram does not implement the service {service}. It has {known}."
            raise AwsError("UnsupportedOperation", message)
        caller, signature = authenticate(tx, request)
        model = service_model(signature.service)
        operation, parameters = read_request(model, request)
        context = _global_context(request, signature.region)
        call = Call(tx, caller, signature.region, self._cache, self._blobs, context)
        result = dispatch(call, model.name, operation.name, parameters)
        # Written before the commit, so that a result which cannot be sent changes nothing.
        return write_result(model, operation, result, request_id)

    def _refuse(self, request: Request, error: AwsError, request_id: str) -> Reply:
        service = claimed_service(request)
        if service is None or service not in self._services:
            return write_error(apparent_protocol(request, service), error, request_id)
        model = service_model(service)
        return write_error(model.metadata.protocol, error, request_id, model)


def _global_context(request: Request, region: str) -> dict[str, list[str]]:
    time = now()
    context = {
        "aws:SourceIp": request.client,
        "aws:CurrentTime": time.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "aws:EpochTime": str(int(time.timestamp())),
        "aws:SecureTransport": "true" if request.secure else "false",
        "aws:RequestedRegion": region,
        "aws:UserAgent": request.headers.get("user-agent"),
    }
    return {key: [value] for key, value in context.items() if value}


def _as_aws_error(error: Exception, request_id: str) -> AwsError:
    if isinstance(error, AwsError):
        return error
    if isinstance(error, TooLarge):
        return AwsError("ValidationError", f"The change is too large to store. {error}")
    log.error("request failed", request_id=request_id, exc_info=error)
    see_log = f"Marram's log has the cause, under the request id {request_id}."
    if isinstance(error, StoreError):
        return AwsError("ServiceUnavailable", f"The store refused the change. {see_log}", 503)
    return AwsError("InternalFailure", f"An internal error occurred. {see_log}", 500)


def _response(reply: Reply) -> Response:
    return Response(reply.status, reply.body, reply.content_type, reply.headers)
