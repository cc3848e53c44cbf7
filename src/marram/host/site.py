"""One installation's share of this host: its folders, its namespaces and its names."""

import hashlib
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from marram.blobs.folder import Blobs
from marram.images.cache import Cache
from marram.images.recipes import RUNC
from marram.linux.durable import sync
from marram.linux.gpus import Devices
from marram.linux.namespaces import Namespace
from marram.linux.routes import LINK_PREFIX


@dataclass(frozen=True)
class Site:
    state: Path
    cache: Cache
    host_id: str = ""
    """Empty where no record is read."""
    devices: Devices = field(default_factory=Devices)

    @property
    def scope(self) -> str:
        """Names the host's link, firewall table, /etc/hosts block and cgroups.

        It comes from the path, so that `marram down` can clean up even if the store is damaged.
        """
        return LINK_PREFIX + hashlib.sha256(bytes(self.state)).hexdigest()[:8]

    @property
    def runc(self) -> Path:
        """A copy of the cache's, so that sandboxes can be stopped after the cache is deleted."""

        def copy(root: Path) -> None:
            shutil.copytree(self.cache.runc.parents[1], root, symlinks=True, dirs_exist_ok=True)
            for path in root.rglob("*"):
                sync(path)

        own = Cache(self.state / "programs")
        own.add(RUNC, copy)
        return own.runc

    @property
    def blobs(self) -> Blobs:
        return Blobs(self.state / "blobs", self.host_id)

    @property
    def edge(self) -> Namespace:
        return self.namespace("edge")

    def namespace(self, id: str) -> Namespace:
        return Namespace(self.state / "namespaces" / id)

    def namespace_ids(self) -> list[str]:
        return [path.name for path in self.state.glob("namespaces/*")]


def link_name(prefix: str, id: str) -> str:
    """The kernel allows 15 characters."""
    return f"{prefix}-{id[-11:]}"
