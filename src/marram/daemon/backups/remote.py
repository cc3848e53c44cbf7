"""A backup in the object store, which is named as `s3://BUCKET/KEY`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

from marram.blobs.bucket import PART_BYTES, Bucket
from marram.blobs.location import Missing, OutOfReach, Refused
from marram.daemon.backups.contents import verify
from marram.daemon.errors import UserError
from marram.daemon.object_storage import location_of
from marram.daemon.settings import Settings


@dataclass(frozen=True)
class RemoteArchive:
    bucket: Bucket
    key: str

    def __str__(self) -> str:
        return f"s3://{self.bucket.location.bucket}/{self.key}"

    @contextmanager
    def open(self, mode: Literal["rb"]) -> Iterator[BinaryIO]:
        with _explained():
            yield self.bucket.open(self.key)

    def exists(self) -> bool:
        with _explained():
            return self.bucket.has(self.key)

    def send(self, source: BinaryIO, key: bytes) -> None:
        """It stays there only if it reads back whole."""
        with _explained():
            for _ in self.bucket.write(self.key, iter(partial(source.read, PART_BYTES), b"")):
                pass
        try:
            verify(self, key)
        except BaseException:
            with suppress(OSError, OutOfReach):
                self.bucket.delete(self.key)
            raise


def remote_archive(settings: Settings, url: Path) -> RemoteArchive:
    """At the configured endpoint, and with its keys."""
    if settings.object_storage is None:
        raise UserError(
            f"For an archive in S3, set object_storage in {settings.home.settings_file}."
        )
    if len(url.parts) < 3 or ".." in url.parts:
        raise UserError("An archive in S3 is named as s3://BUCKET/KEY.")
    _, name, *key = url.parts
    with settings.about("object_storage"):
        location = msgspec.structs.replace(
            location_of(settings.object_storage), bucket=name, prefix=""
        )
    return RemoteArchive(Bucket(location), "/".join(key))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (Missing, Refused, OutOfReach) as error:
        raise UserError(str(error)) from None
