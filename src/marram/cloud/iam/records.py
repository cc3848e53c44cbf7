"""IAM's records. They belong to an account and to no region."""

import base64
import secrets
from collections.abc import Iterable
from datetime import datetime
from typing import ClassVar

import msgspec

from marram.cloud.record import Record, now

DEFAULT_SESSION_SECONDS = 3600
LINKED_PATH = "/aws-service-role/"
"""Begins the paths of service-linked roles and their policies, and no others."""


def unique_id(prefix: str, length: int = 21) -> str:
    """An id in IAM's form, such as `AROAJ4NKUZ7QW2EXAMPLE`."""
    return (prefix + base64.b32encode(secrets.token_bytes(length)).decode())[:length]


def new_secret_key() -> str:
    return base64.b64encode(secrets.token_bytes(30)).decode()


class Entity(Record, frozen=True, kw_only=True):
    """Something with a name and a path. Its `kind` is also its type in an ARN."""

    id_prefix: ClassVar[str]

    name: str
    path: str = "/"

    @classmethod
    def noun(cls) -> str:
        return cls.kind.replace("-", " ")

    @classmethod
    def arn_of(cls, account: str, name: str, path: str = "/") -> str:
        return f"arn:aws:iam::{account}:{cls.kind}{path}{name}"

    @property
    def arn(self) -> str:
        return self.arn_of(self.account, self.name, self.path)

    @property
    def folded_name(self) -> str:
        return self.name.lower()

    @property
    def is_linked(self) -> bool:
        return self.path.startswith(LINKED_PATH)


class Identity(Entity, frozen=True, kw_only=True):
    """An entity that policies give permissions to."""

    inline_policies: dict[str, str] = msgspec.field(default_factory=dict)
    """Documents by name."""
    policy_arns: tuple[str, ...] = ()
    """The managed policies that are attached to it."""


class Group(Identity, frozen=True, kw_only=True):
    kind = "group"
    id_prefix = "AGPA"


class Actor(Identity, frozen=True, kw_only=True):
    """An identity that can make requests."""

    boundary_arn: str | None = None
    """A managed policy beyond which its other policies allow nothing."""


class User(Actor, frozen=True, kw_only=True):
    kind = "user"
    id_prefix = "AIDA"

    group_ids: tuple[str, ...] = ()

    def uses(self) -> Iterable[str]:
        return map(Group.key_of, self.group_ids)


class Role(Actor, frozen=True, kw_only=True):
    kind = "role"
    id_prefix = "AROA"

    trust_policy: str
    """A document that names users and roles by id, so that a namesake inherits no trust."""
    description: str | None = None
    max_session_seconds: int = DEFAULT_SESSION_SECONDS

    def session_id(self, session_name: str) -> str:
        return f"{self.id}:{session_name}"

    def session_arn(self, session_name: str) -> str:
        return f"arn:aws:sts::{self.account}:assumed-role/{self.name}/{session_name}"


class InstanceProfile(Entity, frozen=True, kw_only=True):
    kind = "instance-profile"
    id_prefix = "AIPA"

    role_id: str | None = None

    def uses(self) -> Iterable[str]:
        return [Role.key_of(self.role_id)] if self.role_id else []


class PolicyVersion(msgspec.Struct, frozen=True, kw_only=True):
    document: str
    created: datetime = msgspec.field(default_factory=now)


class Policy(Entity, frozen=True, kw_only=True):
    """A managed policy."""

    kind = "policy"
    id_prefix = "ANPA"

    versions: dict[str, PolicyVersion]
    """By id, oldest first."""
    default_version: str = "v1"
    versions_made: int = 1
    """An id is never used again, even once its version is deleted."""
    description: str | None = None

    @property
    def document(self) -> str:
        return self.versions[self.default_version].document


class OidcProvider(Entity, frozen=True, kw_only=True):
    """Its `name` is its issuer's URL without the scheme."""

    kind = "oidc-provider"
    id_prefix = "AOPA"

    client_ids: tuple[str, ...] = ()
    """The audiences that its tokens may have."""
    thumbprints: tuple[str, ...] = ()

    @classmethod
    def noun(cls) -> str:
        return "OIDC provider"

    @property
    def url(self) -> str:
        return f"https://{self.name}"


class AccessKey(Record, frozen=True, kw_only=True):
    """The `id` is the access key id."""

    kind = "access-key"
    secret = True

    user_id: str
    secret_access_key: str
    active: bool = True

    def uses(self) -> Iterable[str]:
        return [User.key_of(self.user_id)]
