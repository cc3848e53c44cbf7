"""The admission webhook that gives pods their AWS credentials."""

from marram.cloud.database import Database
from marram.controllers.kube_clients import KubeClients
from marram.web.http import Request, Response


class Injection:
    def __init__(self, database: Database, clients: KubeClients) -> None:
        self._database = database
        self._clients = clients

    async def __call__(self, request: Request) -> Response:
        return Response(404, b"There is no such webhook.")
