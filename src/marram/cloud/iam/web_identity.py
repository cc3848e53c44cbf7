"""From a token to whom it stands for, by an account's OIDC providers."""

from marram.cloud.eks.records import Cluster
from marram.cloud.iam.callers import WebIdentity
from marram.cloud.iam.records import OidcProvider
from marram.cloud.iam.service_tokens import invalid_token, unverified_claims, verify_cluster_token
from marram.cloud.transaction import Transaction
from marram.wire.errors import shown


def verify_web_identity(tx: Transaction, account: str, token: str) -> WebIdentity:
    claims = unverified_claims(token)
    provider = tx.find(OidcProvider, account=account, url=claims.iss)
    if provider is None:
        raise invalid_token(
            f"No OpenIDConnect provider found in the account {account} for {shown(claims.iss)}. "
            "Register the issuer with `aws iam create-open-id-connect-provider`."
        )
    cluster = tx.find(Cluster, issuer=provider.url)
    if cluster is None:
        raise invalid_token(
            f"The issuer {provider.url} is not that of any cluster here, "
            "and Marram does not fetch the keys of other issuers."
        )
    audience = claims.audience_among(provider.client_ids)
    verify_cluster_token(tx, cluster, token, audience)
    return WebIdentity(provider.arn, claims.sub, audience)
