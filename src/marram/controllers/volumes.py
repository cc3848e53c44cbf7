"""Volumes' cloud-wide reconcilers."""

from marram.cloud.database import Database
from marram.cloud.reconciling import Reconciler


def volume_reconcilers(database: Database) -> list[Reconciler]:
    return []
