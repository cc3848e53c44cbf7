"""Verifies the tokens of a cluster's service accounts, with the key that the store holds."""

import base64
from collections.abc import Collection
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec
from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import ECKey

from marram.cloud.eks.records import Cluster, ClusterKeys
from marram.cloud.record import iso_time, now
from marram.cloud.transaction import Transaction
from marram.pki.key_sets import ALGORITHM
from marram.wire.errors import AwsError, shown

INVALID_TOKEN = "InvalidIdentityToken"
EXPIRED_TOKEN = "ExpiredTokenException"
MAX_TOKEN_LENGTH = 20_000
CLOCK_SKEW_SECONDS = 60


class TokenClaims(msgspec.Struct, frozen=True):
    iss: str
    sub: str
    aud: str | list[str]
    exp: int
    nbf: int = 0

    def audience_among(self, accepted: Collection[str]) -> str:
        audiences = [self.aud] if isinstance(self.aud, str) else self.aud
        for audience in audiences:
            if audience in accepted:
                return audience
        raise invalid_token(
            f"Incorrect token audience: it is {shown(audiences)}, "
            f"and must be one of {shown(list(accepted))}."
        )


def unverified_claims(token: str) -> TokenClaims:
    if len(token) > MAX_TOKEN_LENGTH:
        raise invalid_token(f"The token has over {MAX_TOKEN_LENGTH} characters.")
    try:
        _, payload, _ = token.strip().split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(payload + "=="), type=TokenClaims)
    except msgspec.ValidationError as error:
        raise invalid_token(f"The token's claims are malformed: {error}.") from None
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise invalid_token("The token is not a JSON Web Token.") from None


def verify_cluster_token(
    tx: Transaction, cluster: Cluster, token: str, audience: str
) -> dict[str, Any]:
    """The token's claims. A refusal has the code `INVALID_TOKEN` or `EXPIRED_TOKEN`."""
    claims = unverified_claims(token)
    if claims.iss != cluster.issuer:
        raise invalid_token(
            f"The token's issuer is {shown(claims.iss)}, "
            f"but that of the cluster {cluster.name} is {cluster.issuer}."
        )
    payload = _signed_payload(tx, cluster, token)
    claims.audience_among([audience])
    _check_times(claims)
    return msgspec.json.decode(payload, type=dict[str, Any])


def invalid_token(message: str) -> AwsError:
    return AwsError(INVALID_TOKEN, message, 400)


def _signed_payload(tx: Transaction, cluster: Cluster, token: str) -> bytes:
    keys = tx.get(ClusterKeys, cluster.id)
    if keys is None:
        raise invalid_token(f"The issuer {cluster.issuer} has no keys any more.")
    key = _imported(keys.service_account_key)
    try:
        return jws.deserialize_compact(token.strip(), key, algorithms=[ALGORITHM]).payload
    except (JoseError, ValueError, TypeError, RecursionError):
        raise invalid_token(
            f"The token's signature is not an {ALGORITHM} signature by the key of {cluster.issuer}."
        ) from None


def _check_times(claims: TokenClaims) -> None:
    time = now().timestamp()
    if claims.exp <= time:
        ended = datetime.fromtimestamp(claims.exp, UTC)
        message = f"Token expired: that of {claims.sub} ended at {iso_time(ended)}."
        raise AwsError(EXPIRED_TOKEN, message, 400)
    if claims.nbf > time + CLOCK_SKEW_SECONDS:
        raise invalid_token(f"The token is not valid for another {claims.nbf - time:.0f} seconds.")


@lru_cache(maxsize=256)
def _imported(private_key_pem: str) -> ECKey:
    return ECKey.import_key(private_key_pem)
