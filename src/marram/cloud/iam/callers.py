"""Who made a request."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True, slots=True)
class SessionPolicies:
    """A session may do only what both its role's policies and one of these allow."""

    inline: str | None = None
    arns: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class WebIdentity:
    """Whom an OIDC provider vouched for."""

    provider_arn: str
    subject: str
    audience: str

    @property
    def conditions(self) -> dict[str, list[str]]:
        issuer = self.provider_arn.partition("/")[2]
        return {
            "aws:FederatedProvider": [self.provider_arn],
            f"{issuer}:sub": [self.subject],
            f"{issuer}:aud": [self.audience],
        }


@dataclass(frozen=True, slots=True)
class Caller:
    account: str
    arn: str
    """As GetCallerIdentity gives it: a user's, or `arn:aws:sts::...:assumed-role/ROLE/SESSION`."""
    user_id: str
    principal_arn: str
    """The user's or the role's own ARN, with its path."""
    principal_id: str
    """The id of the user's or the role's record."""
    access_key_id: str
    session_name: str | None = None
    session_issued: datetime | None = None
    source_instance_id: str | None = None
    """Set when the metadata service issued the credentials."""
    source_instance_arn: str | None = None
    session_tags: Mapping[str, str] = field(default_factory=dict, hash=False)
    transitive_keys: tuple[str, ...] = ()
    session_policies: SessionPolicies | None = None
    web_identity: WebIdentity | None = None


ANONYMOUS = Caller("", "anonymous", "anonymous", "anonymous", "", "")
"""The caller of an operation that takes no signature. IAM allows it nothing."""
