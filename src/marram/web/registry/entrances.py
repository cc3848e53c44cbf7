"""The three ways to a repository, and whom each lets in. They ask IAM anew for every request."""

from dataclasses import dataclass
from typing import Protocol

from marram.cloud.ecr.loaded import LOADED, loaded_repository
from marram.cloud.ecr.names import RegistryId
from marram.cloud.ecr.records import Repository
from marram.cloud.ecr.repositories import (
    authorize_repository,
    find_repository,
    repositories_in,
    require_repository,
)
from marram.cloud.ecr.tokens import LOGIN, USER_NAME, holder_of
from marram.cloud.iam.authorization import authorize
from marram.cloud.iam.callers import Caller
from marram.cloud.iam.policy.variables import Context
from marram.cloud.installation import installation_of
from marram.cloud.transaction import Transaction
from marram.web.http import Request
from marram.wire.errors import AwsError, shown


class Entrance(Protocol):
    def repository(self, tx: Transaction, name: str, action: str) -> Repository:
        """`action` is that of ECR's API which does the same."""

    def catalogue(self, tx: Transaction) -> list[Repository]: ...


@dataclass(frozen=True)
class Ecr:
    registry: RegistryId
    caller: Caller
    context: Context

    def repository(self, tx: Transaction, name: str, action: str) -> Repository:
        authorize_repository(tx, self.caller, action, self.registry, name, self.context)
        return require_repository(tx, self.registry, name)

    def catalogue(self, tx: Transaction) -> list[Repository]:
        action = "DescribeRepositories"
        authorize_repository(tx, self.caller, action, self.registry, "*", self.context)
        return repositories_in(tx, self.registry)


@dataclass(frozen=True)
class Loading:
    """The operator's way to the loaded images."""

    caller: Caller
    context: Context

    def repository(self, tx: Transaction, name: str, action: str) -> Repository:
        self._admit(tx)
        # A name that only a read makes up is empty, and is never stored.
        return loaded_repository(tx, name)

    def catalogue(self, tx: Transaction) -> list[Repository]:
        self._admit(tx)
        return repositories_in(tx, LOADED)

    def _admit(self, tx: Transaction) -> None:
        if self.caller.account != installation_of(tx).account:
            raise AwsError("AccessDenied", "Only the operator's account may load images.")
        authorize(tx, self.caller, "marram:LoadImage", "*", self.context)


@dataclass(frozen=True)
class Mirror:
    """The nodes' way to pull the loaded images, as if from the registry at `host`."""

    host: str

    def repository(self, tx: Transaction, name: str, action: str) -> Repository:
        if action not in ("BatchGetImage", "BatchCheckLayerAvailability", "GetDownloadUrlForLayer"):
            raise _only_pulls()
        name = f"{self.host}/{name}"
        if repository := find_repository(tx, LOADED, name):
            return repository
        raise AwsError("NAME_UNKNOWN", f"No image {shown(name)} has been loaded.", 404)

    def catalogue(self, tx: Transaction) -> list[Repository]:
        raise _only_pulls()


def logged_in(tx: Transaction, request: Request) -> Caller:
    user, password = request.basic_credentials() or ("", "")
    if user != USER_NAME:
        raise AwsError(
            "UNAUTHORIZED",
            f"Not Authorized. Log in as {USER_NAME}, with `aws ecr get-login-password`.",
            401,
        )
    return holder_of(tx, LOGIN, password)


def _only_pulls() -> AwsError:
    return AwsError("UNSUPPORTED", "Loaded images can only be pulled here.", 405)
