"""The same cluster through Marram: by its API in AWS's order, and by `marram cluster create`."""

import base64
import ssl
import time

import httpx

from benchmarks.finish_line import poll, resolve_a_service
from marram.wire.eks_token import make_token
from marram.wire.sigv4 import Credentials
from tests.support.clusters import NODE_POLICIES, public_network, service_role

POLL_SECONDS = 0.05


def marram_launch(marram, name, minor):
    """Seconds until the cluster is ACTIVE, the group is ACTIVE, and the pod has its answer."""
    eks, iam = marram.client("eks"), marram.client("iam")
    subnets = public_network(marram.client("ec2")).subnets
    role = service_role(iam, "eks.amazonaws.com", ["AmazonEKSClusterPolicy"])["Arn"]
    node_role = service_role(iam, "ec2.amazonaws.com", NODE_POLICIES)["Arn"]
    group = {"clusterName": name, "nodegroupName": "nodes"}

    start = time.monotonic()
    eks.create_cluster(
        name=name, version=minor, roleArn=role, resourcesVpcConfig={"subnetIds": subnets}
    )
    poll(lambda: eks.describe_cluster(name=name)["cluster"]["status"] == "ACTIVE", POLL_SECONDS)
    control_plane = time.monotonic() - start
    size = {"minSize": 2, "maxSize": 2, "desiredSize": 2}
    eks.create_nodegroup(**group, nodeRole=node_role, subnets=subnets, scalingConfig=size)
    poll(lambda: eks.describe_nodegroup(**group)["nodegroup"]["status"] == "ACTIVE", POLL_SECONDS)
    nodes = time.monotonic() - start
    with kubernetes_client(marram, eks.describe_cluster(name=name)["cluster"]) as api:
        return control_plane, nodes, resolve_a_service(api) - start


def command_launch(marram, name, minor):
    """Seconds until the pod has its answer: from the command's start, and from CreateCluster."""
    eks = marram.client("eks")
    start, start_by_clock = time.monotonic(), time.time()
    marram.marram("cluster", "create", name, "--kubernetes", minor)
    cluster = eks.describe_cluster(name=name)["cluster"]
    with kubernetes_client(marram, cluster) as api:
        whole = resolve_a_service(api) - start
    return whole, whole - (cluster["createdAt"].timestamp() - start_by_clock)


def delete_cluster(marram, name):
    eks = marram.client("eks")
    eks.delete_nodegroup(clusterName=name, nodegroupName="nodes")
    poll(lambda: not eks.list_nodegroups(clusterName=name)["nodegroups"])
    eks.delete_cluster(name=name)
    poll(lambda: name not in eks.list_clusters()["clusters"])


def kubernetes_client(marram, cluster):
    operator = marram.home.connection()
    keys = Credentials(operator.access_key_id, operator.secret_access_key)
    authority = base64.b64decode(cluster["certificateAuthority"]["data"]).decode()
    return httpx.Client(
        base_url=cluster["endpoint"],
        verify=ssl.create_default_context(cadata=authority),
        headers={"authorization": f"Bearer {make_token(keys, cluster['name'], operator.region)}"},
        timeout=60,
    )
