"""`marram setup`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from marram.cli.terminal import Progress
from marram.daemon.errors import UserError
from marram.daemon.settings import Settings, load_settings
from marram.images.cache import Cache, NotCached
from marram.images.nbd import NBD, NBD_NOT_CACHED, add_nbd_layer
from marram.images.releases import DEFAULT_MINOR, RELEASES
from marram.images.tools import HELM, KUSTOMIZE, fetch_tool, helm_program
from marram.images.virtual import NOT_CACHED, add_virtual_layers, has_virtual_layers


def setup(
    *,
    kubernetes: tuple[str, ...] = (),
    vm: bool = False,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    bundle: Annotated[Path | None, Parameter(name="--from")] = None,
    sha256: str | None = None,
) -> None:
    """Fetch and build what the cache lacks.

    Parameters
    ----------
    kubernetes
        A version to fetch, such as 1.33. Give it once for each. The default is the newest.
    vm
        Also fetch QEMU and a kernel, for virtual machines.
    everything
        Fetch every version, QEMU, its kernel, Helm, Kustomize and the NBD programs.
    bundle
        Fetch nothing, and take all that this file of `marram bundle create` has.
    sha256
        Refuse the bundle unless it has this hash.
    """
    settings = load_settings()
    if bundle is None:
        if sha256 is not None:
            raise UserError("--sha256 is a bundle's hash, so it needs --from.")
        fetch_layers(settings, kubernetes, vm=vm, everything=everything)
    elif kubernetes or vm or everything:
        raise UserError("--from takes all that a bundle has. Choose with `marram bundle create`.")
    else:
        from marram.cli.bundled import install_bundle

        install_bundle(settings, bundle, sha256)
    print(f"{settings.cache} has Kubernetes {', '.join(Cache(settings.cache).minors())}.")


def fetch_layers(
    settings: Settings, kubernetes: Sequence[str], *, vm: bool, everything: bool
) -> list[str]:
    """Returns the versions of Kubernetes that these options mean."""
    minors = [*kubernetes, *(RELEASES if everything else ())] or [DEFAULT_MINOR]
    ensure_cache(settings, minors)
    if everything:
        ensure_helm(settings)
        ensure_kustomize(settings)
    if vm or everything:
        ensure_virtual_layers(settings)
    if everything:
        ensure_nbd(settings)
    return minors


def ensure_helm(settings: Settings) -> Path:
    """The program. Only root can fetch it."""
    cache = Cache(settings.cache)
    if not cache.has(HELM) and os.geteuid() == 0:
        with Progress() as progress:
            progress.step("Fetching Helm")
            fetch_tool(cache, HELM)
    return helm_program(cache)


def ensure_kustomize(settings: Settings) -> None:
    if not (cache := Cache(settings.cache)).has(KUSTOMIZE):
        with Progress() as progress:
            progress.step("Fetching Kustomize")
            fetch_tool(cache, KUSTOMIZE)


def ensure_virtual_layers(settings: Settings) -> None:
    cache = Cache(settings.cache)
    if has_virtual_layers(cache):
        return
    if os.geteuid() != 0:
        raise UserError(NOT_CACHED)
    with Progress() as progress:
        add_virtual_layers(cache, progress.step)


def ensure_nbd(settings: Settings) -> None:
    """What a host of a rack needs for its volumes."""
    cache = Cache(settings.cache)
    if cache.has(NBD):
        return
    if os.geteuid() != 0:
        raise UserError(NBD_NOT_CACHED)
    ensure_cache(settings, cache.minors() or [DEFAULT_MINOR])
    with Progress() as progress:
        progress.step("Fetching the NBD programs")
        add_nbd_layer(cache)


def ensure_cache(settings: Settings, minors: Sequence[str]) -> None:
    """Builds what those versions need. When all is there it prints nothing and needs no root."""
    for minor in minors:
        if minor not in RELEASES:
            raise UserError(f"There is no Kubernetes {minor!r}. Marram has {', '.join(RELEASES)}.")
    cache = Cache(settings.cache)
    missing = [minor for minor in minors if minor not in cache.minors()]
    if not missing:
        return
    if os.geteuid() != 0:
        raise NotCached(missing[0])

    from marram.images.setup import setup as build

    with Progress() as progress:
        build(cache, missing, progress.step)
