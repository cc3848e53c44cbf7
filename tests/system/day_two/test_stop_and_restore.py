"""A cluster is stopped and started, and taken back to a snapshot, with real data and traffic."""

import json
import os
import re
import signal
import time
from contextlib import contextmanager

import pytest

from marram.cli.admin import call_admin
from marram.host.cluster_snapshots import etcd_file
from marram.kube.objects import manifest
from tests.support import workloads
from tests.support.addons import Addons
from tests.support.cloud import refused
from tests.support.clusters import Cluster, is_ready, name_of, public_network
from tests.support.ingress import NLB, annotated
from tests.support.installation import is_alive, run, until
from tests.support.storage import install_driver
from tests.support.traffic import fetch

NAMESPACE = "paused"
INSIDE = f"--namespace={NAMESPACE}"


class Shop:
    def __init__(self, cluster):
        self.cluster, self.marram = cluster, cluster.marram
        self.ec2, self.elb = self.marram.client("ec2"), self.marram.client("elbv2")

    def command(self, verb, *arguments, **options):
        return self.marram.marram(
            "cluster", *verb.split(), self.cluster.name, *arguments, **options
        )

    def snapshots(self):
        return json.loads(self.command("snapshot list", "--json"))

    def names(self, kind):
        return {name_of(each) for each in self.cluster.get(kind, INSIDE)["items"]}

    def keep(self, name, text):
        self.cluster.apply(workloads.keeper(name, NAMESPACE, NAMESPACE))
        until(lambda: self.run(name, f"echo {text} >/data/text; sync /data/text; echo done"))

    def run(self, name, script):
        return self.cluster.kubectl("exec", f"{name}-0", INSIDE, "--", "sh", "-ec", script).strip()

    def kept(self, name):
        return until(lambda: self.run(name, "cat /data/text"))

    def volume_of(self, name):
        claim = self.cluster.get("pvc", f"data-{name}-0", INSIDE)
        return self.cluster.get("pv", claim["spec"]["volumeName"])["spec"]["csi"]["volumeHandle"]

    def volumes(self):
        return {each["VolumeId"]: each["State"] for each in self.ec2.describe_volumes()["Volumes"]}

    def serving(self, kind, name):
        """The name of its load balancer, once that answers."""

        def answering():
            host = workloads.hostname_of(self.cluster, kind, name, NAMESPACE)
            return host and fetch(host) == "open" and host

        return until(answering)

    def balancers(self):
        return {
            each["DNSName"]: each for each in self.elb.describe_load_balancers()["LoadBalancers"]
        }

    def instances(self):
        ids = [node["spec"]["providerID"].rpartition("/")[2] for node in self.cluster.nodes()]
        return self.addresses(ids)

    def addresses(self, ids):
        found = self.ec2.describe_instances(InstanceIds=list(ids))["Reservations"]
        return {
            each["InstanceId"]: (each["PrivateIpAddress"], each.get("PublicIpAddress"))
            for reservation in found
            for each in reservation["Instances"]
        }

    def version(self):
        listing = json.loads(self.cluster.kubectl("get", "--raw=/api/v1/namespaces"))
        return int(listing["metadata"]["resourceVersion"])


def balanced_service(name):
    spec = {"type": "LoadBalancer", "selector": {"app": "web"}}
    spec["ports"] = [{"port": 80, "targetPort": 8080}]
    service = manifest("v1", "Service", name, NAMESPACE, spec=spec)
    return annotated(service, NLB, {"scheme": "internet-facing"})


@contextmanager
def one_bit_flipped(path):
    def flip():
        with path.open("r+b") as file:
            byte = file.read(1100)[-1]
            file.seek(1099)
            file.write(bytes([byte ^ 1]))

    flip()
    yield
    flip()


@pytest.fixture
def shop(cluster, ebs_driver):
    shop = Shop(cluster)
    volumes = set(shop.volumes())
    cluster.apply(manifest("v1", "Namespace", NAMESPACE), workloads.storage_class(NAMESPACE))
    yield shop
    shop.command("start")
    cluster.kubectl("delete", f"namespace/{NAMESPACE}", f"storageclass/{NAMESPACE}", "--wait=false")
    for each in shop.snapshots():
        shop.command("snapshot delete", each["id"], "--yes")
    until(lambda: cluster.kubectl("get", "namespace", NAMESPACE, check=False).returncode)
    until(lambda: set(shop.volumes()) <= volumes)


@pytest.mark.timeout(900)
def test_a_cluster_is_stopped_started_and_restored(shop, cluster, marram, ingress_controller):
    cluster.apply(
        *workloads.site("web", NAMESPACE, "open"),
        workloads.ingress("web", NAMESPACE),
        balanced_service("front"),
        manifest("v1", "ConfigMap", "older", NAMESPACE),
        *(workloads.keeper(name, NAMESPACE, NAMESPACE) for name in ("changed", "deleted")),
    )
    shop.keep("changed", "first")
    shop.keep("deleted", "precious")
    hosts = shop.serving("ingress", "web"), shop.serving("service", "front")
    deleted = shop.volume_of("deleted")
    snapshot = shop.command("snapshot").strip()
    listed = shop.snapshots()[-1]
    assert (listed["id"], listed["state"]) == (snapshot, "completed")
    assert {deleted, shop.volume_of("changed")} <= set(listed["volumes"])

    # The world moves on: data, objects, volumes, load balancers, and the node under a volume.
    cluster.kubectl(
        "delete", INSIDE, "sts/deleted", "pvc/data-deleted-0", "cm/older", "--wait=false"
    )
    cluster.apply(manifest("v1", "ConfigMap", "newer", NAMESPACE), balanced_service("newer"))
    node = cluster.get("node", cluster.get("pod", "changed-0", INSIDE)["spec"]["nodeName"])
    gone, size = node["spec"]["providerID"].rpartition("/")[2], len(cluster.nodes())
    shop.ec2.terminate_instances(InstanceIds=[gone])
    until(lambda: name_of(node) not in map(name_of, cluster.nodes()))
    until(lambda: sum(map(is_ready, cluster.nodes())) == size)
    shop.keep("changed", "second")
    shop.keep("newer", "later")
    newer_volume, newer_host = shop.volume_of("newer"), shop.serving("service", "newer")
    until(lambda: deleted not in shop.volumes())

    instances, balancers = shop.instances(), shop.balancers()
    endpoint, reserved = cluster.describe()["endpoint"], marram.status()["reserved_mib"]
    assert all(public for _, public in instances.values())
    ours = [
        *instances,
        *(f"elb-{balancers[h]['LoadBalancerArn'][-16:]}" for h in (*hosts, newer_host)),
    ]
    assert all(map(marram.processes, ours))
    members = marram.processes("member-")

    with one_bit_flipped(etcd_file(marram.site, snapshot)):
        refusal = shop.command("restore", snapshot, "--yes", check=False)
    assert refusal.returncode and "The snapshot is damaged: its copy of etcd" in refusal.stderr
    assert marram.processes("member-") == members

    shop.command("stop")
    assert not any(map(marram.processes, ours))
    assert len(members - marram.processes("member-")) >= 4
    status = marram.status()
    assert reserved - status["reserved_mib"] > 512 + 3 * 64
    assert "stopped" in str(status["clusters"]).lower()
    assert "STOPPED" in marram.marram("cluster", "list")
    assert "is stopped" in cluster.describe()["health"]["issues"][0]["message"]
    with refused("ResourceInUseException", "marram cluster start"):
        cluster.eks.update_cluster_config(name=cluster.name, deletionProtection=True)

    shop.command("start")
    assert cluster.describe()["health"]["issues"] == []
    assert (cluster.describe()["endpoint"], shop.instances()) == (endpoint, instances)
    assert marram.status()["reserved_mib"] == reserved
    assert shop.kept("changed") == "second"
    assert (shop.serving("ingress", "web"), shop.serving("service", "front")) == hosts
    assert shop.balancers() == balancers

    version = shop.version()
    restored = shop.command("restore", snapshot, "--yes", check=False)
    assert restored.returncode == 0, restored.stderr
    assert f"{newer_volume} is newer than the snapshot" in restored.stderr
    assert shop.version() > version
    assert shop.names("configmaps") & {"older", "newer"} == {"older"}
    assert shop.instances() == instances
    assert (shop.kept("changed"), shop.kept("deleted")) == ("first", "precious")
    assert shop.volume_of("deleted") == deleted
    assert (shop.serving("ingress", "web"), shop.serving("service", "front")) == hosts
    until(lambda: newer_host not in shop.balancers())
    assert shop.volumes()[newer_volume] == "available"
    undo = shop.snapshots()[-1]
    assert undo["id"] in restored.stdout and newer_volume in undo["volumes"]
    assert [cluster.group(name)["status"] for name in ("blue", "green")] == ["ACTIVE"] * 2
    shop.ec2.delete_volume(VolumeId=newer_volume)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_restore_survives_kills_a_full_disk_and_a_ruined_etcd(new_installation):
    marram = new_installation()
    marram.marram("up")
    cluster = Cluster(
        marram, "own", public_network(marram.client("ec2")), "--kubernetes-version=1.33"
    ).wait()
    cluster.add_group("nodes", 1)
    install_driver(cluster)
    shop = Shop(cluster)
    secret = manifest("v1", "Secret", "password", NAMESPACE, stringData={"key": "in-the-clear"})
    cluster.apply(manifest("v1", "Namespace", NAMESPACE), workloads.storage_class(NAMESPACE))
    cluster.apply(secret, *workloads.site("web", NAMESPACE, "open"), balanced_service("plain"))
    shop.keep("data", "first")
    host, snapshot = shop.serving("service", "plain"), shop.command("snapshot").strip()

    key = marram.client("kms").create_key()["KeyMetadata"]["Arn"]
    encryption = [{"resources": ["secrets"], "provider": {"keyArn": key}}]
    cluster.eks.associate_encryption_config(clusterName="own", encryptionConfig=encryption)
    until(lambda: cluster.describe()["status"] == "ACTIVE")
    cluster.eks.update_cluster_version(name="own", version="1.34")
    until(
        lambda: (
            cluster.describe()["version"] == "1.34" and cluster.describe()["status"] == "ACTIVE"
        ),
        300,
    )
    addons = Addons(cluster.eks, "own", until)
    addons.add("metrics-server")
    shop.keep("data", "second")
    cluster.kubectl("delete", INSIDE, "secret/password", "service/plain")

    def ask(action, **arguments):
        return call_admin(marram.home, action, cluster="own", region="us-east-1", **arguments)

    pid, killed_in = marram.status()["pid"], set()
    ask("RestoreCluster", snapshot=snapshot)
    while (phase := ask("DescribeClusterRestore")["phase"]) not in ("completed", "failed"):
        if phase not in killed_in:
            killed_in.add(phase)
            os.kill(pid, signal.SIGKILL)
            until(lambda: not is_alive(pid))  # noqa: B023
            marram.marram("up")
            pid = marram.status()["pid"]
        time.sleep(0.02)
    assert (phase, "preparing" in killed_in) == ("completed", True)
    assert [each["state"] for each in shop.snapshots()] == ["completed"] * 3
    assert "v1.34" in cluster.kubectl("get", "--raw=/version")
    assert shop.kept("data") == "first"
    assert shop.serving("service", "plain") != host
    assert cluster.get("deployment", "metrics-server", "--namespace=kube-system")
    assert cluster.get("secret", "password", INSIDE)["data"]
    (data,) = marram.home.state.glob("sandboxes/member-*/var/etcd")
    stored = data / "member/snap/db"
    until(lambda: re.search(rb"/secrets/paused/password.{0,40}k8s:enc:", stored.read_bytes(), re.S))

    shop.keep("data", "third")
    members, folder = marram.processes("member-"), marram.home.state / "cluster-snapshots"
    copy = etcd_file(marram.site, snapshot).read_bytes()
    run("mount", "-t", "tmpfs", "-o", f"size={len(copy) + 65536}", "full", folder)
    try:
        etcd_file(marram.site, snapshot).write_bytes(copy)
        assert "No space left" in shop.command("snapshot", check=False).stderr
        assert marram.processes("member-") == members
        assert "No space left" in shop.command("restore", snapshot, "--yes", check=False).stderr
    finally:
        run("umount", folder)
    shop.command("start")
    assert shop.kept("data") == "third"

    shop.command("stop")
    assert not marram.processes("elb-")
    with stored.open("r+b") as file:
        file.write(bytes(stored.stat().st_size))
    assert "--no-snapshot" in shop.command("restore", snapshot, "--yes", check=False).stderr
    shop.command("restore", snapshot, "--yes", "--no-snapshot")
    assert shop.kept("data") == "first"

    shop.command("stop")
    shop.command("delete", "--yes")
    until(lambda: not list(folder.iterdir()) and not shop.balancers())
    assert [each.name for each in marram.home.state.glob("volumes/*")] == [
        f"{id}.raw" for id in shop.volumes()
    ]
