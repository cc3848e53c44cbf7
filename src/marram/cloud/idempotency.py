"""What a request with an idempotency token made, kept for its retries."""

from datetime import timedelta

from marram.cloud.database import Database
from marram.cloud.reconciling import Reconciler, transacting
from marram.cloud.record import Record, now
from marram.cloud.transaction import Transaction
from marram.reconcile.queue import SETTLED, Outcome

TOKEN_LIFETIME = timedelta(hours=24)


class Receipt(Record, frozen=True, kw_only=True):
    """The `id` is a digest of the account, the region, the operation and the token."""

    kind = "receipt"

    parameters_digest: str
    subject: str
    """Names what was made, in the operation's own way."""


def idempotency_expiry(database: Database) -> Reconciler:
    return transacting(database, "idempotency expiry", Receipt, _expire)


def _expire(tx: Transaction, id: str) -> Outcome:
    receipt = tx.get(Receipt, id)
    if receipt is None:
        return SETTLED
    if (left := receipt.created + TOKEN_LIFETIME - now()) > timedelta():
        return Outcome(again_in=left.total_seconds())
    tx.delete(receipt)
    return SETTLED
