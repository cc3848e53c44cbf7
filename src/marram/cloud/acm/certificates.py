"""Certificates, imported or issued here."""

from datetime import datetime

from marram.cloud.record import Record
from marram.cloud.transaction import Transaction


class Certificate(Record, frozen=True, kw_only=True):
    """Its ARN stays, while a renewal or another import replaces the PEM."""

    kind = "certificate"
    secret = True

    names: tuple[str, ...]
    """The DNS names that it is for, in lower case, with its main name first.

    They hold only letters, digits, `-`, `_`, `.` and a leading `*`. An imported one may have none.
    """
    certificate: str
    chain: str
    """The issuers, nearest first. It is empty for one that was imported without them."""
    private_key: str
    """Not encrypted. This and the two above are PEM with nothing else, and end in a newline."""
    key_algorithm: str = "RSA_2048"
    imported: datetime | None = None
    """When it was last imported, or None if it was requested."""
    renewed: datetime | None = None
    authority_key: str | None = None
    """The key of `chain`, if that is an authority made for this certificate alone."""
    idempotency_token: str | None = None
    validation_method: str | None = None
    validation_domains: dict[str, str] = {}
    transparency_logging: str = "DISABLED"

    @property
    def arn(self) -> str:
        return f"arn:aws:acm:{self.region}:{self.account}:certificate/{self.id}"


def find_certificate(tx: Transaction, account: str, region: str, arn: str) -> Certificate | None:
    found = tx.get(Certificate, arn.rpartition("/")[2])
    if found is None or found.deleting:
        return None
    return found if (found.account, found.region, found.arn) == (account, region, arn) else None


def certificates_in(tx: Transaction, account: str, region: str) -> list[Certificate]:
    return tx.all(Certificate, account=account, region=region, deleting=False)
