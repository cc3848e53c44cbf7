"""`marram setup`."""

import os
from collections.abc import Sequence
from typing import Annotated

from cyclopts import Parameter

from marram.daemon.errors import UserError
from marram.daemon.settings import Settings, load_settings
from marram.images.cache import Cache, NotCached
from marram.images.releases import DEFAULT_MINOR, RELEASES


def setup(
    *,
    kubernetes: tuple[str, ...] = (),
    everything: Annotated[bool, Parameter(name="--all")] = False,
) -> None:
    """Fetch and build what the cache lacks.

    Parameters
    ----------
    kubernetes
        A version to fetch, such as 1.33. Give it once for each. The default is the newest.
    everything
        Fetch every version.
    """
    settings = load_settings()
    ensure_cache(settings, [*kubernetes, *(RELEASES if everything else ())] or [DEFAULT_MINOR])
    print(f"{settings.cache} has Kubernetes {', '.join(Cache(settings.cache).minors())}.")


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

    from marram.cli.terminal import Progress
    from marram.images.setup import setup as build

    with Progress() as progress:
        build(cache, missing, progress.step)
