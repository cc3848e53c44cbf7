"""Issues and renews the certificates that users request. Nobody has to prove a name.

Marram's own authority signs for the installation's domain. A certificate with any other name gets
an authority to itself, constrained to its names, so that trusting it opens nothing else.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import msgspec
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from marram.cloud.acm.certificates import Certificate
from marram.cloud.database import Database
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.installation import AWS_DOMAINS, installation_of
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.pki.certificates import Identity, PrivateKey, expiry_of, issue_for_site, new_authority
from marram.reconcile.queue import SETTLED, Outcome
from marram.wire.errors import AwsError, shown

MAX_MAIN_NAME_LENGTH = 64
RENEW_AHEAD = timedelta(days=60)
# A timer stands still while its host sleeps, and a certificate's life does not.
LONGEST_WAIT = timedelta(hours=12)

KEY_MAKERS: dict[str, Callable[[], PrivateKey]] = {
    "RSA_2048": partial(rsa.generate_private_key, 65537, 2048),
    "EC_prime256v1": partial(ec.generate_private_key, ec.SECP256R1()),
    "EC_secp384r1": partial(ec.generate_private_key, ec.SECP384R1()),
}
# An RSA key takes a tenth of a second or more. A burst of requests waits here, and so leaves the
# loop and its own threads to others.
_KEY_THREAD = ThreadPoolExecutor(1, "acm-keys")


async def key_for(certificate: Certificate) -> PrivateKey:
    make = KEY_MAKERS[certificate.key_algorithm]
    return await asyncio.get_running_loop().run_in_executor(_KEY_THREAD, make)


def issue_certificate(tx: Transaction, blank: Certificate, key: PrivateKey) -> Certificate:
    """Fills in the PEM of a new record that has passed `check_request`, and stores it."""
    installation = installation_of(tx)
    if all(within(name, installation.domain) for name in blank.names):
        return _sign(tx, blank, key)
    domains = sorted({name.removeprefix("*.") for name in blank.names})
    own = new_authority(f"Marram ACM {blank.id}", only_domains=domains)
    blank = msgspec.structs.replace(blank, chain=own.certificate, authority_key=own.key)
    return _sign(tx, blank, key)


async def renew(database: Database, certificate: Certificate) -> None:
    """It gets a new key, and keeps its authority."""
    key = await key_for(certificate)

    def store(tx: Transaction) -> None:
        if (current := tx.get(Certificate, certificate.id)) and not current.deleting:
            _sign(tx, msgspec.structs.replace(current, renewed=now()), key)

    await database.transact(store)


def certificate_renewal(database: Database) -> Reconciler:
    return Reconciler("certificate renewal", Certificate, partial(_tend, database))


def within(name: str, domain: str) -> bool:
    return name == domain or name.endswith(f".{domain}")


async def _tend(database: Database, id: str) -> Outcome:
    certificate = database.read().get(Certificate, id)
    if certificate is None or certificate.imported or certificate.deleting:
        return SETTLED
    expiry = expiry_of(certificate.certificate)
    # A site's own CA may have been renewed.
    current = certificate.chain == _authority(database.read(), certificate).certificate
    if current and (left := expiry - RENEW_AHEAD - now()) > timedelta():
        return Outcome(again_in=min(left, LONGEST_WAIT).total_seconds())
    await renew(database, certificate)
    return SETTLED


def _authority(tx: Transaction, certificate: Certificate) -> Identity:
    if certificate.authority_key:
        return Identity(certificate.chain, certificate.authority_key)
    return installation_of(tx).authority


def _sign(tx: Transaction, certificate: Certificate, key: PrivateKey) -> Certificate:
    authority = _authority(tx, certificate)
    made = issue_for_site(authority, certificate.names, key)
    return tx.update(
        certificate, certificate=made.certificate, private_key=made.key, chain=authority.certificate
    )


def check_request(tx: Transaction, blank: Certificate) -> None:
    installation = installation_of(tx)
    domain = installation.domain
    if blank.key_algorithm not in KEY_MAKERS:
        message = f"KeyAlgorithm is {blank.key_algorithm}. ACM issues {', '.join(KEY_MAKERS)}."
        raise AwsError("ValidationError", message)
    if len(blank.names[0]) > MAX_MAIN_NAME_LENGTH:
        raise AwsError(
            "InvalidDomainValidationOptionsException",
            f"DomainName {shown(blank.names[0])} is over {MAX_MAIN_NAME_LENGTH} characters. "
            "A longer name can be one of the SubjectAlternativeNames.",
        )
    for name in blank.names:
        if _is_marrams(name, domain):
            raise AwsError(
                "InvalidParameterException",
                f"{shown(name)} is or covers a name of Marram's own. Ask for one such as "
                f"shop.{domain}, *.apps.{domain} or *.{blank.region}.elb.{domain}.",
            )
    if blank.account != installation.account:
        _check_balancer_names(tx, blank, f"elb.{domain}")


def _check_balancer_names(tx: Transaction, blank: Certificate, domain: str) -> None:
    """All accounts' load balancers share one domain, so a wildcard would pass for any of them."""
    own = {each.dns_name for each in tx.all(LoadBalancer, account=blank.account)}
    for name in blank.names:
        if within(name, domain) and name not in own:
            raise AwsError(
                "InvalidParameterException",
                f"{shown(name)} is not the DNSName of a load balancer of account {blank.account}. "
                f"Only the operator's account gets other names in {domain}.",
            )


def _is_marrams(name: str, domain: str) -> bool:
    """The API, the issuer, the console, clusters' endpoints, registries, and AWS's own names."""
    if any(within(name, each) for each in AWS_DOMAINS):
        return True
    if not name.endswith(f".{domain}"):
        return False
    labels = name.removesuffix(f".{domain}").split(".")
    return labels[-1] in ("*", "api", "oidc", "console", "eks") or labels[-2:-1] == ["ecr"]
