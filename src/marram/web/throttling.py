"""Each account's requests to each service draw on a bucket of their own."""

import time
from dataclasses import dataclass, field

from marram.cloud.quotas import REQUEST_RATE, limit_of
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

THROTTLED = "RequestLimitExceeded"
BURST_SECONDS = 2


@dataclass(slots=True)
class Bucket:
    """It keeps what was taken and not what is left, so it starts full at any size."""

    taken: float = 0
    at: float = field(default_factory=lambda: time.monotonic())

    def take(self, rate: float, size: float) -> bool:
        self.refill(rate)
        if self.taken + 1 > size:
            return False
        self.taken += 1
        return True

    def refill(self, rate: float) -> None:
        now = time.monotonic()
        self.taken = max(0, self.taken - (now - self.at) * rate)
        self.at = now


class Throttle:
    def __init__(self) -> None:
        self._buckets: dict[tuple[str, str], Bucket] = {}

    def admit(self, tx: Transaction, account: str, service: str) -> None:
        """Only for a request whose signature holds, or a stranger could spend an account's."""
        rate = limit_of(tx, REQUEST_RATE, account)
        bucket = self._buckets.setdefault((account, service), Bucket())
        # Or what was taken under a higher quota would be owed for a long time.
        bucket.taken = min(bucket.taken, size := rate * BURST_SECONDS)
        if not bucket.take(rate, size):
            raise AwsError(
                THROTTLED,
                f"Rate exceeded: the account {account} may call {service} {rate} times a second. "
                f"Try again, or have the operator run `marram account set-quota {REQUEST_RATE} "
                "NUMBER`.",
            )
