"""From a signed request to its caller. Nothing is cached, so a revoked key fails at once."""

import hmac
from datetime import timedelta

from marram.cloud.iam.callers import Caller
from marram.cloud.iam.records import AccessKey, Role, User
from marram.cloud.iam.sessions import read_claims
from marram.cloud.record import iso_time, now
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError
from marram.wire.sigv4 import HttpRequest, Signature, read_signature, verify


def authenticate(
    tx: Transaction,
    request: HttpRequest,
    *,
    lifetime: timedelta | None = None,
    forwarded: bool = False,
) -> tuple[Caller, Signature]:
    """`lifetime` replaces the one that a presigned URL states.

    A signature for S3 need not cover the body, so it is good only for what will be `forwarded`.
    """
    signature = read_signature(request)
    if signature.service == "s3" and not forwarded:
        raise AwsError("SignatureDoesNotMatch", "Credential should not be scoped to s3.", 403)
    if signature.session_token:
        caller, secret = _session(tx, signature.access_key_id, signature.session_token)
    else:
        caller, secret = _user(tx, signature.access_key_id)
    verify(request, signature, secret, now(), lifetime=lifetime)
    return caller, signature


def authenticate_by_key(tx: Transaction, key_id: str, secret: str) -> Caller:
    """For a client that cannot sign, and so shows a user's secret access key itself."""
    if tx.get(AccessKey, key_id):
        caller, expected = _user(tx, key_id)
        if hmac.compare_digest(secret.encode(), expected.encode()):
            return caller
    raise _invalid("this Marram has no access key with that id and secret")


def _user(tx: Transaction, key_id: str) -> tuple[Caller, str]:
    key = tx.get(AccessKey, key_id)
    if key is None and key_id.startswith("ASIA"):
        raise _invalid(f"the access key {key_id} is temporary, and its session token is missing")
    if key is None:
        raise _invalid(f"this Marram has no access key {key_id}")
    if not key.active:
        raise _invalid(f"the access key {key_id} is inactive")
    user = tx.require(User, key.user_id)
    caller = Caller(
        account=user.account,
        arn=user.arn,
        user_id=user.id,
        principal_arn=user.arn,
        principal_id=user.id,
        access_key_id=key_id,
    )
    return caller, key.secret_access_key


def _session(tx: Transaction, key_id: str, token: str) -> tuple[Caller, str]:
    claims = read_claims(tx, token)
    if claims is None or claims.access_key_id != key_id:
        raise _invalid(f"this Marram did not issue that session token for the access key {key_id}")
    if claims.expires <= now():
        raise AwsError(
            "ExpiredToken",
            "The security token included in the request is expired: "
            f"the session {claims.name} ended at {iso_time(claims.expires)}.",
            403,
        )
    role = tx.get(Role, claims.role_id)
    if role is None:
        raise _invalid(f"the role of the session {claims.name} has been deleted")
    caller = Caller(
        account=role.account,
        arn=role.session_arn(claims.name),
        user_id=role.session_id(claims.name),
        principal_arn=role.arn,
        principal_id=role.id,
        access_key_id=key_id,
        session_name=claims.name,
        session_issued=claims.issued,
        source_instance_id=claims.instance_id,
        source_instance_arn=claims.instance_region
        and f"arn:aws:ec2:{claims.instance_region}:{role.account}:instance/{claims.instance_id}",
        session_tags=claims.tags,
        transitive_keys=claims.transitive_keys,
        session_policies=claims.policies,
        web_identity=claims.web_identity,
    )
    return caller, claims.secret_access_key


def _invalid(cause: str) -> AwsError:
    return AwsError(
        "InvalidClientTokenId",
        f"The security token included in the request is invalid: {cause}.",
        403,
    )
