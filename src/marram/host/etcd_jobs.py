"""What saving a cluster's etcd and restoring it have in common."""

from pathlib import Path
from typing import Any, Protocol

from marram.cloud.database import Database
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.host.site import Site


class EtcdDriver(Protocol):
    """Every call may be repeated, or cut short by a crash. A `job` is a snapshot or a restore."""

    async def save(
        self, job: str, member_id: str, target: Path, *, running: bool
    ) -> tuple[int, list[str]]:
        """Fill an empty file, and prove that it restores, or raise OSError.

        Returns its revision, and the ids of the volumes that its PersistentVolumes name.
        """

    async def unpack(self, job: str, member_id: str, source: Path, bump: int) -> None:
        """Beside the member's own data, with its revision raised by `bump`. Or raise OSError."""

    async def replace(self, job: str, member_id: str) -> None:
        """Make what was unpacked the data of the member, which is stopped. It needs no room."""

    async def clear(self, job: str, member_id: str) -> None:
        """Remove whatever the job has left, running or unpacked."""


def etcd_file(site: Site, snapshot_id: str) -> Path:
    return site.state / "cluster-snapshots" / f"{snapshot_id}.db"


async def report(database: Database, status: Record, **changes: Any) -> None:
    def write(tx: Transaction) -> None:
        if not all(map(tx.by_key, status.uses())):
            raise LookupError(f"{status.id} was deleted meanwhile.")
        tx.update(tx.by_key(status.key) or status, **changes)

    await database.transact(write)
