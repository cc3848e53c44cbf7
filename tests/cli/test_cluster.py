"""The cluster commands against the real API. The host and Kubernetes are stand-ins."""

import json
import os
import socket
from datetime import timedelta
from pathlib import Path
from unittest.mock import AsyncMock

import pytest
import yaml
from botocore.client import BaseClient

from marram.cli.aws import connected
from marram.cli.parts import plan as parts_plan
from marram.daemon.errors import UserError
from marram.kube.objects import KubeError
from tests.support.installation import until
from tests.support.stand_ins import FakeKube

pytestmark = pytest.mark.usefixtures("reused_clients")


@pytest.fixture
def inventory(cloud):
    ec2, iam, eks = map(cloud.client, ("ec2", "iam", "eks"))

    def count():
        return {
            "vpcs": len(ec2.describe_vpcs()["Vpcs"]),
            "subnets": len(ec2.describe_subnets()["Subnets"]),
            "gateways": len(ec2.describe_internet_gateways()["InternetGateways"]),
            "roles": len(iam.list_roles()["Roles"]),
            "clusters": len(eks.list_clusters()["clusters"]),
        }

    return count


ONE_CLUSTER = {"vpcs": 1, "subnets": 2, "gateways": 1, "roles": 2, "clusters": 1}
NOTHING = dict.fromkeys(ONE_CLUSTER, 0)


def succeed(outcome):
    assert outcome.code == 0, outcome.err
    return outcome.out


def test_create_makes_a_cluster_on_a_public_network(marram, cloud, host, home):
    options = ["--nodes", "3", "--kubernetes", "1.33", "--instance-type", "m5.large"]
    succeed(marram("cluster", "create", "demo", *options))

    (listed,) = json.loads(succeed(marram("cluster", "list", "--json")))
    assert (listed["name"], listed["version"], listed["nodes"]) == ("demo", "1.33", 3)
    assert succeed(marram("cluster", "list")).split()[5:9] == ["demo", "ACTIVE", "1.33", "3"]
    group = cloud.client("eks").describe_nodegroup(clusterName="demo", nodegroupName="default")
    assert group["nodegroup"]["instanceTypes"] == ["m5.large"]
    ec2 = cloud.client("ec2")
    assert [each["MapPublicIpOnLaunch"] for each in ec2.describe_subnets()["Subnets"]] == [True] * 2
    roles = {f"kubernetes.io/role/{role}" for role in ("elb", "internal-elb")}
    assert roles < {tag["Key"] for tag in ec2.describe_subnets()["Subnets"][0]["Tags"]}
    (table,) = ec2.describe_route_tables()["RouteTables"]
    routes = {route["DestinationCidrBlock"]: route["GatewayId"] for route in table["Routes"]}
    assert routes["0.0.0.0/0"].startswith("igw-")

    config = yaml.safe_load(home.kubeconfig.read_text())
    assert config["current-context"] == "demo"
    assert config["clusters"][0]["cluster"]["server"] == listed["endpoint"]
    plugin = config["users"][0]["user"]["exec"]
    assert [plugin["command"], *plugin["args"]] == ["/opt/bin/marram", "token", "demo", "us-east-1"]
    assert plugin["env"] == [{"name": "MARRAM_HOME", "value": str(home.root)}]


def test_both_commands_go_on_after_an_interruption_at_every_write(
    marram, host, inventory, monkeypatch
):
    call, written = BaseClient._make_api_call, []

    def interrupting(client, operation, parameters):
        answer = call(client, operation, parameters)
        reading = operation.startswith(("Describe", "List", "Get"))
        if not reading and (operation, parameters) not in written:
            written.append((operation, parameters))
            raise KeyboardInterrupt
        return answer

    def finish(*command):
        while (outcome := marram("cluster", *command)).code == 130:
            pass
        return outcome

    monkeypatch.setattr(BaseClient, "_make_api_call", interrupting)
    succeed(finish("create", "demo"))
    assert inventory() == ONE_CLUSTER
    assert "There is no cluster demo" in finish("delete", "demo", "--yes").err
    assert inventory() == NOTHING


def test_deleting_one_of_two_long_names_leaves_the_other(marram, host, inventory, home):
    first, second = "x" * 99 + "a", "x" * 99 + "A"
    for name in (first, second):
        succeed(marram("cluster", "create", name))
    succeed(marram("cluster", "delete", second, "--yes"))
    assert inventory() == ONE_CLUSTER
    config = yaml.safe_load(home.kubeconfig.read_text())
    assert [context["name"] for context in config["contexts"]] == [first]


def test_a_cluster_made_by_hand_is_deleted_without_its_network(marram, cloud, host, inventory):
    succeed(marram("cluster", "create", "demo"))
    eks = cloud.client("eks")
    demo = eks.describe_cluster(name="demo")["cluster"]
    network = {"subnetIds": demo["resourcesVpcConfig"]["subnetIds"]}
    eks.create_cluster(name="mine", roleArn=demo["roleArn"], resourcesVpcConfig=network)
    assert "was not made this way" in marram("cluster", "create", "mine").err
    succeed(marram("cluster", "delete", "mine", "--yes"))
    assert inventory() == ONE_CLUSTER


@pytest.mark.parametrize("option", ["--instance-type=t3.enormous", "--kubernetes=1.20"])
def test_a_bad_option_makes_nothing(marram, inventory, option):
    outcome = marram("cluster", "create", "demo", option)
    assert outcome.code == 1
    assert option.split("=")[1] in outcome.err
    assert inventory() == NOTHING


def test_an_existing_cluster_is_never_changed_in_silence(marram, host, inventory):
    succeed(marram("cluster", "create", "demo", "--nodes", "1", "--kubernetes", "1.32"))
    assert "Starting 1 node " in marram("cluster", "create", "demo").err
    assert "runs Kubernetes 1.32" in marram("cluster", "create", "demo", "--kubernetes=1.34").err
    assert "are t3.medium" in marram("cluster", "create", "demo", "--instance-type=m5.large").err
    assert "pass --yes" in marram("cluster", "delete", "demo").err
    assert inventory() == ONE_CLUSTER


def test_another_size_scales_the_cluster(marram, cloud, host):
    running = [{"Name": "instance-state-name", "Values": ["running"]}]
    for size in (0, 3, 1):
        succeed(marram("cluster", "create", "demo", f"--nodes={size}"))
        found = cloud.client("ec2").describe_instances(Filters=running)["Reservations"]
        assert sum(len(each["Instances"]) for each in found) == size


def test_nodes_are_launched_before_the_control_plane_serves(marram, cloud, host, monkeypatch):
    monkeypatch.setattr("marram.assembly.waiting._PATIENCE_SECONDS", 0)
    monkeypatch.setattr(FakeKube, "check_ready", AsyncMock(side_effect=KubeError("It is slow.")))
    assert "Cluster demo is CREATING." in marram("cluster", "create", "demo").err
    ec2 = cloud.client("ec2")
    until(lambda: sum(len(r["Instances"]) for r in ec2.describe_instances()["Reservations"]) == 2)
    assert cloud.client("eks").describe_cluster(name="demo")["cluster"]["status"] == "CREATING"


def test_a_failure_shows_its_health_issues(marram, host, inventory, monkeypatch):
    monkeypatch.setattr("marram.controllers.clusters.HOST_PATIENCE", timedelta(0))
    host.member_problem = "etcd has no disk."
    outcome = marram("cluster", "create", "demo")
    assert outcome.code == 1
    assert "Cluster demo is FAILED." in outcome.err
    assert "etcd has no disk." in outcome.err
    succeed(marram("cluster", "delete", "demo", "--yes"))
    assert inventory() == NOTHING


def test_other_kubeconfig_entries_stay_and_a_broken_file_is_named(marram, host, home):
    home.kubeconfig.write_text("contexts: [")
    assert "is not a kubeconfig" in marram("cluster", "create", "demo").err
    home.kubeconfig.write_text("contexts: [{name: other}]\nusers: null")
    if os.geteuid() == 0 and "4294967295" in Path("/proc/self/uid_map").read_text():
        os.chown(home.client, 1234, 1234)  # as after `sudo marram up`
    succeed(marram("cluster", "create", "demo"))
    contexts = yaml.safe_load(home.kubeconfig.read_text())["contexts"]
    assert [context["name"] for context in contexts] == ["other", "demo"]
    assert home.kubeconfig.stat().st_uid == home.client.stat().st_uid
    assert home.kubeconfig.stat().st_mode & 0o077 == 0


def test_the_users_own_aws_and_kubernetes_settings_are_never_touched(
    marram_process, host, inventory
):
    user = Path(os.environ["HOME"])
    for name in (".aws/config", ".aws/credentials", ".aws/models/endpoints.json", ".kube/config"):
        (user / name).parent.mkdir(parents=True, exist_ok=True)
        (user / name).write_text("[ not readable by any client")
    tripwire = (
        "import os, sys\n"
        f"sys.addaudithook(lambda event, args: {str(user)!r} in str(args[:1]) and os._exit(99))\n"
        # Marram's own actions go to port 443, and this cloud has another.
        "import marram.cli.admin; marram.cli.admin.request = lambda *_: b'{}'"
    )
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        address = f"http://127.0.0.1:{decoy.getsockname()[1]}"
        leads = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_EKS", "HTTPS_PROXY", "https_proxy")
        ambient = dict.fromkeys(leads, address) | {
            "AWS_PROFILE": "production",
            "AWS_SESSION_TOKEN": "real",
            "AWS_DEFAULT_REGION": "eu-north-1",
            "AWS_CONFIG_FILE": str(user / ".aws/config"),
            "KUBECONFIG": str(user / ".kube/config"),
        }
        succeed(marram_process("cluster", "create", "demo", prelude=tripwire, **ambient))
        decoy.setblocking(False)
        with pytest.raises(BlockingIOError):
            decoy.accept()
    assert inventory() == ONE_CLUSTER


def test_addons_get_roles_that_only_their_own_service_accounts_may_assume(
    marram, cloud, host, inventory
):
    refusal = marram("cluster", "create", "demo", "--addon", "aws-efs")
    assert "'aws-efs'" in refusal.err and "aws-ebs-csi-driver" in refusal.err
    assert inventory() == NOTHING

    repeated = ["--addon", "aws-ebs-csi-driver", "--addon", "eks-pod-identity-agent"]
    for wanted in (["--addon=aws-ebs-csi-driver, eks-pod-identity-agent,"], repeated):
        succeed(marram("cluster", "create", "demo", "--nodes=0", *wanted))
    eks, iam = cloud.client("eks"), cloud.client("iam")
    addon = eks.describe_addon(clusterName="demo", addonName="aws-ebs-csi-driver")["addon"]
    role = iam.get_role(RoleName=addon["serviceAccountRoleArn"].rpartition("/")[2])["Role"]
    (grant,) = role["AssumeRolePolicyDocument"]["Statement"]
    subject = "system:serviceaccount:kube-system:ebs-csi-controller-sa"
    assert subject in grant["Condition"]["StringEquals"].values()

    succeed(marram("cluster", "delete", "demo", "--yes"))
    assert inventory() == NOTHING
    assert iam.list_open_id_connect_providers()["OpenIDConnectProviderList"] == []


def test_the_released_parts_still_raise_a_user_error(marram, cloud, host, home):
    succeed(marram("cluster", "create", "demo", "--nodes=0"))
    with connected(home) as aws, pytest.raises(UserError, match="runs Kubernetes"):
        parts_plan.plan_cluster(aws, "demo", "1.32", None, None)
