"""A bare cluster, whose only nodes have the GPU taint, is given every add-on."""

import json
import re
from pathlib import Path

import pytest

from marram.kube.objects import manifest
from tests.support import workloads
from tests.support.addons import Addons
from tests.support.cloud import refused
from tests.support.clusters import (
    BUSYBOX,
    Cluster,
    is_ready,
    public_network,
    service_role,
    tool_pod,
)
from tests.support.installation import CLONE, until
from tests.support.traffic import fetch

CHART = Path(__file__).parent / "charts/greeter"
BALANCER_POLICY = (CLONE / "src/marram/assembly/load_balancer_policy.json").read_text()
ELB_ROLE = "kubernetes.io/role/elb"
SYSTEM = "--namespace=kube-system"


@pytest.fixture(scope="module")
def bare(marram, ec2):
    network = public_network(ec2, "10.77")
    made = Cluster(marram, "addons", network, "--no-bootstrap-self-managed-addons")
    yield made.wait()
    made.delete()
    # Its Ingress and its Service left nothing in the VPC, and its claim's volume is kept.
    (kept,) = (each for each in marram.status()["leftover_volumes"] if each["cluster"] == "addons")
    until(lambda: ec2.describe_volumes(VolumeIds=[kept["id"]])["Volumes"][0]["State"] != "in-use")
    ec2.delete_volume(VolumeId=kept["id"])
    assert network.vpc not in str(marram.client("elbv2").describe_target_groups())
    for subnet in network.subnets:
        ec2.delete_subnet(SubnetId=subnet)
    ec2.detach_internet_gateway(InternetGatewayId=network.gateway, VpcId=network.vpc)
    ec2.delete_internet_gateway(InternetGatewayId=network.gateway)
    ec2.delete_vpc(VpcId=network.vpc)


@pytest.fixture(scope="module")
def addons(bare):
    """None of them waits for a node, or for a pod network."""
    addons = Addons(bare.eks, bare.name, until)
    assert bare.get("daemonsets,deployments", "--all-namespaces")["items"] == []
    assert "has no nodes" in addons.add("coredns")["health"]["issues"][0]["message"]
    addons.add("kube-proxy")
    bare.eks.create_nodegroup(
        clusterName=bare.name,
        nodegroupName="gpu",
        nodeRole=bare.node_role["Arn"],
        subnets=bare.network.subnets,
        scalingConfig={"minSize": 1, "maxSize": 2, "desiredSize": 1},
        taints=[{"key": "nvidia.com/gpu", "value": "present", "effect": "NO_SCHEDULE"}],
    )
    until(bare.nodes)
    addons.create("eks-pod-identity-agent")
    addons.create("gpu-device-plugin")
    assert "no vpc-cni" in addons.add("metrics-server")["health"]["issues"][0]["message"]
    assert not any(map(is_ready, bare.nodes()))
    addons.add("vpc-cni", configurationValues="env: {ENABLE_PREFIX_DELEGATION: 'false'}")
    until(lambda: bare.group("gpu")["status"] == "ACTIVE")
    # An autoscaler needs most of a minute, which passes during the other tests.
    bare.apply(*_autoscaled_load())
    return addons


def _autoscaled_load():
    labels, cpu = {"app": "load"}, {"cpu": "10m"}
    container = {
        "name": "load",
        "image": BUSYBOX,
        "command": ["sh", "-c", "while :; do :; done"],
        "resources": {"requests": cpu, "limits": {"cpu": "50m"}},
    }
    pod = {
        "tolerations": [{"operator": "Exists"}],
        "terminationGracePeriodSeconds": 0,
        "containers": [container],
    }
    template = {"metadata": {"labels": labels}, "spec": pod}
    usage = {"name": "cpu", "target": {"type": "AverageValue", "averageValue": "5m"}}
    scaling = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "load"},
        "maxReplicas": 2,
        "metrics": [{"type": "Resource", "resource": usage}],
    }
    deployment = {"selector": {"matchLabels": labels}, "template": template}
    return [
        manifest("apps/v1", "Deployment", "load", spec=deployment),
        manifest("autoscaling/v2", "HorizontalPodAutoscaler", "load", spec=scaling),
    ]


def test_a_field_set_by_hand_is_refused_preserved_or_overwritten(bare, addons):
    def replicas_and_cpu():
        spec = bare.get("deployment/coredns", SYSTEM)["spec"]
        return spec["replicas"], spec["template"]["spec"]["containers"][0]["resources"]["requests"]

    (error,) = addons.change(configurationValues="affinity: {nodeAffinity: 1}")["errors"]
    assert error["errorCode"] == "AdmissionRequestDenied"

    bare.kubectl("scale", "deployment/coredns", SYSTEM, "--replicas=1")
    bare.kubectl("set", "resources", "deployment/coredns", SYSTEM, "--requests=cpu=11m")
    values = {"configurationValues": "resources: {requests: {cpu: 22m, memory: 33Mi}}"}
    (error,) = addons.change(**values)["errors"]
    assert error["errorCode"] == "ConfigurationConflict"
    assert ".spec.replicas" in error["errorMessage"]
    assert replicas_and_cpu() == (1, {"cpu": "11m", "memory": "70Mi"})

    assert addons.change(resolveConflicts="PRESERVE", **values)["status"] == "Successful"
    assert replicas_and_cpu() == (1, {"cpu": "11m", "memory": "33Mi"})

    addons.remove(preserve=True)
    addons.create()
    assert addons.when("CREATE_FAILED")["health"]["issues"][0]["code"] == "ConfigurationConflict"
    role = bare.node_role["Arn"]
    update = addons.change(resolveConflicts="OVERWRITE", serviceAccountRoleArn=role, **values)
    assert update["status"] == "Successful"
    assert replicas_and_cpu() == (2, {"cpu": "22m", "memory": "33Mi"})
    for pod in bare.get("pods", SYSTEM, "--selector=k8s-app=kube-dns")["items"]:
        told = {"name": "AWS_ROLE_ARN", "value": role} in pod["spec"]["containers"][0]["env"]
        assert told or "deletionTimestamp" in pod["metadata"]


def test_a_chart_with_its_own_webhook_is_installed_left_alone_changed_and_removed(
    marram, bare, addons
):
    def greeting():
        probe = manifest("v1", "ConfigMap", "probe", labels={"greet": "me"})
        create = ("create", "--dry-run=server", "--filename=-")
        return bare.kubectl(*create, input=json.dumps(probe), check=False).stderr

    def held(kinds):
        items = bare.get(kinds, "--namespace=greeter")["items"]
        return {(i["kind"], i["metadata"]["name"]): i.get("data") or i["spec"] for i in items}

    marram.marram("addon", "register", str(CHART))
    (offer,) = bare.eks.describe_addon_versions(addonName="greeter")["addons"]
    compatible = offer["addonVersions"][0]["compatibilities"]
    assert [each["clusterVersion"] for each in compatible] == ["1.34", "1.33"]
    with refused("InvalidParameterException", "$.greeting"):
        addons.create("greeter", configurationValues="greeting: 5")
    addons.add("greeter")
    until(lambda: "denied the request: hello" in greeting())
    assert held("salutes") == {("Greeting", "extra"): {"cluster": "addons"}}
    assert [name.rpartition("-")[0] for _, name in held("jobs")] == ["post-install"]

    before = held("secrets,deployments,pods")
    assert addons.change("greeter")["status"] == "Successful"
    assert held("secrets,deployments,pods") == before

    addons.change("greeter", configurationValues='{"greeting": "hi", "extra": false}')
    until(lambda: "denied the request: hi" in greeting())
    assert held("salutes") == {}

    assert "in use" in marram.marram("addon", "unregister", "greeter", "1.0.0", check=False).stderr
    addons.remove("greeter")
    assert (held("secrets,deployments,services,jobs,salutes"), greeting()) == ({}, "")
    marram.marram("addon", "unregister", "greeter", "1.0.0")
    assert "greeter" not in marram.marram("addon", "list")


def test_without_prefix_delegation_a_new_node_has_its_types_own_limit(bare, addons):
    bare.eks.update_nodegroup_config(
        clusterName=bare.name, nodegroupName="gpu", scalingConfig={"desiredSize": 2}
    )
    until(lambda: sum(map(is_ready, bare.nodes())) == 2)
    assert {node["status"]["capacity"]["pods"] for node in bare.nodes()} == {"110", "17"}
    assert len(bare.web_pods()) == 2


def test_a_plain_service_gets_an_address_with_no_addon(bare, addons):
    deployment, service = workloads.site("plain", "default", "plain")
    service["spec"]["type"] = "LoadBalancer"
    bare.apply(deployment, service)
    host = until(lambda: workloads.hostname_of(bare, "service", "plain", "default"))
    until(lambda: fetch(host) == "plain")


def test_the_controllers_act_as_their_pod_identity_or_their_node(marram, bare, addons):
    iam, balancers = marram.client("iam"), "aws-load-balancer-controller"
    role = service_role(iam, "pods.eks.amazonaws.com", actions=["sts:AssumeRole", "sts:TagSession"])
    iam.put_role_policy(RoleName=role["RoleName"], PolicyName="own", PolicyDocument=BALANCER_POLICY)
    identity = {"serviceAccount": balancers, "roleArn": role["Arn"]}
    addons.create(balancers, podIdentityAssociations=[identity])
    addons.create("marram-sync")
    addons.add("aws-ebs-csi-driver")
    addons.when("ACTIVE", balancers)
    subnets = bare.network.subnets
    marram.client("ec2").create_tags(Resources=subnets, Tags=[{"Key": ELB_ROLE, "Value": "1"}])

    bare.apply(
        workloads.ingress("plain", "default"),
        workloads.storage_class("kept"),
        workloads.keeper("keeper", "default", "kept"),
    )
    host = until(lambda: workloads.hostname_of(bare, "ingress", "plain", "default"))
    until(lambda: fetch(host) == "plain")
    node_role = bare.node_role["RoleName"]
    until(lambda: f"assumed-role/{node_role}/" in bare.kubectl("describe", "pvc/data-keeper-0"))
    policy = "arn:aws:iam::aws:policy/service-role/AmazonEBSCSIDriverPolicy"
    iam.attach_role_policy(RoleName=node_role, PolicyArn=policy)
    until(lambda: is_ready(bare.get("pod/keeper-0")))

    everything = "secrets,configmaps,pods,deployments,daemonsets"
    assert not re.search("AKIA|SECRET_ACCESS_KEY", json.dumps(bare.get(everything, SYSTEM)))


def test_reconciling_the_unchanged_controllers_changes_nothing(bare, addons):
    def versions():
        kinds = "secrets,configmaps,mutatingwebhookconfigurations,pods"
        return {
            each["metadata"]["uid"]: each["kind"] == "Pod" or each["metadata"]["resourceVersion"]
            for each in bare.get(kinds, SYSTEM)["items"]
        }

    before = versions()
    for name in ("aws-load-balancer-controller", "aws-ebs-csi-driver"):
        assert addons.change(name)["status"] == "Successful"
    assert versions() == before


def test_every_addon_runs_and_metrics_drive_top_and_an_autoscaler(bare, addons):
    offered = [each["addonName"] for each in bare.eks.describe_addon_versions()["addons"]]
    until(lambda: not any(addons.describe(name)["addon"]["health"]["issues"] for name in offered))
    until(lambda: bare.get("deployment/load")["spec"]["replicas"] == 2)
    assert bare.get("appproject/default", "--namespace=argocd")["spec"]["sourceRepos"] == ["*"]
    assert "ip-10-77-" in bare.kubectl("top", "nodes")
    rows = bare.kubectl("top", "pods", "--all-namespaces", "--selector=app=load", "--no-headers")
    assert {row.split()[1].partition("-")[0] for row in rows.splitlines()} == {"load"}

    url = "https://metrics-server.kube-system/apis/metrics.k8s.io/v1beta1/pods"
    claim = ["--header", "X-Remote-User: admin", "--retry", "5", "--retry-all-errors"]
    bare.apply(tool_pod("outsider", "curl", "-sSk", *claim, url))
    assert '"code": 401' in until(lambda: bare.kubectl("logs", "outsider"))
