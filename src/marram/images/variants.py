"""Layers that the operator asks for: today's Debian, and Kubernetes binaries of their own."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from marram.images.cache import SUPPLIED, Cache
from marram.images.debian import build_debian
from marram.images.digests import digest_of
from marram.images.errors import ImageError
from marram.images.recipes import DEBIAN, Recipe
from marram.images.releases import RELEASES, Release

NODE_PROGRAMS = ("kubelet", "kube-proxy")
_VERSION = re.compile(r"Kubernetes v(\d+\.\d+\.\d+)")
_ANSWER_SECONDS = 30


@dataclass(frozen=True)
class Binaries:
    release: Release
    files: tuple[Path, ...]


def read_binaries(folder: Path) -> Binaries:
    """Runs each, to learn its version."""
    files = tuple(filter(Path.is_file, (folder.absolute() / name for name in NODE_PROGRAMS)))
    if not (folder / "kubelet").is_file():
        raise ImageError(f"{folder} has no file named kubelet.")
    versions = {file.name: _version_of(file) for file in files}
    if len(set(versions.values())) > 1:
        found = " and ".join(f"{name} {version}" for name, version in versions.items())
        raise ImageError(f"{folder} has {found}. They must be of one version.")
    release = Release(versions["kubelet"])
    if release.minor not in RELEASES:
        raise ImageError(
            f"{folder} has Kubernetes {release.version}. Marram runs {', '.join(RELEASES)}."
        )
    return Binaries(release, files)


def add_binaries(cache: Cache, binaries: Binaries) -> Recipe:
    """The same files make the same layer, on any host."""

    def copy(root: Path) -> None:
        programs = root / "usr/local/bin"
        programs.mkdir(parents=True)
        for file in binaries.files:
            shutil.copy(file, programs)

    recipe = Recipe(SUPPLIED, 1, tuple(f"{file.name} {digest_of(file)}" for file in binaries.files))
    cache.add(recipe, copy)
    return recipe


def add_todays_debian(cache: Cache) -> Recipe:
    recipe = Recipe(DEBIAN.name, DEBIAN.revision, (*DEBIAN.inputs, datetime.now(UTC).isoformat()))
    cache.add(recipe, build_debian)
    return recipe


def _version_of(program: Path) -> str:
    try:
        answer = subprocess.run(
            [program, "--version"], capture_output=True, errors="replace", timeout=_ANSWER_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ImageError(
            f"{program} does not run here. It must be an executable for this host: {error}"
        ) from None
    if found := _VERSION.match(answer.stdout):
        return found[1]
    said = (answer.stdout + answer.stderr).strip()[:200]
    raise ImageError(f"`{program} --version` names no Kubernetes version. It printed {said!r}.")
