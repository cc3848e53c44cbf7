"""The cache's layers, into a bundle and out of one, with their owners, modes and links."""

import fcntl
import io
import os
import posixpath
import re
import shutil
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from marram.images.bundles.manifest import check_path, layer_file
from marram.images.bundles.reading import Bundle
from marram.images.cache import Cache, make_public_folder
from marram.images.errors import ImageError
from marram.images.recipes import DEBIAN, RUNC, Recipe
from marram.images.tar_files import CHUNK_BYTES

TOP = "root"


def pack_layer(cache: Cache, recipe: Recipe, target: Path) -> None:
    with tarfile.open(target, "w:gz", compresslevel=1) as tar:
        tar.add(cache.tree(recipe), TOP)


def add_layers(cache: Cache, bundle: Bundle, progress: Callable[[str], None]) -> None:
    """Those that the cache lacks. None is added unless all of them unpack."""
    missing = [recipe for recipe in bundle.layers if not cache.has(recipe)]
    if not missing:
        return
    with _staging(cache) as staging:
        for recipe in missing:
            progress(f"Unpacking {recipe.name}")
            _unpack(bundle, recipe, staging / recipe.folder_name)
        if RUNC in missing:
            _point_runc_at(cache, staging / RUNC.folder_name / TOP / "bin/runc")
        progress("Writing the layers to disk")
        for recipe in missing:
            cache.add(recipe, partial(os.rename, staging / recipe.folder_name / TOP))


@contextmanager
def _staging(cache: Cache) -> Iterator[Path]:
    is_new, staging = not cache.root.exists(), cache.root / ".bundle.draft"
    make_public_folder(cache.root)
    turn = os.open(cache.root, os.O_RDONLY)
    fcntl.flock(turn, fcntl.LOCK_EX)
    try:
        shutil.rmtree(staging, ignore_errors=True)  # left by a run that was killed
        staging.mkdir(0o700)
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                cache.root.rmdir()
        os.close(turn)


def _unpack(bundle: Bundle, recipe: Recipe, folder: Path) -> None:
    stream = io.BufferedReader(_Chunks(bundle.chunks(layer_file(recipe))))
    folder.mkdir()
    try:
        with tarfile.open(fileobj=stream, mode="r|gz", errorlevel=2) as tar:
            # The standard filters would drop the owners, modes and absolute links of a system.
            tar.extraction_filter = lambda member, _: member
            tar.extractall(folder, _confined(tar, recipe), numeric_owner=True)
    except (tarfile.TarError, EOFError, zlib.error, ValueError, OverflowError) as error:
        raise ImageError(f"Its layer {recipe.name} cannot be unpacked: {error}.") from None
    while stream.read(CHUNK_BYTES):  # The hash is checked at the end.
        pass
    if not (folder / TOP).is_dir():
        raise ImageError(f"Its layer {recipe.name} is empty.")


def _confined(tar: tarfile.TarFile, recipe: Recipe) -> Iterator[tarfile.TarInfo]:
    """Each lies in a real folder that came before it, so nothing is written through a link."""
    seen: dict[str, tarfile.TarInfo] = {}
    for member in tar:
        check_path(member.name)
        parent, linked = seen.get(posixpath.dirname(member.name)), seen.get(member.linkname)
        inside = parent.isdir() if parent else member.name == TOP and member.isdir()
        if (
            not inside
            or member.name in seen
            or (member.islnk() and not (linked and linked.isreg()))
        ):
            raise ImageError(
                f"Its layer {recipe.name} has {member.name[:200]!r}, which could lead out of it."
            )
        # Only root can enter Debian's layer.
        allowed = recipe == DEBIAN and member.ischr()
        if not (allowed or member.isreg() or member.isdir() or member.issym() or member.islnk()):
            raise ImageError(f"Its layer {recipe.name} has the special file {member.name[:200]!r}.")
        seen[member.name] = member
        yield member


def _point_runc_at(cache: Cache, program: Path) -> None:
    """It names its libraries by their path in the cache that built it. Padding follows that."""
    pattern = rb"\0(/[^\0]*/%s/root/lib\0[^\0]*)" % re.escape(RUNC.folder_name.encode())
    is_own = program.is_file() and program.resolve().is_relative_to(program.parents[1].resolve())
    content = bytearray(program.read_bytes() if is_own else b"")
    if (found := re.search(pattern, content)) is None:
        raise ImageError("Its runc is not one that Marram prepared.")
    path, room = bytes(cache.tree(RUNC) / "lib") + b"\0", len(found[1])
    if len(path) > room or b":" in path:
        raise ImageError(f"The cache's path must be short and have no colon, unlike {cache.root}.")
    content[found.start(1) : found.end(1)] = path.ljust(room, b"_")
    program.write_bytes(content)


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
