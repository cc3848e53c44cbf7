"""A real cluster from an eksctl file."""

import json
from pathlib import Path

import pytest

from tests.support.clusters import BUSYBOX, is_ready
from tests.support.installation import run, until

SAMPLE = Path(__file__).parents[1] / "support/eksctl_cluster.yaml"
CLOSED = "vpc:\n  clusterEndpoints: {publicAccess: false, privateAccess: true}\n"


@pytest.mark.slow
def test_a_file_makes_a_cluster_that_works_and_leaves_nothing(new_installation, tmp_path):
    marram = new_installation()
    marram.marram("up")
    account = marram.client("sts").get_caller_identity()["Account"]
    file = tmp_path / "cluster.yaml"
    file.write_text(SAMPLE.read_text().replace("123456789012", account).replace("vpc:\n", CLOSED))

    def kubectl(*arguments):
        return run("kubectl", "--namespace", "reports", *arguments, env=marram.environment)

    def get(*arguments):
        return json.loads(kubectl("get", *arguments, "--output", "json"))

    def aws(line):
        return marram.aws(line, "--region", "eu-west-1")

    assert "marram cluster connect shop" in marram.marram("cluster", "create", "-f", file)
    marram.marram("cluster", "connect", "shop")

    nodes = {node["metadata"]["labels"]["tier"]: node for node in get("nodes")["items"]}
    assert all(map(is_ready, nodes.values()))
    pods = {tier: node["status"]["capacity"]["pods"] for tier, node in nodes.items()}
    assert pods == {"web": "40", "batch": "25"}
    assert {"key": "batch", "value": "true", "effect": "NoSchedule"} in nodes["batch"]["spec"][
        "taints"
    ]
    batch = nodes["batch"]["spec"]["providerID"].rpartition("/")[2]
    assert "prepared, 42" in aws(f"ec2 get-console-output --instance-id {batch}")["Output"]
    [nat] = aws("ec2 describe-nat-gateways")["NatGateways"]
    assert nat["State"] == "available"

    spec = {"serviceAccountName": "reader", "tolerations": [{"operator": "Exists"}]}
    overrides = json.dumps({"spec": spec | {"nodeSelector": {"tier": "batch"}}})
    kubectl("run", "probe", "--image", BUSYBOX, "--overrides", overrides, "--", "sleep", "600")
    until(lambda: is_ready(get("pod", "probe")))
    assert ":role/shop-reader" in kubectl("exec", "probe", "--", "env")
    assert get("serviceaccount", "scaler")["metadata"]["name"] == "scaler"
    rows = get("configmap", "aws-auth", "--namespace", "kube-system")["data"]
    assert "210987654321" in rows["mapAccounts"]
    assert "-web-" in rows["mapRoles"]
    until(lambda: aws("logs filter-log-events --log-group-name /aws/eks/shop/cluster")["events"])

    marram.marram("cluster", "delete", "shop", "--yes")
    assert aws("ec2 describe-vpcs")["Vpcs"] == aws("ec2 describe-addresses")["Addresses"] == []
    assert aws("logs describe-log-groups")["logGroups"] == aws("iam list-roles")["Roles"] == []
