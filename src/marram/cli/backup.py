"""`marram backup` and `restore`."""

import asyncio
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from marram.cli.terminal import mebibytes, tell, working
from marram.daemon.errors import UserError
from marram.daemon.settings import Settings, load_home, load_settings

if TYPE_CHECKING:
    from marram.daemon.backups.remote import RemoteArchive

S3 = "s3:"
"""The first part of a path that was given as `s3://BUCKET/KEY`."""


def backup(
    archive: Path | None = None,
    /,
    *,
    key: Path,
    pause: Annotated[int, Parameter(validator=validators.Number(gt=0, lte=86_400))] = 30,
) -> None:
    """Write the whole installation, running or not, to one encrypted file.

    Parameters
    ----------
    archive
        The file to make, or s3://BUCKET/KEY. By default it is named by the time, in the folder
        `backups` of the configured bucket, or else of the home.
    key
        The file with the key, which is made if it is missing. Keep it apart from the archive.
    pause
        The most seconds for which writers may be held while busy files are copied. 30 by default.
    """
    from marram.daemon.backups.keys import make_key, read_key
    from marram.daemon.backups.taking import take_backup

    settings = load_settings()
    home = settings.home
    if not home.store.exists():
        raise UserError(f"There is no installation in {home.root}.")
    archive = archive or _default_archive(settings)
    remote = _remote(archive)
    if (remote or archive).exists():
        raise UserError(f"{remote or archive} already exists. Name a new file.")
    if remote:
        # Writers are held while it is taken, and must not wait for a network.
        archive = home.root / "backup.spool"
    if archive.resolve() == key.resolve():
        raise UserError(f"The key and the archive cannot both be {archive}.")
    for path in (archive, key):
        if not path.parent.is_dir():
            raise UserError(f"There is no folder {path.parent}.")
        if any(path.resolve().is_relative_to(own.resolve()) for own in (home.state, home.client)):
            raise UserError(f"{path} is in a folder that Marram deletes. Name another place.")
    if not key.exists():
        make_key(key)
        tell(f"Made the key {key}. Keep it apart: no restore works without it.")
    with working(f"Copying and verifying {home.root}"):
        asyncio.run(take_backup(settings, archive, read_key(key), pause))
    size = archive.stat().st_size
    if remote:
        with archive.open("rb") as spool, working(f"Sending {remote}"):
            archive.unlink()
            remote.send(spool, read_key(key))
    print(f"{remote or archive} holds {home.root}, in {mebibytes(size)} MiB.")
    if home.store_access.exists():
        tell("It has every host's records, but only this host's files.")


def restore(archive: Path, /, *, key: Path, check: bool = False) -> None:
    """Put a backup's installation into a home that has none.

    Parameters
    ----------
    archive
        The file that `marram backup` made, or s3://BUCKET/KEY.
    key
        The file with its key.
    check
        Only verify the archive's checksums.
    """
    from marram.cloud.eks.versions_in_use import minors_in_use
    from marram.cloud.installation import Host
    from marram.daemon.backups.contents import verify
    from marram.daemon.backups.keys import read_key
    from marram.daemon.backups.restoring import restore_backup

    source = _remote(archive) or archive
    if check:
        with working(f"Verifying {source}"):
            verify(source, read_key(key))
        print(f"{source} is whole.")
        return
    home = load_home()
    with working(f"Verifying and unpacking {source}"):
        records = restore_backup(home, source, read_key(key))
    if home.restored_settings.exists():
        kept = f"{home.settings_file} stays. The backup's is {home.restored_settings}."
        tell(kept)
    if others := ", ".join(host.name for host in records.all(Host, deleting=True)):
        tell(f"This is now a single host. What only {others} had is given up.")
    # On a blank host, `up` would fetch only the newest version.
    versions = "".join(f" --kubernetes {minor}" for minor in minors_in_use(records))
    setup = f"`sudo marram setup{versions}`, then " if versions else ""
    print(f"{home.root} is restored. Run {setup}`sudo marram up`.")


def _default_archive(settings: Settings) -> Path:
    name = f"marram-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.backup"
    if store := settings.object_storage:
        return Path(S3, store.bucket, store.prefix, "backups", name)
    (folder := settings.home.root / "backups").mkdir(0o700, exist_ok=True)
    return folder / name


def _remote(archive: Path) -> "RemoteArchive | None":
    if archive.parts[:1] != (S3,):
        return None
    from marram.daemon.backups.remote import remote_archive

    return remote_archive(load_settings(), archive)
