"""The Kubernetes releases that Marram runs, and the names that AWS's APIs show for them."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

ARCHITECTURE = "x86_64"
DEFAULT_MINOR = "1.34"
IMAGE_DATE = "20261201"


@dataclass(frozen=True)
class Release:
    version: str

    @property
    def minor(self) -> str:
        return self.version.rpartition(".")[0]

    @property
    def release_version(self) -> str:
        """A node group's `releaseVersion`, in the form that EKS gives its own images."""
        return f"{self.version}-{IMAGE_DATE}"

    @property
    def image_name(self) -> str:
        return f"marram-node-{self.release_version}"

    @property
    def image_id(self) -> str:
        """The node image's id, which is the same in every installation and region."""
        return "ami-0" + hashlib.sha256(self.version.encode()).hexdigest()[:16]


RELEASES: Mapping[str, Release] = {
    release.minor: release for release in map(Release, ("1.32.3", "1.33.4", "1.34.3"))
}
