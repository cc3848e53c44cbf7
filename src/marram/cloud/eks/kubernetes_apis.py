"""What changes between Kubernetes versions, among the APIs that a cluster here can serve."""

from dataclasses import dataclass

from marram.cloud.eks.records import Cluster

RETIRING_TAG = "marram:retiring-apis"
MOST_SKEW = 3
"""How many minor versions a kubelet or a kube-proxy may be behind its API server."""


def number_of(version: str) -> int:
    """33, of `1.33` or `v1.33.4-marram.1`."""
    return int(version.split(".")[1])


def moved(minor: str, steps: int) -> str:
    return f"1.{number_of(minor) + steps}"


@dataclass(frozen=True)
class Deprecation:
    api_version: str
    resource: str
    removed_in: str | None = None
    replacement: str | None = None
    replacement_since: str | None = None

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


_ADMISSION = "admissionregistration.k8s.io"
DEPRECATIONS = (
    Deprecation("v1", "componentstatuses"),
    Deprecation("v1", "endpoints", None, "/apis/discovery.k8s.io/v1/endpointslices", "1.21"),
    Deprecation(
        "authentication.k8s.io/v1beta1",
        "selfsubjectreviews",
        "1.33",
        "/apis/authentication.k8s.io/v1/selfsubjectreviews",
        "1.28",
    ),
    *(
        Deprecation(f"{_ADMISSION}/v1beta1", each, "1.34", f"/apis/{_ADMISSION}/v1/{each}", "1.30")
        for each in ("validatingadmissionpolicies", "validatingadmissionpolicybindings")
    ),
)

NEW_COLLECTIONS = {
    "1.33": ("/apis/networking.k8s.io/v1/servicecidrs",),
    "1.34": (
        "/apis/resource.k8s.io/v1/deviceclasses",
        "/apis/resource.k8s.io/v1/resourceclaims",
        "/apis/resource.k8s.io/v1/resourceclaimtemplates",
        "/apis/resource.k8s.io/v1/resourceslices",
        "/apis/storage.k8s.io/v1/volumeattributesclasses",
    ),
}
"""What users can store in a version, and the one before does not serve."""


def retiring_apis(cluster: Cluster) -> list[str]:
    """The beta versions that a cluster with the tag serves until Kubernetes removes them."""
    if cluster.tags.get(RETIRING_TAG) != "true":
        return []
    running = number_of(cluster.running_version)
    return sorted(
        {d.api_version for d in DEPRECATIONS if d.removed_in and number_of(d.removed_in) > running}
    )
