"""What every step needs to name and tag a part."""

import hashlib
from dataclasses import dataclass
from typing import Any

from marram.assembly import TAG
from marram.assembly.clients import Aws
from marram.assembly.eksctl.config import ClusterConfig
from marram.assembly.tags import FROM_FILE


@dataclass(frozen=True)
class Parts:
    aws: Aws
    config: ClusterConfig

    @property
    def cluster(self) -> str:
        return self.config.metadata.name

    @property
    def shared_tags(self) -> dict[str, str]:
        """Also for what EKS makes and removes by itself."""
        return {**self.config.metadata.tags, FROM_FILE: self.cluster}

    @property
    def tags(self) -> dict[str, str]:
        return {**self.shared_tags, TAG: self.cluster}

    def name(self, *purpose: str) -> str:
        """The same in each run, and within the 64 characters of a role's name."""
        whole = "/".join((self.aws.region, self.cluster, *purpose))
        digest = hashlib.sha256(whole.encode()).hexdigest()[:10]
        return f"marram-{self.cluster[:20]}-{purpose[-1][:24]}-{digest}"


def given(**members: Any) -> dict[str, Any]:
    """A request's members, less those that the file left out."""
    return {name: value for name, value in members.items() if value not in (None, (), [], {})}
