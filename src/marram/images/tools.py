"""Programs that run on the host. Each is a layer of the cache, fetched when it is first wanted."""

import os
from pathlib import Path

from marram.images.cache import Cache
from marram.images.errors import ImageError
from marram.images.recipes import HELM_PACKAGE, KUSTOMIZE_PACKAGE, Recipe

HELM = Recipe("helm-3.19.0", 1, (HELM_PACKAGE,))
KUSTOMIZE = Recipe("kustomize-5.8.1", 1, (KUSTOMIZE_PACKAGE,))


def helm_program(cache: Cache) -> Path:
    """Never downloads."""
    if not cache.has(HELM):
        raise ImageError("Helm is not in the cache. Run `sudo marram setup --all`.")
    return cache.tree(HELM) / "bin/helm"


def cache_for(recipe: Recipe, shared: Cache, own: Cache) -> Cache:
    """The cache that has the tool, or else the one that this user can fetch it into."""
    if os.access(shared.tree(recipe), os.X_OK):
        return shared
    return shared if can_write(shared.root) and not own.has(recipe) else own


def can_write(folder: Path) -> bool:
    """Or make it."""
    nearest = next(each for each in (folder, *folder.parents) if os.access(each, os.F_OK))
    return os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()


def fetch_tool(cache: Cache, recipe: Recipe) -> None:
    # rattler is slow to import, and the service has no use for it.
    from marram.images.conda import fetch

    cache.add(recipe, lambda root: fetch(root, dict.fromkeys(recipe.packages, "bin")))
