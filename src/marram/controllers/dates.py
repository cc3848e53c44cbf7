"""How a reconciler waits for a date."""

from datetime import datetime

from marram.cloud.record import now
from marram.reconcile.queue import Outcome

LONGEST_SLEEP = 3600.0
"""Timers stand still while the host is suspended, and dates do not."""


def wait_until(due: datetime, waiting_for: str = "") -> Outcome | None:
    """None once it has come."""
    left = (due - now()).total_seconds()
    return Outcome(waiting_for, min(left, LONGEST_SLEEP)) if left > 0 else None
