"""The Kubernetes versions that a cluster can have."""

from marram.api.eks.lookup import known_release
from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud.eks import upgrades
from marram.images.releases import DEFAULT_MINOR, RELEASES, Release

PLATFORM_VERSION = upgrades.PLATFORM_VERSION

# Every release has the same type and support, so `includeAll` adds none.
_SHARED = {"clusterType": "eks", "status": "standard-support", "versionStatus": "STANDARD_SUPPORT"}


@operation(
    "eks",
    "DescribeClusterVersions",
    access=any_resource,
    honours=[*_SHARED, "clusterVersions", "defaultOnly", "includeAll"],
    page_key="clusterVersion",
)
def describe_cluster_versions(call: Call, request: Shape) -> Shape:
    minors = dict.fromkeys(request.get("clusterVersions") or RELEASES)
    versions = [_shape(known_release(minor)) for minor in minors]
    if request.get("defaultOnly"):
        versions = [version for version in versions if version["defaultVersion"]]
    matches = all(request.get(name, value) == value for name, value in _SHARED.items())
    return {"clusterVersions": versions if matches else []}


def _shape(release: Release) -> Shape:
    return _SHARED | {
        "clusterVersion": release.minor,
        "kubernetesPatchVersion": release.version,
        "defaultVersion": release.minor == DEFAULT_MINOR,
        "defaultPlatformVersion": PLATFORM_VERSION,
    }
