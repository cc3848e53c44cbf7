"""The `object_storage` setting, and how it becomes the installation's."""

import secrets
from collections.abc import Iterator
from pathlib import Path

from marram.blobs.location import Location, OutOfReach
from marram.blobs.transfers import aside
from marram.cloud.database import Database
from marram.cloud.ec2.volume_records import Snapshot, SnapshotStatus
from marram.cloud.ecr.records import Blob
from marram.cloud.eks.snapshots import ClusterSnapshot, saved_etcd
from marram.cloud.files.object_store import STORE_ID, bucket_at, object_name, object_store
from marram.cloud.files.records import ObjectStore
from marram.cloud.installation import Host
from marram.cloud.transaction import Transaction
from marram.daemon.errors import UserError
from marram.daemon.node_settings import read_authorities
from marram.daemon.saved_text import saved_text
from marram.daemon.settings import ObjectStorage
from marram.host.etcd_jobs import etcd_file
from marram.host.site import Site
from marram.host.volume_files import volume_file


def location_of(setting: ObjectStorage) -> Location:
    if (setting.secret_access_key is None) == (setting.secret_access_key_file is None):
        raise UserError("object_storage needs one of secret_access_key and secret_access_key_file.")
    secret = setting.secret_access_key or _read(setting.secret_access_key_file)
    if not secret:
        raise UserError("The secret key of object_storage is empty.")
    return Location(
        endpoint=setting.endpoint.rstrip("/"),
        bucket=setting.bucket,
        prefix=setting.prefix.rstrip("/"),
        region=setting.region,
        access_key_id=setting.access_key_id,
        secret_access_key=secret,
        ca=read_authorities([setting.ca] if setting.ca else [], "object_storage"),
    )


async def adopt_setting(database: Database, site: Site, setting: ObjectStorage | None) -> None:
    """Only a setting that has changed is tried, so a store that is down stops no start."""
    tx = database.read()
    old, oldest = object_store(tx), tx.find(Host)
    if oldest is None or oldest.id != site.host_id:
        return
    if setting is None:
        # A host that has come to be the oldest need not have had the setting.
        if old and old.set_by == site.host_id:
            await database.transact(lambda tx: tx.update(old, retired=True))
        return
    location = location_of(setting)
    if old is None or old.location != location:
        has_moved = old is None or _place(old.location) != _place(location)
        earlier = next(_stored(tx, site), None) if has_moved else None
        await aside(_try_out, location, object_name(tx, "trial"), earlier)
    key = old.sealing_key if old else secrets.token_bytes(32)
    new = ObjectStore(id=STORE_ID, location=location, sealing_key=key, set_by=site.host_id)
    await database.transact(lambda tx: tx.update(new, created=(old or new).created))


def _place(location: Location) -> tuple[str, str, str]:
    return location.endpoint, location.bucket, location.prefix


def _try_out(location: Location, name: str, earlier: str | None) -> None:
    bucket, content = bucket_at(location), secrets.token_bytes(32)
    try:
        # A read comes first, since some stores make any bucket that is written to.
        bucket.has(name)
        for _ in bucket.write(name, [content]):
            pass
        kept = bucket.read(name, 0, len(content))
        bucket.delete(name)
        has_earlier = earlier is None or bucket.has(earlier)
    except (OSError, OutOfReach) as error:
        raise UserError(f"object_storage cannot be used. {error}") from None
    if kept != content:
        raise UserError(
            f"object_storage cannot be used. {location} does not keep what it is given."
        )
    if not has_earlier:
        raise UserError(
            f"object_storage cannot be used. {location} lacks {earlier} under the prefix "
            f"{location.prefix!r}. Copy this installation's objects there first, or put the "
            "setting back."
        )


def _stored(tx: Transaction, site: Site) -> Iterator[str]:
    """The names of the objects that the installation still needs."""
    for blob in tx.all(Blob, in_bucket=True, discarded=False, lost=False):
        yield object_name(tx, Blob.file_of(blob.id))
    for snapshot in tx.all(Snapshot, deleting=False):
        if (status := tx.get(SnapshotStatus, snapshot.id)) and status.in_bucket:
            yield object_name(tx, str(volume_file(site, snapshot.id).relative_to(site.state)))
    for each in tx.all(ClusterSnapshot, deleting=False, state="completed"):
        if (etcd := saved_etcd(tx, each.id)) and etcd.in_bucket:
            yield object_name(tx, str(etcd_file(site, each.id).relative_to(site.state)))


def _read(path: Path | None) -> str:
    try:
        return saved_text(path) if path else ""
    except OSError as error:
        raise UserError(f"object_storage names {path}: {error.strerror}.") from None
