"""Stops, snapshots, restores, upgrades and renewals of a cluster that has a node."""

import base64
from datetime import timedelta
from ipaddress import IPv4Address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from marram.cloud.ec2.records import Instance, NetworkInterface
from marram.cloud.eks.access import NODE_GROUP, NODE_USER_PREFIX
from marram.cloud.eks.nodes import Node
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.restores import ClusterRestore
from marram.cloud.eks.snapshots import ClusterSnapshot
from marram.cloud.eks.stopping import ClusterStop, IncompleteStart
from marram.controllers.kubelet_certificates import SIGNER
from marram.host.volume_files import volume_file
from marram.kube.objects import manifest
from tests.faults.stories.machines import attach, create_volume, write_to
from tests.faults.stories.node_groups import has_nodes, put_pods
from tests.faults.stories.scenery import (
    CLUSTER,
    GROUP,
    create_cluster,
    create_group,
    kubernetes,
    outcome_of,
    public_network,
    updated,
)

NAMED = {"cluster": CLUSTER, "region": "us-east-1"}
ORDER = manifest("v1", "ConfigMap", "order", "shop", data={"state": "paid"})


async def pausing_story(world):
    await _cluster_with_a_node(world)
    kubernetes(world).put(ORDER)
    before = _addresses(world)
    async with world.workflow("stop a cluster"):
        await world.aws.marram.StopCluster(**NAMED)
        await world.until(lambda tx: tx.find(ClusterStop, phase="stopped"))
    async with world.workflow("start a cluster"):
        await world.aws.marram.StartCluster(**NAMED)
        await world.until(lambda tx: not tx.all(ClusterStop))
        assert _addresses(world) == before
        assert not world.service.records.all(IncompleteStart)


async def restoring_story(world):
    node = await _cluster_with_a_node(world)
    volume = await create_volume(world, Size=1)
    await attach(world, volume, node.id)
    write_to(world, volume, b"paid")
    claim = manifest("v1", "PersistentVolume", "orders", spec={"csi": {"volumeHandle": volume}})
    for each in (ORDER, claim):
        kubernetes(world).put(each)
    async with world.workflow("snapshot a cluster"):
        snapshot = await _take_snapshot(world)
    write_to(world, volume, b"lost")
    kubernetes(world).drop(ORDER)
    async with world.workflow("restore a cluster"):
        await _restore(world, snapshot)
        assert [each["data"] for each in _orders(world)] == [ORDER["data"]]
        assert world.files.copy()[str(volume_file(world.site, volume))].head.startswith(b"paid")
    async with world.workflow("delete a cluster's snapshot"):
        await world.aws.marram.DeleteClusterSnapshot(**NAMED, snapshot=snapshot)
        await world.until(lambda tx: not tx.get(ClusterSnapshot, snapshot))


async def upgrading_story(world):
    await _cluster_with_a_node(world, version="1.33")
    put_pods(world)
    async with world.workflow("upgrade a cluster"):
        await _change_version(world, "1.34")
    async with world.workflow("roll a cluster back"):
        await _change_version(world, "1.33")
    await _change_version(world, "1.34")
    async with world.workflow("roll a node group"):
        await updated(world, world.aws.eks.UpdateNodegroupVersion(**GROUP))
        await has_nodes(world, 1)


async def ageing_story(world):
    node = await _cluster_with_a_node(world)
    request = _certificate_request(world, node)
    kubernetes(world).put(request)
    async with world.workflow("renew certificates, and take a scheduled snapshot"):
        await world.restart_after(timedelta(days=300))
        await world.until(lambda tx: tx.find(ClusterSnapshot, state="completed"))
        await world.until(
            lambda _: "status" in kubernetes(world).all("certificatesigningrequests")[0]
        )


async def _cluster_with_a_node(world, **more):
    network = await public_network(world)
    await create_cluster(world, network, bootstrapSelfManagedAddons=False, **more)
    await create_group(world, network, 1)
    return world.service.records.find(Instance)


def _addresses(world):
    tx = world.service.records
    return tx.find(Cluster).public_address, [(n.name, n.instance_id) for n in tx.all(Node)]


def _orders(world):
    return [
        each for each in kubernetes(world).all("configmaps") if each["metadata"]["name"] == "order"
    ]


async def _take_snapshot(world):
    while True:
        await world.aws.marram.CreateClusterSnapshot(**NAMED)
        await world.until(lambda tx: not tx.find(ClusterSnapshot, state="pending"))
        snapshot = world.service.records.all(ClusterSnapshot)[-1]
        if snapshot.state == "completed":
            return snapshot.id
        world.accept_failure(snapshot)


async def _restore(world, snapshot):
    while True:
        await world.aws.marram.RestoreCluster(**NAMED, snapshot=snapshot)
        await world.until(lambda tx: all(each.ended for each in tx.all(ClusterRestore)))
        restore = world.service.records.all(ClusterRestore)[-1]
        if restore.phase == "completed":
            return
        for each in (restore, *world.service.records.all(ClusterSnapshot, state="failed")):
            world.accept_failure(each)
        await world.until(lambda tx: not tx.all(ClusterStop))


async def _change_version(world, version):
    while True:
        call = world.aws.eks.UpdateClusterVersion(name=CLUSTER, version=version)
        if (result := await outcome_of(world, call)).status == "Successful":
            return
        world.accept_failure(result)


def _certificate_request(world, node):
    user = NODE_USER_PREFIX + node.hostname
    address = world.service.records.require(NetworkInterface, node.interface_id).address
    names = x509.SubjectAlternativeName(
        [x509.DNSName(node.hostname), x509.IPAddress(IPv4Address(address))]
    )
    subject = x509.Name.from_rfc4514_string(f"CN={user},O={NODE_GROUP}")
    builder = x509.CertificateSigningRequestBuilder(subject).add_extension(names, critical=False)
    signed = builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    text = base64.b64encode(signed.public_bytes(serialization.Encoding.PEM)).decode()
    spec = {"signerName": SIGNER, "username": user, "groups": [NODE_GROUP], "request": text}
    return manifest("certificates.k8s.io/v1", "CertificateSigningRequest", "serving", spec=spec)
