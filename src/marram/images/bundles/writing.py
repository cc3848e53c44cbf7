"""Writes a bundle."""

import io
import os
import tarfile
import time
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import IO

import msgspec

from marram.images.bundles.manifest import FORMAT, MANIFEST, Manifest, marram_version
from marram.images.digests import digest_of
from marram.images.releases import ARCHITECTURE
from marram.images.tar_files import CHUNK_BYTES


def write_bundle(target: Path, files: Mapping[str, Path]) -> str:
    """Returns its SHA-256. `files` are by their names in it."""
    manifest = Manifest(
        format=FORMAT,
        marram=marram_version(),
        architecture=ARCHITECTURE,
        files={name: digest_of(path) for name, path in files.items()},
    )
    text = msgspec.json.format(msgspec.json.encode(manifest))
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents[:-1]}
    with tarfile.TarFile(target, "w", copybufsize=CHUNK_BYTES) as tar:
        _add(tar, MANIFEST, io.BytesIO(text))
        for name in sorted(folders):
            _add(tar, name, None, 0o755)
        for name, path in files.items():
            with path.open("rb") as file:
                _add(tar, name, file, 0o755 if path.stat().st_mode & 0o100 else 0o644)
    return digest_of(target)


def _add(tar: tarfile.TarFile, name: str, file: IO[bytes] | None, mode: int = 0o644) -> None:
    member = tarfile.TarInfo(name)
    member.mode, member.mtime = mode, int(time.time())
    if file is None:
        member.type = tarfile.DIRTYPE
    else:
        member.size = file.seek(0, os.SEEK_END)
        file.seek(0)
    tar.addfile(member, file)
