"""Issues and renews the certificates that users request. Nobody has to prove a name.

Marram's own authority signs for the installation's domain. A certificate with any other name gets
an authority to itself, constrained to its names, so that trusting it opens nothing else.
"""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from marram.cloud.acm.certificates import Certificate
from marram.cloud.database import Database
from marram.cloud.installation import AWS_DOMAINS, installation_of
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.pki.certificates import Identity, PrivateKey, issue_for_site, new_authority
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


def issue_certificate(tx: Transaction, blank: Certificate) -> Certificate:
    """Fills in the PEM of a new record, and stores it."""
    installation = installation_of(tx)
    _check(blank, installation.domain)
    if all(within(name, installation.domain) for name in blank.names):
        return _sign(tx, msgspec.structs.replace(blank, chain=installation.ca_certificate))
    domains = sorted({name.removeprefix("*.") for name in blank.names})
    own = new_authority(f"Marram ACM {blank.id}", only_domains=domains)
    return _sign(tx, msgspec.structs.replace(blank, chain=own.certificate, authority_key=own.key))


def renew(tx: Transaction, certificate: Certificate) -> Certificate:
    """It gets a new key, and keeps its authority."""
    return _sign(tx, msgspec.structs.replace(certificate, renewed=now()))


def certificate_renewal(database: Database) -> Reconciler:
    return Reconciler(
        "certificate renewal", Certificate, lambda id: database.transact(partial(_tend, id=id))
    )


def within(name: str, domain: str) -> bool:
    return name == domain or name.endswith(f".{domain}")


def _tend(tx: Transaction, id: str) -> Outcome:
    certificate = tx.get(Certificate, id)
    if certificate is None or certificate.imported or certificate.deleting:
        return SETTLED
    expiry = x509.load_pem_x509_certificate(certificate.certificate.encode()).not_valid_after_utc
    if (left := expiry - RENEW_AHEAD - now()) > timedelta():
        return Outcome(again_in=min(left, LONGEST_WAIT).total_seconds())
    renew(tx, certificate)
    return SETTLED


def _sign(tx: Transaction, certificate: Certificate) -> Certificate:
    authority = Identity(certificate.chain, certificate.authority_key or installation_of(tx).ca_key)
    made = issue_for_site(authority, certificate.names, KEY_MAKERS[certificate.key_algorithm]())
    return tx.update(certificate, certificate=made.certificate, private_key=made.key)


def _check(blank: Certificate, domain: str) -> None:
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


def _is_marrams(name: str, domain: str) -> bool:
    """The API, the issuer, clusters' endpoints, registries, and AWS's names for any of them."""
    if any(within(name, each) for each in AWS_DOMAINS):
        return True
    if not name.endswith(f".{domain}"):
        return False
    labels = name.removesuffix(f".{domain}").split(".")
    return labels[-1] in ("*", "api", "oidc", "eks") or labels[-2:-1] == ["ecr"]
