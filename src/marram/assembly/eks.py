"""A cluster's control plane, and its node group."""

from functools import partial

from marram.assembly import TAG
from marram.assembly.clients import Aws, listed, tolerating
from marram.assembly.errors import AssemblyError
from marram.assembly.progress import Progress
from marram.assembly.waiting import Description, wait_until_active, wait_until_gone

GROUP = "default"
WITH_CLUSTER = {"marram:launch": "with-cluster"}
"""The tag of a node group that starts together with its control plane."""
_MISSING = "ResourceNotFoundException"


def find_cluster(aws: Aws, name: str) -> Description | None:
    with tolerating(_MISSING):
        return aws.eks.describe_cluster(name=name)["cluster"]
    return None


def find_group(aws: Aws, cluster: str, name: str = GROUP) -> Description | None:
    with tolerating(_MISSING):
        return aws.eks.describe_nodegroup(clusterName=cluster, nodegroupName=name)["nodegroup"]
    return None


def all_clusters(aws: Aws) -> list[Description]:
    found = (find_cluster(aws, name) for name in listed(aws.eks.list_clusters, "clusters"))
    return list(filter(None, found))


def all_groups(aws: Aws, cluster: str) -> list[Description]:
    with tolerating(_MISSING):
        names = listed(aws.eks.list_nodegroups, "nodegroups", clusterName=cluster)
        found = (find_group(aws, cluster, name) for name in names)
        return list(filter(None, found))
    return []


def start_cluster(aws: Aws, name: str, version: str, role_arn: str, subnet_ids: list[str]) -> None:
    if find_cluster(aws, name) is None:
        aws.eks.create_cluster(
            name=name,
            version=version,
            roleArn=role_arn,
            resourcesVpcConfig={"subnetIds": subnet_ids},
            accessConfig={"authenticationMode": "API"},
            tags={TAG: name},
        )


def make_cluster(
    aws: Aws, name: str, version: str, role_arn: str, subnet_ids: list[str], progress: Progress
) -> Description:
    start_cluster(aws, name, version, role_arn, subnet_ids)
    return wait_until_active(f"Cluster {name}", partial(find_cluster, aws, name), progress)


def start_group(
    aws: Aws, cluster: str, size: int, instance_type: str, role_arn: str, subnet_ids: list[str]
) -> None:
    """The cluster may still be CREATING."""
    if find_group(aws, cluster) is None:
        aws.eks.create_nodegroup(
            clusterName=cluster,
            nodegroupName=GROUP,
            nodeRole=role_arn,
            subnets=subnet_ids,
            instanceTypes=[instance_type],
            scalingConfig={"minSize": 0, "maxSize": max(size, 1), "desiredSize": size},
            tags={TAG: cluster, **WITH_CLUSTER},
        )


def make_group(
    aws: Aws,
    cluster: str,
    size: int,
    instance_type: str,
    role_arn: str,
    subnet_ids: list[str],
    progress: Progress,
) -> None:
    start_group(aws, cluster, size, instance_type, role_arn, subnet_ids)
    wait = partial(wait_until_active, f"Node group {GROUP}", partial(find_group, aws, cluster))
    sizes = wait(progress)["scalingConfig"]
    if sizes["desiredSize"] != size:
        aws.eks.update_nodegroup_config(
            clusterName=cluster,
            nodegroupName=GROUP,
            scalingConfig={
                "minSize": min(size, sizes["minSize"]),
                "maxSize": max(size, sizes["maxSize"]),
                "desiredSize": size,
            },
        )
        wait(progress)


def check_unprotected(aws: Aws, name: str) -> None:
    """EKS itself would refuse only once the node groups were gone."""
    if (find_cluster(aws, name) or {}).get("deletionProtection"):
        raise AssemblyError(f"Cluster {name} has deletion protection. Turn that off to delete it.")


def remove_groups(aws: Aws, cluster: str, progress: Progress) -> None:
    groups = {group["nodegroupName"]: group["status"] for group in all_groups(aws, cluster)}
    for name, status in groups.items():
        if status != "DELETING":
            aws.eks.delete_nodegroup(clusterName=cluster, nodegroupName=name)
    for name in groups:
        wait_until_gone(f"Node group {name}", partial(find_group, aws, cluster, name), progress)


def remove_cluster(aws: Aws, name: str, progress: Progress) -> None:
    found = find_cluster(aws, name)
    if found and found["status"] != "DELETING":
        aws.eks.delete_cluster(name=name)
    wait_until_gone(f"Cluster {name}", partial(find_cluster, aws, name), progress)
