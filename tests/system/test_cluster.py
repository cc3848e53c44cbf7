"""Clusters and their nodes, as `aws` and `kubectl` show them."""

import base64
import json
import re
import subprocess
import urllib.request
from ipaddress import ip_address, ip_network

import pytest

from tests.support import internet as outside
from tests.support.cloud import refused
from tests.support.clusters import BUSYBOX, Cluster, is_ready, name_of, public_network, where
from tests.support.extension import extension
from tests.support.installation import run, until

LONG_NAME = "n" * 99
GPU_TAINT = "key=nvidia.com/gpu,value=present,effect=NO_SCHEDULE"


@pytest.fixture(scope="module")
def tainted(marram, ec2):
    """Kubernetes 1.33, both endpoints, the shared cluster's CIDR block, and only GPU nodes."""
    access = ",endpointPrivateAccess=true"
    version = ("--kubernetes-version", "1.33")
    made = Cluster(marram, LONG_NAME + "a", public_network(ec2), *version, access=access).wait()
    made.add_group("gpu", 2, "--taints", GPU_TAINT)
    yield made
    made.delete()


@pytest.fixture(scope="module", params=["cluster", "tainted"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def pods(either):
    return either.web_pods()


def test_a_groups_tags_find_exactly_its_nodes(cluster):
    for group, size in (("blue", 2), ("green", 1)):
        expected = {
            i["PrivateDnsName"]: f"aws:///{i['Placement']['AvailabilityZone']}/{i['InstanceId']}"
            for i in cluster.instances(group)
        }
        assert len(expected) == size
        assert {name_of(n): n["spec"]["providerID"] for n in cluster.nodes(group)} == expected


def test_nodes_have_their_groups_labels_taints_and_size(cluster):
    blue, (green,) = cluster.nodes("blue"), cluster.nodes("green")
    for node in blue:
        labels = node["metadata"]["labels"]
        assert (labels["colour"], labels["example.com/tier"]) == ("blue", "web")
        assert labels["node.kubernetes.io/instance-type"] == "t3.medium"
        assert "taints" not in node["spec"]
        assert node["status"]["capacity"].items() >= {"cpu": "2", "memory": "4Gi"}.items()
    zones = {node["metadata"]["labels"]["topology.kubernetes.io/zone"] for node in blue}
    assert zones == {"us-east-1a", "us-east-1b"}
    assert "colour" not in green["metadata"]["labels"]
    assert green["spec"]["taints"] == [
        {"key": "dedicated", "value": "batch", "effect": "NoSchedule"}
    ]
    assert green["status"]["capacity"].items() >= {"cpu": "4", "memory": "16Gi"}.items()


def test_pods_have_addresses_that_their_nodes_interfaces_hold(cluster, ec2):
    for pod in cluster.web_pods():
        node = where("addresses.private-ip-address", pod["status"]["hostIP"])
        found = ec2.describe_network_interfaces(Filters=node + where("vpc-id", cluster.network.vpc))
        (interface,) = found["NetworkInterfaces"]
        prefixes = [ip_network(each["Ipv4Prefix"]) for each in interface["Ipv4Prefixes"]]
        assert any(ip_address(pod["status"]["podIP"]) in prefix for prefix in prefixes)


def test_every_pod_resolves_services_and_outside_names(either, pods):
    service = either.get("service", "web")["spec"]["clusterIP"]
    look_up = "nslookup -type=a {}".format
    for pod in pods:
        until(
            lambda pod=pod: service in either.in_pod(pod, look_up("web.default.svc.cluster.local"))
        )
        assert outside.ADDRESS in either.in_pod(pod, look_up(outside.SITE))


def test_pods_reach_each_other_directly_and_by_a_service(either, pods):
    addresses = " ".join(pod["status"]["podIP"] for pod in pods)
    everyone = [name_of(pod) for pod in pods]
    for pod in pods:
        script = f"for a in {addresses}; do timeout 5 wget -qO- http://$a:8080; done"
        assert either.in_pod(pod, script).split() == everyone
    balanced = "for i in $(seq 30); do timeout 5 wget -qO- http://web; done"
    until(lambda: set(either.in_pod(pods[0], balanced).split()) == set(everyone))


def test_a_pod_reaches_the_api_server_with_verified_tls(either, pods):
    assert '"kind": "APIVersions"' in either.call_api_server_from_a_pod()


def test_an_admission_webhook_and_an_aggregated_api_in_a_pod_answer(either):
    with extension(either):
        guarded = ("create", "configmap", "guarded", "--dry-run=server")
        until(lambda: "the pod says no" in either.kubectl(*guarded, check=False).stderr)
        served = until(lambda: either.kubectl("get", "--raw", "/apis/tests.example/v1"))
        assert json.loads(served)["groupVersion"] == "tests.example/v1"


def test_logs_exec_proxy_and_port_forward(either, pods):
    name = name_of(pods[-1])
    assert either.kubectl("logs", name) == "serving\n"
    assert either.kubectl("exec", "-i", name, "--", "cat", input="echo") == "echo"
    proxy = f"/api/v1/namespaces/default/pods/{name}:8080/proxy/"
    assert either.kubectl("get", "--raw", proxy).strip() == name
    command = ["kubectl", "--context", either.name, "port-forward", name, ":8080"]
    with subprocess.Popen(command, env=either.marram.environment, stdout=subprocess.PIPE) as tunnel:
        try:
            address = re.search(r"127.0.0.1:\d+", tunnel.stdout.readline().decode())[0]
            with urllib.request.urlopen(f"http://{address}", timeout=30) as answer:
                assert answer.read().decode().strip() == name
        finally:
            tunnel.terminate()


def test_no_pod_runs_on_a_control_plane(cluster):
    instances = cluster.instances("blue") + cluster.instances("green")
    names = {instance["PrivateDnsName"] for instance in instances}
    assert set(map(name_of, cluster.nodes())) == names
    cluster.web_pods()
    assert {pod["spec"]["nodeName"] for pod in cluster.get("pods", "-A")["items"]} == names


def test_a_control_plane_is_unprivileged(cluster, marram):
    pids = marram.processes("member-")
    assert len(pids) >= 4
    for pid in pids:
        status = run("cat", f"/proc/{pid}/status")
        assert not re.search(r"^Uid:.*\s0\s", status, re.M)
        assert re.search(r"^CapBnd:\s+0+$", status, re.M)


def test_a_kubelet_takes_only_client_certificates(cluster, marram):
    instance = cluster.instances("blue")[0]
    curl = "curl -s --cacert /etc/kubernetes/pki/ca.crt -o /dev/null -w '%{http_code}'"
    script = f"{curl} https://{instance['PrivateIpAddress']}:10250/pods"
    assert marram.in_machine(instance["InstanceId"], script) == "401"


def test_the_endpoint_is_private_inside_the_vpc_only_when_asked(cluster, tainted, marram):
    for each, group, private in ((cluster, "blue", False), (tainted, "gpu", True)):
        described, machine = each.describe(), each.instances(group)[0]["InstanceId"]
        endpoint = described["endpoint"]
        curl = "curl -sSf --cacert /etc/kubernetes/pki/ca.crt -o /dev/null -w '%{remote_ip}'"
        reached = ip_address(marram.in_machine(machine, f"{curl} {endpoint}/readyz"))
        assert (reached in ip_network("10.0.0.0/16")) == private
        authority = base64.b64decode(described["certificateAuthority"]["data"]).decode()
        assert marram.in_machine(machine, "cat /etc/kubernetes/pki/ca.crt") == authority


def test_the_creator_is_admin_and_no_one_else_gets_in(cluster, tainted, marram):
    assert cluster.kubectl("auth", "can-i", "*", "*").strip() == "yes"
    impersonated = cluster.kubectl("get", "secrets", "--as=someone", check=False)
    assert "Forbidden" in impersonated.stderr

    iam = marram.client("iam")
    iam.create_user(UserName="colleague")
    iam.attach_user_policy(
        UserName="colleague", PolicyArn="arn:aws:iam::aws:policy/AdministratorAccess"
    )
    key = iam.create_access_key(UserName="colleague")["AccessKey"]
    keys = {
        "AWS_ACCESS_KEY_ID": key["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": key["SecretAccessKey"],
    }
    stranger = cluster.kubectl("get", "nodes", env=marram.environment | keys, check=False)
    assert "You must be logged in" in stranger.stderr

    foreign = marram.aws(f"eks get-token --cluster-name {tainted.name}")["status"]["token"]
    misdirected = cluster.kubectl("get", "nodes", "--token", foreign, check=False)
    assert "You must be logged in" in misdirected.stderr


def test_a_group_scales_out_and_in_and_goes(cluster):
    cluster.add_group("elastic", 0)
    for size in (2, 1):
        names = {"clusterName": "main", "nodegroupName": "elastic"}
        update = cluster.eks.update_nodegroup_config(**names, scalingConfig={"desiredSize": size})

        def status(names=names, id=update["update"]["id"]):
            found = cluster.eks.describe_update(name="main", nodegroupName="elastic", updateId=id)
            return found["update"]["status"]

        until(lambda status=status: status() != "InProgress")
        assert (status(), cluster.group("elastic")["status"]) == ("Successful", "ACTIVE")
        assert [is_ready(node) for node in cluster.nodes("elastic")] == [True] * size
        assert len(cluster.instances("elastic")) == size
    cluster.delete_group("elastic")
    assert cluster.nodes("elastic") == cluster.instances("elastic") == []


def test_a_rebooted_node_runs_pods_again(cluster, marram, ec2):
    machine = cluster.instances("green")[0]["InstanceId"]
    cluster.web_pods()
    before = marram.processes(machine)
    ec2.reboot_instances(InstanceIds=[machine])
    until(lambda: marram.processes(machine) and not marram.processes(machine) & before)

    def serves():
        node = f"--field-selector=spec.nodeName={name_of(cluster.nodes('green')[0])}"
        (pod,) = cluster.get("pods", "--selector=app=web", node)["items"]
        return cluster.in_pod(pod, "timeout 5 wget -qO- http://web")

    until(serves)


def test_a_missing_role_or_subnet_is_refused_at_once(cluster):
    role, subnets = cluster.describe()["roleArn"], cluster.network.subnets
    absent = "subnet-00000000000000000"
    for role_arn, ids, named in (
        (role + "x", subnets, role + "x"),
        (role, [absent, *subnets], absent),
    ):
        with refused("InvalidParameterException", named):
            cluster.eks.create_cluster(
                name="no", roleArn=role_arn, resourcesVpcConfig={"subnetIds": ids}
            )
        with refused("InvalidParameterException"):
            node_role = cluster.node_role["Arn"] + role_arn.removeprefix(role)
            cluster.eks.create_nodegroup(
                clusterName="main", nodegroupName="no", nodeRole=node_role, subnets=ids
            )
    assert "no" not in cluster.eks.list_clusters()["clusters"]
    assert "no" not in cluster.eks.list_nodegroups(clusterName="main")["nodegroups"]


def test_deleting_a_cluster_frees_its_vpc_and_spares_its_near_namesake(marram, ec2, tainted):
    """It is also the oldest version, and its nodes have no route out."""
    network, before = public_network(ec2, "172.30"), marram.site.namespace_ids()
    ec2.delete_route(RouteTableId=network.route_table, DestinationCidrBlock="0.0.0.0/0")
    twin = Cluster(marram, LONG_NAME + "b", network, "--kubernetes-version", "1.32").wait()
    twin.add_group("only", 1)
    for each, version in ((twin, "v1.32."), (tainted, "v1.33.")):
        server = json.loads(each.kubectl("get", "--raw", "/version"))["gitVersion"]
        assert server.startswith(version)
        assert each.nodes()[0]["status"]["nodeInfo"]["kubeletVersion"] == server
    (pod,) = twin.web_pods()
    until(lambda: twin.in_pod(pod, "timeout 5 wget -qO- http://web"))
    with refused("ResourceInUseException", status=409):
        twin.eks.delete_cluster(name=twin.name)

    twin.delete()
    for subnet in network.subnets:
        ec2.delete_subnet(SubnetId=subnet)
    ec2.detach_internet_gateway(InternetGatewayId=network.gateway, VpcId=network.vpc)
    ec2.delete_vpc(VpcId=network.vpc)
    until(lambda: set(marram.site.namespace_ids()) <= set(before))

    command = ("run", "alive", "-i", "--rm", "-q", "--restart=Never", f"--image={BUSYBOX}")
    tolerant = json.dumps({"spec": {"tolerations": [{"operator": "Exists"}]}})
    tainted.kubectl(*command, f"--overrides={tolerant}", "--", "nslookup", outside.SITE)


def test_a_cluster_that_cannot_start_fails_with_the_cause(new_installation, marram, tmp_path):
    for layer in marram.site.cache.root.glob("[!.]*"):
        if layer.name.startswith("kubernetes-"):
            (tmp_path / layer.name).mkdir()  # emptied, as by a careless clean-up
        else:
            (tmp_path / layer.name).symlink_to(layer)
    damaged = new_installation(tmp_path)
    damaged.marram("up")
    doomed = Cluster(damaged, "doomed", public_network(damaged.client("ec2")))
    until(lambda: doomed.describe()["status"] != "CREATING")
    assert doomed.describe()["status"] == "FAILED"
    assert "The sandbox did not start: mount" in doomed.describe()["health"]["issues"][0]["message"]
    doomed.delete()
