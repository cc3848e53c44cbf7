"""No request that the model allows is a 5xx, whatever it names and in whatever order."""

import json
from collections import defaultdict
from functools import partial
from random import Random

import pytest
from botocore import xform_name
from botocore.exceptions import ClientError
from structlog.testing import capture_logs

from marram.api.operation import OPERATIONS
from marram.cloud.ec2.records import Instance, Machine
from marram.cloud.ec2.volume_records import Snapshot, SnapshotStatus, Volume, VolumeStatus
from marram.cloud.eks.nodegroups import Nodegroup, NodegroupStatus
from marram.cloud.eks.records import Cluster, ClusterStatus
from tests.support import registry
from tests.support.certificates import made
from tests.support.cloud import ACCOUNT
from tests.support.shapes import Values

TRUSTED = {"Service": ["ec2.amazonaws.com", "eks.amazonaws.com"], "AWS": ACCOUNT}
TRUST = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": TRUSTED}
GRANT = {"Effect": "Allow", "Action": "ec2:*", "Resource": "*"}
REMOVING = ("Delete", "BatchDelete", "Terminate", "ScheduleKeyDeletion")
SYNONYMS = {
    "vpcid": ["resource"],
    "instanceid": ["resource"],
    "groupid": ["securitygroupid", "resource"],
    "subnetid": ["subnet", "resource"],
    "internetgatewayid": ["gatewayid"],
    "routetableassociationid": ["associationid"],
    "cidrblock": ["cidrip", "destinationcidrblock", "publicaccesscidr", "serviceipv4cidr"],
    "zonename": ["availabilityzone"],
    "arn": ["policyarn", "resourcearn"],
    "rolearn": ["noderole"],
    "loadbalancerarn": ["resourcearn"],
    "volumeid": ["resource"],
    "id": ["updateid"],
}


def _policy(statement):
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


class Fuzzer:
    """Gets past the look-ups by reusing values from answers, and varying requests that worked."""

    def __init__(self, cloud, seed):
        self.clients = {service: cloud.client(service) for service in {s for s, _ in OPERATIONS}}
        self.cloud = cloud
        self.random = Random(seed)
        self.known = defaultdict(list)
        self.succeeded = {}
        self.faults = {}
        self._learn(
            {
                "AssumeRolePolicyDocument": _policy(TRUST),
                "PolicyDocument": [_policy(GRANT), _policy(TRUST)],
                "CidrBlock": ["0.0.0.0/0", "10.0.9.0/28", "10.1.0.0/16", "10.0.0.1/8", "::/0"],
                "IpProtocol": ["tcp", "icmp", "-1", "256"],
                "InstanceType": "t3.small",
                "ResourceType": ["vpc", "instance"],
                "MinCount": 1,
                "MaxCount": [1, 2],
                "Name": ["tag:name", "vpc-id", "tag-key"],
            }
        )

    def populate(self):
        ec2, iam, eks = (partial(self.send, service) for service in ("ec2", "iam", "eks"))
        role = iam("CreateRole", RoleName="name", AssumeRolePolicyDocument=_policy(TRUST))
        arn = role["Role"]["Arn"]
        for policy in ("ClusterPolicy", "WorkerNodePolicy", "_CNI_Policy"):
            policy_arn = f"arn:aws:iam::aws:policy/AmazonEKS{policy}"
            iam("AttachRolePolicy", RoleName="name", PolicyArn=policy_arn)
        iam("CreateUser", UserName="name")
        iam("CreateInstanceProfile", InstanceProfileName="name")
        vpc = ec2("CreateVpc", CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        subnets = [
            ec2("CreateSubnet", VpcId=vpc, CidrBlock=f"10.0.{n}.0/24", AvailabilityZone=zone)
            for n, zone in enumerate(["us-east-1a", "us-east-1b"])
        ]
        ids = [subnet["Subnet"]["SubnetId"] for subnet in subnets]
        image = ec2("DescribeImages")["Images"][0]["ImageId"]
        ec2("RunInstances", ImageId=image, MinCount=1, MaxCount=1, SubnetId=ids[0])
        eks("CreateCluster", name="name", roleArn=arn, resourcesVpcConfig={"subnetIds": ids})
        self._activate(Cluster, ClusterStatus)
        eks("CreateNodegroup", clusterName="name", nodegroupName="name", subnets=ids, nodeRole=arn)
        self._activate(Nodegroup, NodegroupStatus)
        sizes = {"desiredSize": 1}
        eks("UpdateNodegroupConfig", clusterName="name", nodegroupName="name", scalingConfig=sizes)
        self.send("sts", "AssumeRole", RoleArn=arn, RoleSessionName="name")
        group = ec2("CreateSecurityGroup", VpcId=vpc, GroupName="name", Description="name")
        rule = {"IpProtocol": "udp", "FromPort": 1, "ToPort": 2}
        rules = [rule | {"IpRanges": [{"CidrIp": "10.0.0.0/8"}]}]
        for verb in ("AuthorizeSecurityGroup", "UpdateSecurityGroupRuleDescriptions"):
            for direction in ("Ingress", "Egress"):
                ec2(verb + direction, GroupId=group["GroupId"], IpPermissions=rules)
        ec2("RevokeSecurityGroupIngress", GroupId=group["GroupId"], IpPermissions=rules)
        self._add_volume()
        self._add_certificates()
        self._add_load_balancer(vpc, ids)
        self._add_image()

    def _add_volume(self):
        ec2 = partial(self.send, "ec2")
        self._activate(Instance, Machine, "running", starts=1)
        on = {"VolumeId": ec2("CreateVolume", AvailabilityZone="us-east-1a", Size=1)["VolumeId"]}
        self._activate(Volume, VolumeStatus, "ready")
        ec2("CreateSnapshot", **on)
        self._activate(Snapshot, SnapshotStatus, "completed")
        ec2("AttachVolume", **on, InstanceId=self.known["instanceid"][0], Device="/dev/sdf")

    def _add_certificates(self):
        self.send("acm", "ImportCertificate", **made("a.io").request)
        self.send("acm", "RequestCertificate", DomainName="b.io", KeyAlgorithm="EC_prime256v1")

    def _add_image(self):
        arn = self.send("ecr", "CreateRepository", repositoryName="name")["repository"][
            "repositoryArn"
        ]
        self.send("ecr", "TagResource", resourceArn=arn, tags=[{"Key": "a", "Value": "b"}])
        ecr = partial(self.send, "ecr", repositoryName="name")
        upload = {"uploadId": ecr("InitiateLayerUpload")["uploadId"]}
        ecr("UploadLayerPart", **upload, partFirstByte=0, partLastByte=1, layerPartBlob=b"{}")
        ecr("CompleteLayerUpload", **upload, layerDigests=[registry.digest(b"{}")])
        ecr("PutImage", imageManifest=registry.manifest().decode(), imageTag="name")
        ecr(
            "SetRepositoryPolicy", policyText=_policy(TRUST | {"Principal": "*", "Action": "ecr:*"})
        )
        selection = {"tagStatus": "any", "countType": "imageCountMoreThan", "countNumber": 1}
        rule = {"rulePriority": 1, "selection": selection, "action": {"type": "expire"}}
        ecr("PutLifecyclePolicy", lifecyclePolicyText=json.dumps({"rules": [rule]}))

    def _add_load_balancer(self, vpc, subnets):
        elb = partial(self.send, "elbv2")
        elb("CreateLoadBalancer", Name="name", Subnets=subnets, Scheme="internal")
        elb("CreateTargetGroup", Name="name", VpcId=vpc, Protocol="HTTP", Port=80, TargetType="ip")
        balancer, group = self.known["loadbalancerarn"][0], self.known["targetgrouparn"][0]
        elb("RegisterTargets", TargetGroupArn=group, Targets=[{"Id": "10.0.0.99"}])
        actions = [{"Type": "forward", "TargetGroupArn": group}]
        certificates = [{"CertificateArn": self.known["certificatearn"][0]}]
        tls = {"Protocol": "HTTPS", "Port": 443, "Certificates": certificates}
        elb("CreateListener", LoadBalancerArn=balancer, DefaultActions=actions, **tls)
        on = {"ListenerArn": self.known["listenerarn"][0]}
        elb("ModifyListener", **on, DefaultActions=actions, **tls)
        for kind, id, key in [
            ("Listener", on, "routing.http.response.server.enabled"),
            ("LoadBalancer", {"LoadBalancerArn": balancer}, "routing.http2.enabled"),
            ("TargetGroup", {"TargetGroupArn": group}, "stickiness.enabled"),
        ]:
            elb(f"Modify{kind}Attributes", **id, Attributes=[{"Key": key, "Value": "true"}])
        rule = {"Conditions": [{"Field": "path-pattern", "Values": ["/a"]}], "Actions": actions}
        elb("CreateRule", **on, Priority=1, **rule)
        elb("ModifyRule", RuleArn=self.known["rulearn"][0], **rule)

    def run(self, rounds, *, removing):
        keys = sorted(key for key in OPERATIONS if removing or not key[1].startswith(REMOVING))
        for _ in range(rounds):
            for key in self.random.sample(keys, len(keys)):
                try:
                    self.send(*key, **self._request(OPERATIONS[key]))
                except ClientError as error:
                    if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                        self.faults[key] = self.last_request

    def send(self, service, operation, /, **request):
        self.last_request = request
        answer = getattr(self.clients[service], xform_name(operation))(**request)
        self.succeeded[service, operation] = request
        self._learn(answer)
        return answer

    def _activate(self, kind, status, state="ACTIVE", **more):
        """No controller runs here."""
        self.cloud.transact(lambda tx: tx.put(status(id=tx.all(kind)[-1].id, state=state, **more)))

    def _request(self, operation):
        declared = [f"{path}." for path in operation.honours | operation.recorded]

        def wanted(path):
            return any(f"{path}.".startswith(d) or d.startswith(f"{path}.") for d in declared)

        model = self.clients[operation.service].meta.service_model
        shape = model.operation_model(operation.name).input_shape
        values = Values(self.random, self.known, self.random.choice([0.15, 0.5, 0.9]))
        request = values.of(shape, wanted=wanted) if shape else {}
        worked = self.succeeded.get((operation.service, operation.name))
        if worked and request and self.random.random() < 0.7:
            request = worked | dict([self.random.choice(list(request.items()))])
        if operation.name in ("DeleteAccessKey", "UpdateAccessKey"):
            request["UserName"] = "name"  # and so never the key that signs these requests
        return request

    def _learn(self, value, name=""):
        if isinstance(value, dict):
            for member, item in value.items():
                self._learn(item, member.lower().removesuffix("s"))
        elif isinstance(value, list):
            for item in value:
                self._learn(item, name)
        elif value and value != "marram":  # the operator must keep its rights
            for key in (name, *SYNONYMS.get(name, ())):
                if value not in self.known[key]:
                    self.known[key].append(value)


@pytest.mark.parametrize(
    ("seed", "rounds"),
    [(0, 1), *(pytest.param(seed, 3, marks=pytest.mark.slow) for seed in range(1, 10))],
)
def test_no_valid_request_is_an_internal_fault(cloud, seed, rounds):
    fuzzer = Fuzzer(cloud, seed)
    with capture_logs() as logs:
        fuzzer.populate()
        # What is removed early is not there for the other operations.
        fuzzer.run(rounds, removing=False)
        fuzzer.run(rounds, removing=True)
    assert not fuzzer.faults, (fuzzer.faults, [entry.get("exc_info") for entry in logs])
    assert len(fuzzer.succeeded) > len(OPERATIONS) / 3
