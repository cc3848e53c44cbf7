"""Finishes the deletion of NAT gateways."""

from marram.cloud.database import Database
from marram.cloud.reconciling import Reconciler


def nat_reconcilers(database: Database) -> list[Reconciler]:
    return []
