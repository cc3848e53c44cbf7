"""The registry's reconcilers."""

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.reconciling import Reconciler


def registry_reconcilers(database: Database, blobs: Blobs) -> list[Reconciler]:
    return []
