"""Whether the upstream programs run in the cluster, in which case their work is theirs."""

from collections.abc import Iterable

from marram.kube.objects import Object, key_of

UPSTREAM_DRIVER = ("ebs-plugin", "aws-ebs-csi-driver")
UPSTREAM_SNAPSHOTS = ("snapshot-controller",)


def running(deployments: Iterable[Object], names: tuple[str, ...]) -> str | None:
    """A Deployment with a ready pod, of which a container or its image has one of these names."""
    for deployment in deployments:
        if deployment["status"].get("readyReplicas"):
            for container in deployment["spec"]["template"]["spec"]["containers"]:
                image = container["image"].partition("@")[0].rpartition("/")[2].partition(":")[0]
                if container["name"] in names or image in names:
                    return key_of(deployment)
    return None
