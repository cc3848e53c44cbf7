"""Load balancers' cloud-wide reconcilers."""

from marram.cloud.database import Database
from marram.cloud.reconciling import Reconciler


def load_balancing_reconcilers(database: Database) -> list[Reconciler]:
    return []
