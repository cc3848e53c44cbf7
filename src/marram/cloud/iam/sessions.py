"""A role's temporary credentials. The session token holds all that is known of a session."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from marram.cloud.ec2.records import Instance
from marram.cloud.iam.access_keys import KEY_ID_LENGTH
from marram.cloud.iam.callers import SessionPolicies, WebIdentity
from marram.cloud.iam.records import Role, new_secret_key, unique_id
from marram.cloud.record import now
from marram.cloud.sealing import seal, unseal
from marram.cloud.transaction import Transaction

PURPOSE = "role-session"


@dataclass(frozen=True, slots=True)
class Session:
    access_key_id: str
    secret_access_key: str
    session_token: str
    expires: datetime


class Claims(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a token holds. Tokens outlive upgrades, so a new field needs a default."""

    access_key_id: str
    secret_access_key: str
    role_id: str
    name: str
    issued: datetime
    expires: datetime
    instance_id: str | None = None
    instance_region: str | None = None
    tags: dict[str, str] = {}
    transitive_keys: tuple[str, ...] = ()
    policies: SessionPolicies | None = None
    web_identity: WebIdentity | None = None


def issue_session(
    tx: Transaction,
    role: Role,
    name: str,
    duration: timedelta,
    source_instance_id: str | None = None,
    *,
    tags: Mapping[str, str] = {},
    transitive_keys: Iterable[str] = (),
    policies: SessionPolicies | None = None,
    web_identity: WebIdentity | None = None,
) -> Session:
    """`tags` become `aws:PrincipalTag`, and those in `transitive_keys` pass to chained sessions."""
    issued = now()
    instance = tx.get(Instance, source_instance_id) if source_instance_id else None
    claims = Claims(
        access_key_id=unique_id("ASIA", KEY_ID_LENGTH),
        secret_access_key=new_secret_key(),
        role_id=role.id,
        name=name,
        issued=issued,
        expires=(issued + duration).replace(microsecond=0),
        instance_id=source_instance_id,
        instance_region=instance.region if instance else None,
        tags=dict(tags),
        transitive_keys=tuple(transitive_keys),
        policies=policies,
        web_identity=web_identity,
    )
    token = seal(tx, PURPOSE, msgspec.msgpack.encode(claims))
    return Session(claims.access_key_id, claims.secret_access_key, token, claims.expires)


def read_claims(tx: Transaction, session_token: str) -> Claims | None:
    payload = unseal(tx, PURPOSE, session_token)
    return None if payload is None else msgspec.msgpack.decode(payload, type=Claims)
