"""Clusters, their add-ons and their Services."""

from marram.cloud.eks.addons import Addon, AddonStatus
from marram.cloud.eks.leftovers import CONTROLLER_TAG
from marram.cloud.eks.pod_identity import ROLE_ANNOTATION, AnnotatedAccounts
from marram.cloud.eks.records import Cluster, Member, authenticator_blob
from marram.cloud.eks.services import BalancedService
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.logs.groups import LogStream
from marram.kube.objects import manifest
from tests.faults.stories.scenery import (
    CLUSTER,
    create_cluster,
    create_group,
    delete_cluster,
    delete_group,
    kubernetes,
    public_network,
    updated,
)
from tests.support.ec2 import tagged


async def cluster_life_story(world):
    eks, network = world.aws.eks, await public_network(world)
    async with world.workflow("create a cluster"):
        await create_cluster(world, network)
    async with world.workflow("close a cluster's public endpoint"):
        private = {"endpointPublicAccess": False, "endpointPrivateAccess": True}
        await updated(world, eks.UpdateClusterConfig(name=CLUSTER, resourcesVpcConfig=private))
    async with world.workflow("turn on a cluster's logs"):
        logging = {"clusterLogging": [{"types": ["api", "audit"], "enabled": True}]}
        await updated(world, eks.UpdateClusterConfig(name=CLUSTER, logging=logging))
        await world.until(lambda tx: tx.all(LogStream))
    world.service.context.blobs.path(
        authenticator_blob(world.service.records.find(Cluster).id)
    ).write_text("A login.\n")
    async with world.workflow("delete a cluster"):
        await delete_cluster(world)


async def add_ons_story(world):
    eks, network = world.aws.eks, await public_network(world)
    await create_cluster(world, network, bootstrapSelfManagedAddons=False)
    which = {"clusterName": CLUSTER, "addonName": "coredns"}
    async with world.workflow("create an add-on"):
        await eks.CreateAddon(**which)
        await world.until(lambda tx: tx.find(AddonStatus, state="ACTIVE"))
    async with world.workflow("update an add-on"):
        await updated(world, eks.UpdateAddon(**which, configurationValues='{"replicaCount": 3}'))
    async with world.workflow("delete an add-on"):
        await eks.DeleteAddon(**which)
        await world.until(lambda tx: not tx.all(Addon))
    async with world.workflow("give a service account a role"):
        account = manifest("v1", "ServiceAccount", "app", "shop")
        account["metadata"]["annotations"] = {ROLE_ANNOTATION: "arn:aws:iam::111122223333:role/app"}
        kubernetes(world).put(account)
        await world.until(lambda tx: tx.all(AnnotatedAccounts))


async def services_story(world):
    network = await public_network(world)
    await create_cluster(world, network, bootstrapSelfManagedAddons=False)
    await create_group(world, network, 1)
    ports = [{"protocol": "TCP", "port": 80, "nodePort": 30080}]
    service = manifest(
        "v1", "Service", "web", "shop", spec={"type": "LoadBalancer", "ports": ports}
    )

    async def publish():
        kubernetes(world).put(service)
        await world.until(lambda tx: (seen := tx.find(BalancedService)) and seen.hostname)

    async with world.workflow("publish a Service"):
        await publish()
    async with world.workflow("delete a Service"):
        kubernetes(world).drop(service)
        await world.until(lambda tx: not tx.all(LoadBalancer))
    await publish()
    await delete_group(world)
    ec2, cluster = world.aws.ec2, world.service.records.find(Cluster)
    in_the_way = await ec2.CreateNetworkInterface(
        SubnetId=network.subnets[0], Groups=[cluster.security_group_id]
    )
    async with world.workflow("delete a cluster that has load balancers, and is held up"):
        await world.aws.eks.DeleteCluster(name=CLUSTER)
        # A controller on a self-managed node can make things until the control plane stops.
        tags = {CONTROLLER_TAG: CLUSTER, "ingress.k8s.aws/stack": "shop/web"}
        await ec2.CreateSecurityGroup(
            VpcId=network.vpc,
            GroupName="late",
            Description="Late.",
            TagSpecifications=tagged("security-group", **tags),
        )
        await world.until(lambda tx: not tx.all(Member) and not tx.all(LoadBalancer))
        id = in_the_way["NetworkInterface"]["NetworkInterfaceId"]
        await ec2.DeleteNetworkInterface(NetworkInterfaceId=id)
        await world.until(lambda tx: not tx.all(Cluster))
