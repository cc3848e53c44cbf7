"""Keeps this host's volumes, snapshots and attachments."""

from marram.cloud.database import Database
from marram.cloud.reconciling import Reconciler
from marram.host.machines import Driver
from marram.host.site import Site


def volume_reconcilers(database: Database, site: Site, driver: Driver) -> list[Reconciler]:
    return []
