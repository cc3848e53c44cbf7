import json
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import cached_property, partial

import pytest

from marram.cloud.ec2.records import Instance, Vpc
from marram.cloud.ec2.subnets import new_subnet
from marram.cloud.ec2.vpcs import new_vpc
from marram.cloud.eks.records import Cluster
from marram.cloud.iam.entities import new_entity
from marram.cloud.iam.records import Role
from marram.cloud.reconciling import reconciling
from marram.cloud.record import now
from marram.controllers import addons, clusters, node_draining, nodegroups, nodes
from marram.controllers.all import controllers
from marram.controllers.kube_clients import KubeClients
from tests.support.stand_ins import FakeHost, FakeKube


class Site:
    """A VPC and two roles, every controller, and stand-ins for the host and for Kubernetes."""

    def __init__(self, cloud):
        self.cloud = cloud
        self.eks = cloud.client("eks")
        self.vpc, self.subnets = self.new_network("10.0")
        self.cluster_role = self.new_role("cluster", {"Service": "eks.amazonaws.com"})
        self.node_role = self.new_role("node", {"Service": "ec2.amazonaws.com"})
        self.kubes = defaultdict(FakeKube)
        self.host = FakeHost(cloud.database, self.kubes)
        self._running = AsyncExitStack()
        cloud.start(self.host.reconcilers())
        self.start_controllers()

    @cached_property
    def ec2(self):
        return self.cloud.client("ec2")

    @cached_property
    def scaling(self):
        return self.cloud.client("autoscaling")

    @cached_property
    def iam(self):
        return self.cloud.client("iam")

    def start_controllers(self):
        database = self.cloud.database
        every = controllers(
            database,
            KubeClients(database, lambda _, keys: self.kubes[keys.id]),
            self.cloud.blobs,
            self.cloud.cache,
        )
        others = [each for each in every if each.name != "collector"]
        self.cloud.call(self._running.enter_async_context(reconciling(database, others)))

    def stop_controllers(self):
        self.cloud.call(self._running.aclose())

    def new_network(self, prefix):
        scope = self.cloud.account, self.cloud.region
        vpc = self.cloud.transact(lambda tx: new_vpc(tx, *scope, f"{prefix}.0.0/16", {})).id
        return vpc, [self.new_subnet(vpc, f"{prefix}.{n}.0/24", z) for n, z in enumerate("ab")]

    def new_subnet(self, vpc, cidr, zone):
        zone = self.cloud.region + zone
        return self.cloud.transact(lambda tx: new_subnet(tx, tx.get(Vpc, vpc), cidr, zone, {})).id

    def new_role(self, name, principal=None, statements=None):
        account = self.cloud.account
        principal = principal or {"AWS": f"arn:aws:iam::{account}:root"}
        trust = _policy([{"Action": "sts:AssumeRole", "Principal": principal}])
        make = partial(new_entity, kind=Role, account=account, name=name, trust_policy=trust)
        role = self.cloud.transact(make)
        if statements:
            document = _policy(statements)
            self.iam.put_role_policy(RoleName=name, PolicyName="own", PolicyDocument=document)
        return role.arn

    def assume(self, role, session="me"):
        sts = self.cloud.client("sts")
        return sts.assume_role(RoleArn=role, RoleSessionName=session)["Credentials"]

    def create_cluster(self, name="demo", *, client=None, network=(), **more):
        request = {
            "name": name,
            "roleArn": self.cluster_role,
            "resourcesVpcConfig": {"subnetIds": self.subnets, **dict(network)},
        }
        return (client or self.eks).create_cluster(**request | more)["cluster"]

    def active_cluster(self, name="demo", **more):
        self.create_cluster(name, **more)
        return self.cluster_when("ACTIVE", name)

    def create_group(self, name="workers", size=2, **more):
        request = {
            "clusterName": "demo",
            "nodegroupName": name,
            "nodeRole": self.node_role,
            "subnets": self.subnets,
            "scalingConfig": {"minSize": 0, "maxSize": 5, "desiredSize": size},
        }
        return self.eks.create_nodegroup(**request | more)["nodegroup"]

    def active_group(self, name="workers", size=2, **more):
        self.create_group(name, size, **more)
        return self.group_when("ACTIVE", name)

    def cluster(self, name="demo"):
        return self.eks.describe_cluster(name=name)["cluster"]

    def group(self, name="workers"):
        return self.eks.describe_nodegroup(clusterName="demo", nodegroupName=name)["nodegroup"]

    def scaling_name(self, name="workers"):
        return self.group(name)["resources"]["autoScalingGroups"][0]["name"]

    def activities(self):
        """The newest first."""
        named = {"AutoScalingGroupName": self.scaling_name()}
        return self.scaling.describe_scaling_activities(**named)["Activities"]

    def cluster_when(self, status, name="demo"):
        self.until(lambda: self.cluster(name)["status"] == status)
        return self.cluster(name)

    def group_when(self, status, name="workers"):
        self.until(lambda: self.group(name)["status"] == status)
        return self.group(name)

    def delete_cluster(self, name="demo"):
        self.eks.delete_cluster(name=name)
        self.until(lambda: name not in self.eks.list_clusters()["clusters"])

    def delete_group(self, name="workers"):
        self.eks.delete_nodegroup(clusterName="demo", nodegroupName=name)
        self.until(lambda: name not in self.eks.list_nodegroups(clusterName="demo")["nodegroups"])

    def kube(self, name="demo"):
        return self.kubes[self.record(Cluster, name=name).id]

    def record(self, kind, **fields):
        return self.cloud.read(lambda tx: tx.find(kind, **fields))

    def instances(self):
        return self.cloud.read(lambda tx: tx.all(Instance, terminated=None))

    def change(self, kind, **changes):
        self.cloud.transact(lambda tx: [tx.update(each, **changes) for each in tx.all(kind)])

    def pass_deadlines(self, kind):
        self.change(kind, deadline=now() - timedelta(seconds=1))

    def register(self, instance, ready=True):
        provider_id = f"aws:///{instance.zone}/{instance.id}"
        kube = self.kube()
        self.cloud.read(lambda _: kube.put_node(instance.hostname, provider_id, ready))

    def lasting_keys(self):
        """Receipts and terminated instances expire by themselves, and mirrors come when they do."""
        records = self.cloud.records()
        return {
            key
            for key, record in records.items()
            if not getattr(record, "terminated", None)
            and "receipt" not in record.kind
            and not (record.kind in ("auth-map", "annotated-accounts") and record.owner in records)
        }

    @staticmethod
    def until(condition):
        for _ in range(5000):
            if result := condition():
                return result
            time.sleep(0.004)
        pytest.fail("It never came about.")


def _policy(statements):
    allowing = [{"Effect": "Allow", **each} for each in statements]
    return json.dumps({"Version": "2012-10-17", "Statement": allowing})


@pytest.fixture
def site(cloud, monkeypatch):
    for module, name in [
        (clusters, "HEALTHY_POLL_SECONDS"),
        (clusters, "AILING_POLL_SECONDS"),
        (nodegroups, "CONSOLE_POLL_SECONDS"),
        (node_draining, "EAGER_POLL_SECONDS"),
        (node_draining, "POLL_SECONDS"),
        (nodes, "RETRY_SECONDS"),
        (addons, "EAGER_RETRY_SECONDS"),
    ]:
        monkeypatch.setattr(module, name, 0.02)
    site = Site(cloud)
    yield site
    site.stop_controllers()
