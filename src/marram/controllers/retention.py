"""Deletes keys and log events whose time is up."""

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.reconciling import Reconciler


def retention_reconcilers(database: Database, blobs: Blobs) -> list[Reconciler]:
    return []
