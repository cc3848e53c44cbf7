"""Fetches and builds what the cache lacks."""

import platform
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from marram.images.cache import Cache
from marram.images.conda import fetch, set_library_folder
from marram.images.debian import build_debian
from marram.images.errors import ImageError
from marram.images.oci import archive
from marram.images.recipes import (
    CNI_PLUGINS,
    DEBIAN,
    KUBERNETES,
    RUNC,
    SYSTEM,
    SYSTEM_PROGRAMS,
    Recipe,
)
from marram.images.releases import ARCHITECTURE, RELEASES
from marram.images.system_images import system_images


def setup(cache: Cache, minors: Iterable[str], progress: Callable[[str], None]) -> None:
    """Calls `progress` as it starts on each missing layer."""
    if platform.machine() != ARCHITECTURE:
        raise ImageError(
            f"The node image is for {ARCHITECTURE} only, and this host is {platform.machine()}."
        )

    def step(description: str, recipe: Recipe, build: Callable[[Path], None]) -> None:
        if not cache.has(recipe):
            progress(description)
            cache.add(recipe, build)

    step("Building Debian 13 for the nodes (about a minute)", DEBIAN, build_debian)
    step("Adding the system programs and images", SYSTEM, partial(_build_system, cache))
    step("Fetching runc", RUNC, partial(_build_runc, cache))
    for minor in minors:
        recipe = KUBERNETES[minor]
        description = f"Fetching Kubernetes {RELEASES[minor].version}"
        step(description, recipe, partial(_build_kubernetes, recipe))


def _build_system(cache: Cache, root: Path) -> None:
    fetch(root, dict.fromkeys(SYSTEM_PROGRAMS, "usr/local/bin") | {CNI_PLUGINS: "opt/cni/bin"})
    images = root / "usr/share/marram/images.tar"
    images.parent.mkdir(parents=True)
    images.write_bytes(archive(system_images(cache.tree(DEBIAN))))


def _build_runc(cache: Cache, root: Path) -> None:
    runc, libseccomp = RUNC.packages
    fetch(root, {runc: "bin", libseccomp: "lib"})
    # An absolute path, because runc runs a sealed copy of itself, which has no $ORIGIN.
    set_library_folder(root / "bin/runc", cache.tree(RUNC) / "lib")


def _build_kubernetes(recipe: Recipe, root: Path) -> None:
    fetch(root, dict.fromkeys(recipe.packages, "usr/local/bin"))
