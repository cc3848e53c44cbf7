"""Reads a repository's files, and never anything outside it.

Helm and Kustomize see only a copy of what was read, so a render depends on nothing else, and
cannot change the checkout.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marram.gitops.errors import RenderError
from marram.kube.documents import DocumentError, TooManyValues, read_with_lines

MAX_FILES = 100_000
MAX_BYTES = 256 << 20
MAX_DEPTH = 128
MAX_ALIASED_VALUES = 200_000

YAML_SUFFIXES = (".yaml", ".yml")

Files = dict[str, bytes]

_BOM = b"\xef\xbb\xbf"
_BEFORE_CONTENT = re.compile(rb"(?:(?:---|\.\.\.)?[ \t]*+(?:#[^\n]*+)?\r?\n)*+")
_MARKER = re.compile(rb"^(?:---|\.\.\.)", re.MULTILINE)


@dataclass(frozen=True)
class Checkout:
    """Its paths are relative to `folder`, which has no link in it."""

    folder: Path
    revision: str = ""
    """The commit or the chart's version. A working tree has none."""

    def locate(self, path: str, base: str = "") -> str:
        """Follows links. As in Argo CD, a path that starts with a slash starts at the top."""
        if "\0" in path or len(path) > 4096:
            raise RenderError(f"{path[:80]!r} is not a path.")
        joined = self.folder / os.path.join(base, path).lstrip("/")  # noqa: PTH118
        real = Path(os.path.realpath(joined))
        if not real.is_relative_to(self.folder):
            is_inside = Path(os.path.normpath(joined)).is_relative_to(self.folder)
            what = f"A link at {os.path.relpath(joined, self.folder)}" if is_inside else path
            raise RenderError(f"{what} leaves the repository. Move what it names inside.")
        return str(real.relative_to(self.folder))

    def is_file(self, path: str) -> bool:
        return os.path.isfile(self.folder / path)  # noqa: PTH113 (it takes any name)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self.folder / path)  # noqa: PTH112

    def read(self, path: str) -> bytes:
        if not self.is_file(real := self.locate(path)):
            raise RenderError(f"The repository has no file {path}.")
        return read_file(self.folder / real, path)

    def walk(self, folder: str, recurse: bool = True) -> Iterator[tuple[str, str]]:
        """Each file's name below the folder, and its real path."""
        pending: list[tuple[str, str, tuple[str, ...]]] = [("", folder, (folder,))]
        seen = 0
        while pending:
            prefix, current, above = pending.pop()
            entries = sorted(os.scandir(self.folder / current), key=lambda entry: entry.name)
            if (seen := seen + len(entries)) > MAX_FILES:
                raise RenderError(f"{folder} has more than {MAX_FILES} files.")
            for entry in entries:
                path = entry.name if current == "." else f"{current}/{entry.name}"
                real = self.locate(path) if entry.is_symlink() else path
                if self.is_file(real) if entry.is_symlink() else entry.is_file():
                    yield prefix + entry.name, real
                elif recurse and entry.name != ".git" and self.is_folder(real):
                    if real in above:
                        raise RenderError(f"The link {path} leads to a folder that contains it.")
                    pending.append((f"{prefix}{entry.name}/", real, (*above, real)))

    def listing(self) -> tuple[list[str], list[str]]:
        """Every folder and every file, as git lists them: a link is not followed."""
        files: list[str] = []
        for folder, folders, names in os.walk(self.folder):
            folders[:] = [name for name in folders if name != ".git"]
            files += [f"{folder}/{name}".removeprefix(f"{self.folder}/") for name in names]
        above = {file.rsplit("/", n + 1)[0] for file in files for n in range(file.count("/"))}
        return sorted(above), sorted(files)

    def snapshot(self, folder: str) -> Files:
        """Everything below the folder, by its path from the repository's top."""
        files, size = {}, 0
        for name, real in self.walk(folder):
            path = name if folder == "." else f"{folder}/{name}"
            files[path] = read_file(f"{self.folder}/{real}", path)
            if (size := size + len(files[path])) > MAX_BYTES:
                raise RenderError(f"{folder} holds more than {MAX_BYTES >> 20} MiB.")
        return files


def read_file(path: Path | str, name: str) -> bytes:
    with open(path, "rb") as file:  # noqa: PTH123
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise RenderError(f"{name} is over {MAX_BYTES >> 20} MiB.")
        return file.read()


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for parent in {name.rpartition("/")[0] for name in files}:
        (folder / parent).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(tidied(content) if name.endswith(YAML_SUFFIXES) else content)


def read_yaml(content: bytes, name: str) -> list[tuple[int, Any]]:
    """The documents that are not empty, with their lines."""
    try:
        return _documents(tidied(content))
    except DocumentError as error:
        raise RenderError(f"{name}, {error}.") from None


def refuse_alias_bomb(content: bytes, name: str) -> None:
    """For a file that need not be YAML at all."""
    with suppress(DocumentError):
        try:
            _documents(tidied(content))
        except TooManyValues as error:
            raise RenderError(f"{name}, {error}.") from None


def read_mapping(content: bytes, name: str) -> dict[str, Any]:
    line, document = next(iter(read_yaml(content, name)), (1, {}))
    if not isinstance(document, dict):
        raise RenderError(f"{name}, line {line}: it should hold a mapping of keys to values.")
    return document


def tidied(content: bytes) -> bytes:
    """Mends what editors leave and parsers trip on. Every line keeps its number."""
    content = content.removeprefix(_BOM)
    # Helm reads only a file's first document, even an empty one.
    start = _BEFORE_CONTENT.match(content)
    if start and len(_MARKER.findall(start[0])) > 1:
        content = _MARKER.sub(b"", start[0]) + content[start.end() :]
    if b"\t\n" in content or b"\t\r\n" in content:
        try:
            _documents(content)  # where they do no harm, they may be part of a string
        except DocumentError:
            lines = content.splitlines()
            return b"".join((t.rstrip() if t.endswith(b"\t") else t) + b"\n" for t in lines)
    return content


def _documents(content: bytes) -> list[tuple[int, Any]]:
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DocumentError(f"line {line}: it is not UTF-8") from None
    return read_with_lines(text, len(text) + MAX_ALIASED_VALUES, MAX_DEPTH)
