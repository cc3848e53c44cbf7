"""Something of every kind that the console shows, made through the API."""

import ssl
from functools import cached_property

from marram.cloud.ec2.records import console_blob
from marram.cloud.ec2.volume_records import VolumeStatus
from marram.cloud.elb.observed import TargetHealth
from marram.cloud.elb.records import LoadBalancer, Target
from marram.cloud.hosts import HostStatus
from marram.cloud.installation import Host
from marram.cloud.record import now
from marram.gitops.sync.definitions import API_VERSION, APPLICATION_SETS, APPLICATIONS, GROUP
from marram.kube.objects import KubeError, manifest
from tests.support.ec2 import instances, make_gateway, make_subnet, run, tagged
from tests.support.elb import forward
from tests.support.registry import Registry

TIMED_OUT = "Request timed out"


class Estate:
    """On a `site`, whose two subnets are private."""

    def __init__(self, site):
        self.site, self.cloud, self.ec2 = site, site.cloud, site.ec2
        self.elb, self.ecr = site.cloud.client("elbv2"), site.cloud.client("ecr")

    @cached_property
    def gateway(self):
        return make_gateway(self.ec2, self.site.vpc)

    @cached_property
    def public_subnets(self):
        subnets = [
            make_subnet(self.ec2, self.site.vpc, f"10.0.10{n}.0/24", AvailabilityZone=zone)
            for n, zone in enumerate(("us-east-1a", "us-east-1b"))
        ]
        self.route(subnets, GatewayId=self.gateway)
        return subnets

    def route(self, subnets, **target):
        table = self.ec2.create_route_table(VpcId=self.site.vpc)["RouteTable"]["RouteTableId"]
        self.ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", **target)
        for subnet in subnets:
            self.ec2.associate_route_table(RouteTableId=table, SubnetId=subnet)

    def nat_gateway(self):
        request = {"AllocationId": self.ec2.allocate_address()["AllocationId"]}
        made = self.ec2.create_nat_gateway(SubnetId=self.public_subnets[0], **request)
        self.route(self.site.subnets, NatGatewayId=made["NatGateway"]["NatGatewayId"])
        return made["NatGateway"]["NatGatewayId"]

    def instance(self, name, *, problem=None, output=b"", **more):
        self.site.host.machine_problem = problem
        usual = {"SubnetId": self.site.subnets[0], "InstanceType": "t3.nano"}
        tags = tagged("instance", Name=name)
        id = run(self.ec2, TagSpecifications=tags, **usual | more)[0]["InstanceId"]

        def seen():
            (instance,) = instances(self.ec2, InstanceIds=[id])
            return instance["State"]["Name"] == "running" or "StateReason" in instance

        self.site.until(seen)
        self.write(id, output)
        return id

    def write(self, instance, output):
        with self.cloud.blobs.path(console_blob(instance)).open("ab") as file:
            file.write(output)

    def volume(self, name, size=8, **seen):
        """`seen` is what its host reports."""
        request = {"AvailabilityZone": "us-east-1a", "Size": size, "VolumeType": "gp3"}
        made = self.ec2.create_volume(TagSpecifications=tagged("volume", Name=name), **request)
        if seen:
            self.cloud.transact(lambda tx: tx.put(VolumeStatus(id=made["VolumeId"], **seen)))
        return made["VolumeId"]

    def balancer(self, name, targets):
        """It forwards to one group of the same name. `targets` are addresses, with their health."""
        made = self.elb.create_load_balancer(Name=name, Subnets=self.public_subnets)
        group = self.elb.create_target_group(
            Name=name, Protocol="HTTP", Port=8080, VpcId=self.site.vpc, TargetType="ip"
        )["TargetGroups"][0]["TargetGroupArn"]
        listener = self.elb.create_listener(
            LoadBalancerArn=made["LoadBalancers"][0]["LoadBalancerArn"],
            Protocol="HTTP",
            Port=80,
            DefaultActions=forward(group),
        )["Listeners"][0]["ListenerArn"]
        if targets:
            self.elb.register_targets(TargetGroupArn=group, Targets=[{"Id": a} for a in targets])
        self.check(name, targets)
        self.site.until(lambda: self._state_of(name) == "active")
        return listener, group

    def check(self, balancer, targets):
        def report(tx):
            by = {"load_balancer_id": tx.find(LoadBalancer, name=balancer).id}
            for address, state in targets.items():
                target = tx.find(Target, target_id=address)
                failure = {"reason": "Target.Timeout", "description": TIMED_OUT}
                seen = {"state": state} | (failure if state == "unhealthy" else {})
                tx.put(TargetHealth(id=target.id, owner=target.key, **by, **seen))

        self.cloud.transact(report)

    def repository(self, name, *tags, **more):
        self.ecr.create_repository(repositoryName=name, **more)
        tls = ssl.create_default_context(cafile=self.cloud.ca_bundle)
        with Registry(self.ecr, tls, endpoint=self.cloud.endpoint) as registry:
            for tag in tags:
                registry.push(name, tag, f"{tag}".encode() * 1000)

    def host(self, name, state="ready", **fields):
        usual = {"memory_mib": 32 * 1024, "reserved_fraction": 0.25}
        host = Host(id=f"host-{name}", name=name, **usual | fields)
        status = HostStatus(id=host.id, owner=host.key, state=state, since=now())
        self.cloud.transact(lambda tx: (tx.put(host), tx.put(status)))

    def _state_of(self, name):
        return self.elb.describe_load_balancers(Names=[name])["LoadBalancers"][0]["State"]["Code"]


class Applications:
    """Stands for the KubeClient of a cluster that has Argo CD's kinds, once it has one of them."""

    def __init__(self):
        self.objects, self.warnings = {}, []

    def put(self, name, children=(), kind="Application", resources=(), **status):
        made = [
            {"group": GROUP, "kind": self.objects.get(each, {"kind": "Application"})["kind"]}
            | {"namespace": "argocd", "name": each, "status": "Synced"}
            for each in children
        ]
        spec = {
            "project": "default",
            "source": {"repoURL": "https://git.example.com/platform", "path": f"apps/{name}"},
            "destination": {"namespace": "argocd" if children else name},
            "syncPolicy": {"automated": {}},
        }
        fine = {"sync": {"status": "Synced"}, "health": {"status": "Healthy"}}
        if kind == "ApplicationSet":
            spec, fine = {}, {"conditions": [{"type": "ResourcesUpToDate", "status": "True"}]}
        status = fine | {"resources": [*made, *resources]} | status
        self.objects[name] = manifest(API_VERSION, kind, name, "argocd", spec=spec, status=status)

    async def get(self, path):
        kind = {APPLICATIONS: "Application", APPLICATION_SETS: "ApplicationSet"}.get(path)
        items = [each for each in self.objects.values() if each["kind"] == kind]
        if kind and not items:
            raise KubeError("the server could not find the requested resource", 404)
        return {"apiVersion": API_VERSION, "kind": f"{kind}List", "items": items or self.warnings}

    async def close(self):
        """It holds no connection."""


def deployment(name, health, message=""):
    ref = {"group": "apps", "kind": "Deployment", "namespace": name, "name": name}
    return ref | {"status": "Synced", "health": {"status": health, "message": message}}
