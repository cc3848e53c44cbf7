"""The commands' own AWS clients, which know of nothing but this installation."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.loaders import Loader
from botocore.session import Session

from marram.assembly.clients import tolerating as tolerating
from marram.cli.running import require_service
from marram.daemon.errors import UserError
from marram.daemon.home import Connection, Home

if TYPE_CHECKING:
    from types_boto3_ec2 import EC2Client
    from types_boto3_eks import EKSClient
    from types_boto3_iam import IAMClient


class Aws:
    def __init__(self, connection: Connection, ca_certificate: Path) -> None:
        self.region = connection.region
        self._connection = connection
        self._clients: dict[str, Any] = {}
        self._ca_certificate = ca_certificate
        # botocore has no switch for ignoring the environment or ~/.aws.
        for name in [name for name in os.environ if name.startswith(("AWS_", "BOTO"))]:
            del os.environ[name]
        os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
        self._session = Session()
        self._session.register_component("data_loader", _bundled_models())

    @property
    def ec2(self) -> EC2Client:
        return cast("EC2Client", self.client("ec2"))

    @property
    def eks(self) -> EKSClient:
        return cast("EKSClient", self.client("eks"))

    @property
    def iam(self) -> IAMClient:
        return cast("IAMClient", self.client("iam"))

    @property
    def logs(self) -> Any:
        return self.client("logs")

    def client(self, service: str) -> Any:
        if service not in self._clients:
            self._clients[service] = self._new_client(service)
        return self._clients[service]

    def _new_client(self, service: str) -> Any:
        return self._session.create_client(
            service,
            region_name=self.region,
            endpoint_url=self._connection.endpoint,
            verify=str(self._ca_certificate),
            aws_access_key_id=self._connection.access_key_id,
            aws_secret_access_key=self._connection.secret_access_key,
            config=Config(proxies={}, connect_timeout=5, retries={"total_max_attempts": 1}),
        )


def _bundled_models() -> Loader:
    """The default loader looks in ~/.aws/models first."""
    return Loader([Loader.BUILTIN_DATA_PATH], include_default_search_paths=False)


@contextmanager
def connected(home: Home, region: str | None = None) -> Iterator[Aws]:
    """Clients for a service that answers. Whatever they raise becomes a message for the user."""
    connection = require_service(home)
    try:
        yield Aws(replace(connection, region=region or connection.region), home.ca_certificate)
    except ClientError as error:
        cause = error.response["Error"]
        message = f"{error.operation_name} failed with {cause['Code']}: {cause['Message']}"
        raise UserError(message) from error
    except BotoCoreError as error:
        raise UserError(f"{error}\nCheck `marram status`, then run this command again.") from error
