"""`marram cluster create -f`, against the real API. The host and Kubernetes are stand-ins."""

import base64
import json
from collections import Counter
from pathlib import Path

import pytest
import yaml
from botocore.client import BaseClient

from marram.assembly.eksctl.kubernetes import Kubernetes
from marram.cloud.eks.nodes import Node
from marram.guest import user_data
from marram.images.releases import DEFAULT_MINOR, RELEASES
from marram.kube.objects import KubeError, path_of
from tests.support.clusters import public_network, service_role, where

pytestmark = pytest.mark.usefixtures("reused_clients")

SAMPLE = Path(__file__).parents[1] / "support/eksctl_cluster.yaml"
REGION = "eu-west-1"
HEAD = "apiVersion: eksctl.io/v1alpha5\nkind: ClusterConfig\nmetadata: {name: shop}\n"


class ApiServer:
    """What the command itself asks of Kubernetes."""

    def __init__(self, cloud):
        self.cloud, self.objects = cloud, {}

    async def create(self, collection, object):
        if path_of(object) in self.objects:
            raise KubeError("It exists.", 409)
        self.objects[path_of(object)] = object
        object["metadata"]["resourceVersion"] = "1"

    async def get(self, path):
        status = {"conditions": [{"type": "Ready", "status": "True"}]}
        nodes = self.cloud.read(lambda tx: tx.all(Node))
        items = [{"spec": {"providerID": each.instance_id}, "status": status} for each in nodes]
        return self.objects.get(path, {"items": items})

    async def patch(self, path, changes):
        for key, value in changes.items():
            self.objects[path].setdefault(key, {}).update(value)

    async def close(self):
        pass


@pytest.fixture
def objects(cloud, host, monkeypatch):
    server = ApiServer(cloud)
    monkeypatch.setattr("marram.cli.cluster_file._reach", lambda *_: Kubernetes(lambda: server))
    return server.objects


@pytest.fixture
def create(marram, tmp_path):
    def run(text, *options):
        file = tmp_path / "cluster.yaml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return marram("cluster", "create", "-f", str(file), *options)

    return run


def inventory(cloud, region):
    ec2, iam, logs, scaling = (
        cloud.client(s, region) for s in ("ec2", "iam", "logs", "autoscaling")
    )
    listings = [
        *(ec2.describe_vpcs(), ec2.describe_subnets(), ec2.describe_route_tables()),
        *(ec2.describe_internet_gateways(), ec2.describe_addresses(), ec2.describe_key_pairs()),
        *(ec2.describe_security_groups(), ec2.describe_launch_templates()),
        ec2.describe_nat_gateways(Filters=where("state", "pending", "available")),
        *(iam.list_roles(), iam.list_instance_profiles(), iam.list_open_id_connect_providers()),
        *(logs.describe_log_groups(), scaling.describe_auto_scaling_groups()),
        cloud.client("eks", region).list_clusters(),
    ]
    lists = {k: v for each in listings for k, v in each.items() if isinstance(v, list)}
    return +Counter({kind: len(found) for kind, found in lists.items()})


def succeed(outcome):
    assert outcome.code == 0, outcome.err
    return outcome.out


def faulty_keys(outcome):
    assert outcome.code == 1
    return {line.split(": ")[0].strip() for line in outcome.err.splitlines() if line[:2] == "  "}


def test_every_part_of_a_file_is_made_in_its_region_and_goes_again(marram, cloud, objects):
    assert f"--region {REGION}" in succeed(marram("cluster", "create", "-f", str(SAMPLE)))
    ec2, eks, iam = (cloud.client(service, REGION) for service in ("ec2", "eks", "iam"))
    named = {"clusterName": "shop"}

    subnets = {each["CidrBlock"]: each for each in ec2.describe_subnets()["Subnets"]}
    assert {cidr: each["MapPublicIpOnLaunch"] for cidr, each in subnets.items()} == {
        **dict.fromkeys(["10.7.0.0/19", "10.7.32.0/19"], True),
        **dict.fromkeys(["10.7.64.0/19", "10.7.96.0/19"], False),
    }
    [nat] = ec2.describe_nat_gateways()["NatGateways"]
    tables = ec2.describe_route_tables()["RouteTables"]
    assert [r.get("NatGatewayId") for t in tables for r in t["Routes"]].count(
        nat["NatGatewayId"]
    ) == 2

    web = eks.describe_nodegroup(**named, nodegroupName="web")["nodegroup"]
    assert web["scalingConfig"] == {"minSize": 1, "desiredSize": 1, "maxSize": 3}
    assert (web["labels"]["tier"], web["tags"]["team"]) == ("web", "retail")
    found = ec2.describe_instances(Filters=where("tag:Name", "shop-batch-Node"))
    [batch] = found["Reservations"][0]["Instances"]
    assert (batch["InstanceType"], batch.get("PublicIpAddress")) == ("t3.small", None)
    assert (len(batch["SecurityGroups"]), batch["MetadataOptions"]["HttpTokens"]) == (2, "required")
    given = ec2.describe_instance_attribute(InstanceId=batch["InstanceId"], Attribute="userData")
    data = user_data.parse(base64.b64decode(given["UserData"]["Value"]))
    assert (data.cluster, data.kubelet_config, data.problems) == ("shop", {"maxPods": 25}, [])
    assert data.scripts == [b'#!/bin/bash\necho "prepared, $((6 * 7))"\n']
    assert "--register-with-taints=batch=true:NoSchedule" in data.kubelet_flags

    assert set(eks.list_addons(**named)["addons"]) == {
        *("vpc-cni", "kube-proxy", "coredns", "metrics-server"),
        *("aws-ebs-csi-driver", "eks-pod-identity-agent"),
    }
    storage = eks.describe_addon(**named, addonName="aws-ebs-csi-driver")["addon"]
    attached = iam.list_attached_role_policies(
        RoleName=storage["serviceAccountRoleArn"].split("/")[1]
    )
    assert [each["PolicyName"] for each in attached["AttachedPolicies"]] == [
        "AmazonEBSCSIDriverPolicy"
    ]

    reader = iam.get_role(RoleName="shop-reader")["Role"]
    assert "system:serviceaccount:reports:reader" in str(reader["AssumeRolePolicyDocument"])
    account = objects["/api/v1/namespaces/reports/serviceaccounts/reader"]
    assert account["metadata"]["annotations"] == {"eks.amazonaws.com/role-arn": reader["Arn"]}
    [association] = eks.list_pod_identity_associations(**named)["associations"]
    assert association["serviceAccount"] == "scaler"
    entry = named | {"principalArn": reader["Arn"]}
    assert eks.describe_access_entry(**entry)["accessEntry"]["kubernetesGroups"] == ["readers"]
    [policy] = eks.list_associated_access_policies(**entry)["associatedAccessPolicies"]
    assert policy["accessScope"]["namespaces"] == ["reports"]
    [logs] = cloud.client("logs", REGION).describe_log_groups()["logGroups"]
    assert (logs["logGroupName"], logs["retentionInDays"]) == ("/aws/eks/shop/cluster", 7)

    made = inventory(cloud, REGION)
    assert "Node group batch exists" in marram("cluster", "create", "-f", str(SAMPLE)).err
    assert inventory(cloud, REGION) == made
    aws_auth = objects["/api/v1/namespaces/kube-system/configmaps/aws-auth"]["data"]
    assert yaml.safe_load(aws_auth["mapAccounts"]) == ["210987654321"]

    [row] = json.loads(succeed(marram("cluster", "list", "--json")))
    assert (row["name"], row["nodes"]) == ("shop", 2)
    succeed(marram("cluster", "delete", "shop", "--yes"))
    assert not inventory(cloud, REGION)


@pytest.mark.slow
def test_both_commands_go_on_after_an_interruption_at_each_kind_of_write(
    marram, cloud, objects, monkeypatch
):
    call, written = BaseClient._make_api_call, []

    def interrupting(client, operation, parameters):
        answer = call(client, operation, parameters)
        reading = operation.startswith(("Describe", "List", "Get"))
        if not reading and operation not in written:
            written.append(operation)
            raise KeyboardInterrupt
        return answer

    def finish(*command):
        while (outcome := marram("cluster", *command, "-f", str(SAMPLE))).code == 130:
            pass
        return outcome

    succeed(finish("create"))
    whole = inventory(cloud, REGION)
    succeed(finish("delete", "--yes"))
    monkeypatch.setattr(BaseClient, "_make_api_call", interrupting)
    succeed(finish("create"))
    assert inventory(cloud, REGION) == whole
    assert "There is no cluster shop" in finish("delete", "--yes").err
    assert not inventory(cloud, REGION)


def test_a_vpc_that_exists_is_used_and_kept(marram, create, cloud, objects):
    network = public_network(cloud.client("ec2"))
    before = inventory(cloud, cloud.region)
    one, other = network.subnets
    text = HEAD + (
        f"vpc: {{subnets: {{public: {{one: {{id: {one}}}, us-east-1b: {{id: {other}}}}}}}}}\n"
        "accessConfig: {authenticationMode: CONFIG_MAP}\n"
        "nodeGroups: [{name: own, desiredCapacity: 1, subnets: [one]}]\n"
    )
    succeed(create(text))
    [group] = cloud.client("autoscaling").describe_auto_scaling_groups()["AutoScalingGroups"]
    assert group["VPCZoneIdentifier"] == one
    aws_auth = objects["/api/v1/namespaces/kube-system/configmaps/aws-auth"]["data"]
    assert "system:nodes" in yaml.safe_load(aws_auth["mapRoles"])[0]["groups"]

    assert "was not made this way" in marram("cluster", "create", "shop").err
    elsewhere = HEAD.replace("shop", f"shop, region: {REGION}")
    assert "There is a cluster shop in us-east-1" in create(elsewhere).err
    succeed(marram("cluster", "delete", "shop", "--yes"))
    assert inventory(cloud, cloud.region) == before


def test_a_plain_create_does_not_hide_a_cluster_of_another_region(marram, create, cloud, objects):
    succeed(create(HEAD.replace("shop", f"shop, region: {REGION}")))
    assert f"There is a cluster shop in {REGION}" in marram("cluster", "create", "shop").err
    assert cloud.client("eks").list_clusters()["clusters"] == []


def test_what_the_user_brings_is_used_and_kept(marram, create, cloud, objects):
    ec2, eks, iam = map(cloud.client, ("ec2", "eks", "iam"))
    own = service_role(iam, "ec2.amazonaws.com")
    role = own["Arn"]
    profile = iam.create_instance_profile(InstanceProfileName="own")["InstanceProfile"]["Arn"]
    iam.add_role_to_instance_profile(InstanceProfileName="own", RoleName=own["RoleName"])
    data = {"InstanceType": "t3.small"}
    template = ec2.create_launch_template(LaunchTemplateName="own", LaunchTemplateData=data)
    key = cloud.client("kms").create_key()["KeyMetadata"]["Arn"]
    cloud.client("logs").create_log_group(logGroupName="/aws/eks/shop/cluster")
    before, release = inventory(cloud, cloud.region), RELEASES[DEFAULT_MINOR]
    boundary = "arn:aws:iam::aws:policy/PowerUserAccess"
    text = f"""{HEAD}
vpc: {{nat: {{gateway: HighlyAvailable}}}}
secretsEncryption: {{keyARN: "{key}"}}
cloudWatch: {{clusterLogging: {{enableTypes: ["*"]}}}}
identityProviders: [{{type: oidc, name: sso, issuerURL: "https://sso.test", clientID: k8s}}]
addonsConfig: {{autoApplyPodIdentityAssociations: true}}
addons:
  - name: eks-pod-identity-agent
  - {{name: aws-load-balancer-controller, permissionsBoundary: "{boundary}", tags: {{a: b}}}}
iam:
  podIdentityAssociations:
    - {{namespace: a, serviceAccountName: b, roleName: hop, targetRoleARN: "{role}",
       permissionsBoundaryARN: "{boundary}"}}
managedNodeGroups:
  - name: templated
    desiredCapacity: 1
    launchTemplate: {{id: {template["LaunchTemplate"]["LaunchTemplateId"]}}}
    releaseVersion: {release.release_version}
    iam: {{instanceRoleARN: "{role}"}}
  - name: custom
    desiredCapacity: 0
    ami: {release.image_id}
    spot: true
    instanceTypes: [t3.small, t3.medium]
    updateConfig: {{maxUnavailablePercentage: 50}}
    additionalVolumes: [{{volumeName: /dev/sdf, volumeSize: 5}}]
nodeGroups:
  - name: own
    desiredCapacity: 0
    asgSuspendProcesses: [Launch]
    iam: {{instanceProfileARN: "{profile}"}}
"""
    succeed(create(text))
    cluster, named = eks.describe_cluster(name="shop")["cluster"], {"clusterName": "shop"}
    assert cluster["encryptionConfig"][0]["provider"]["keyArn"] == key
    assert len(cluster["logging"]["clusterLogging"][0]["types"]) == 5
    assert len(ec2.describe_nat_gateways()["NatGateways"]) == 3
    assert (
        eks.list_identity_provider_configs(**named)["identityProviderConfigs"][0]["name"] == "sso"
    )
    associations = eks.list_pod_identity_associations(**named)["associations"]
    assert {each["serviceAccount"] for each in associations} == {
        "b",
        "aws-load-balancer-controller",
    }
    [of_addon] = (r["RoleName"] for r in iam.list_roles()["Roles"] if "-aws-load-" in r["RoleName"])
    for name in ("hop", of_addon):
        assert boundary in iam.get_role(RoleName=name)["Role"]["PermissionsBoundary"].values()
    assert {"Key": "a", "Value": "b"} in iam.get_role(RoleName=of_addon)["Role"]["Tags"]
    assert (
        eks.describe_nodegroup(**named, nodegroupName="templated")["nodegroup"]["nodeRole"] == role
    )
    custom = eks.describe_nodegroup(**named, nodegroupName="custom")["nodegroup"]
    assert (custom["amiType"], custom["capacityType"]) == ("CUSTOM", "SPOT")
    assert custom["updateConfig"]["maxUnavailablePercentage"] == 50
    groups = cloud.client("autoscaling").describe_auto_scaling_groups()["AutoScalingGroups"]
    assert [p["ProcessName"] for each in groups for p in each["SuspendedProcesses"]] == ["Launch"]
    succeed(marram("cluster", "delete", "shop", "--yes"))
    assert inventory(cloud, cloud.region) == before


def test_the_manuals_example_passes_the_checks(create):
    manual = (Path(__file__).parents[2] / "docs/eksctl.md").read_text()
    assert "name: shop" in succeed(create(manual.split("```yaml")[1].split("```")[0], "--dry-run"))


def test_all_that_a_file_names_in_vain_is_named_before_anything_is_made(create, cloud):
    outcome = create(
        HEAD
        + """
kubernetesNetworkConfig: {serviceIPv4CIDR: 192.168.0.0/20}
secretsEncryption: {keyARN: "arn:aws:kms:us-east-1:123456789012:key/none"}
managedNodeGroups:
  - {name: a, instanceType: t3.vast, ssh: {allow: true}, securityGroups: {attachIDs: [sg-1]}}
  - {name: b, launchTemplate: {id: lt-1}, iam: {attachPolicyARNs: ["arn:aws:iam::aws:policy/No"]}}
  - {name: d, releaseVersion: 1.34.0-20200101}
nodeGroups: [{name: c, ami: ami-1, tags: {roleARN: mine}}]
addons:
  - {name: aws-efs-csi-driver}
  - {name: vpc-cni, configurationValues: 'enableNetworkPolicy: "true"'}
accessConfig: {accessEntries: [{principalARN: "arn:aws:iam::111122223333:role/admin"}]}
"""
    )
    assert faulty_keys(outcome) == {
        "kubernetesNetworkConfig.serviceIPv4CIDR",
        "secretsEncryption.keyARN",
        "managedNodeGroups[0].instanceType",
        "managedNodeGroups[0].ssh",
        "managedNodeGroups[0].securityGroups.attachIDs[0]",
        "managedNodeGroups[1].launchTemplate",
        "managedNodeGroups[1].iam.attachPolicyARNs[0]",
        "managedNodeGroups[2].releaseVersion",
        "nodeGroups[0].ami",
        "addons[0]",
        "addons[1].configurationValues.enableNetworkPolicy",
        "accessConfig.accessEntries[0].principalARN",
    }
    assert not inventory(cloud, cloud.region)


def test_keys_that_cannot_be_honoured_are_all_named_and_may_be_skipped(create):
    text = HEAD + (
        "fargateProfiles: [{name: a}]\n"
        "privateCluster: {enabled: false}\n"
        "nodeGroups:\n"
        "- {name: a, ssh: {enableSsm: true},\n"
        "   securityGroups: {withShared: false, withLocal: true}}\n"
    )
    assert faulty_keys(create(text)) == {
        "fargateProfiles",
        "nodeGroups[0].ssh.enableSsm",
        "nodeGroups[0].securityGroups.withShared",
    }
    skipping = create(text, "--skip-unsupported", "--dry-run")
    assert (skipping.code, skipping.err.count("Skipping ")) == (0, 3)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("iam: {serviceAccounts: [{metadata: {name: a}, namespace: b}]}", "[0].namespace"),
        ("cloudWatch: {clusterLogging: {types: [api]}}", "clusterLogging.types"),
        ("updateConfig: {maxUnavailable: 2}", "updateConfig"),
    ],
)
def test_a_misplaced_key_is_not_skipped_as_its_unsupported_namesake(create, text, key):
    outcome = create(HEAD + text, "--skip-unsupported", "--dry-run")
    assert outcome.code == 1
    assert f"{key}: eksctl has no such key here" in outcome.err


def test_those_namesakes_are_skipped_where_eksctl_has_them(create):
    text = HEAD + (
        "addons: [{name: a, types: [b]}]\n"
        "nodeGroups: [{name: a, updateConfig: {maxUnavailable: 2}}]\n"
        "iamIdentityMappings: [{account: '210987654321', namespace: a}]\n"
    )
    skipping = create(text, "--skip-unsupported", "--dry-run")
    assert (skipping.code, skipping.err.count("Skipping ")) == (0, 3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nodegroups: []", "nodegroups: eksctl has no such key here. Did you mean nodeGroups?"),
        ("nodeGroups: [{}]", "nodeGroups[0].name: is missing"),
        ("nodeGroups: [{name: a, minSize: two}]", "minSize: must be a whole number"),
        ("nodeGroups: [{name: a, labels: {gpu: yes}}]", "labels.gpu: must be text, so put it in"),
        ("nodeGroups: [{name: a, labels: {a: 'b,c=d'}}]", "labels.a: 'b,c=d' must be up to 63"),
        ("nodeGroups: [{name: a, labels: {kubernetes.io/role: x}}]", "a kubelet may not"),
        ("nodeGroups: [{name: a, amiFamily: Bottlerocket}]", "amiFamily: 'Bottlerocket' is not"),
        ("nodeGroups: [{name: a, maxSize: 1}]", "come to 2, 2 and 1"),
        ("nodeGroups: [{name: a}]\nmanagedNodeGroups: [{name: a}]", "already in nodeGroups[0]"),
        ("managedNodeGroups: [{name: a, launchTemplate: {id: b}, volumeSize: 9}]", "does not go"),
        ("iam: {serviceAccounts: [{metadata: {name: a}}]}", "needs iam.withOIDC"),
        ("vpc: {cidr: 10.0.0.300/16}", "vpc.cidr: '10.0.0.300/16' must be a block"),
        ("addons: []\naddons: []", "line 5: the key 'addons' is given twice"),
        ("vpc:\n\tid: a", "line 5"),
        ("---\nkind: ClusterConfig", "another starts on line 5"),
        ("a: " + "[" * 100, "nested more than 64"),
        pytest.param("#" * 300_000, "limit of 256 KiB", id="large"),
    ],
)
def test_a_fault_of_the_file_alone_is_named_with_no_service(create, text, cause):
    outcome = create(HEAD + text)
    assert outcome.code == 1
    assert cause in outcome.err


def test_a_file_means_the_same_however_it_was_saved(create):
    text = SAMPLE.read_text()
    clean = succeed(create(text, "--dry-run"))
    for variant in (
        "\ufeff" + text.replace("\n", "\r\n"),
        f"---\n{text}---\n",
        json.dumps(yaml.safe_load(text), indent="\t"),
        text.replace('- {key: batch, value: "true", effect: NoSchedule}', "batch: true:NoSchedule"),
        clean,
    ):
        assert succeed(create(variant, "--dry-run")) == clean
    assert "not UTF-8" in create(text.encode("utf-16")).err
