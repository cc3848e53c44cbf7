"""Unmodified boto3 in a pod, with no settings of its own, calls AWS as the pod's role."""

import json
import os
import signal
import tarfile
from contextlib import contextmanager
from pathlib import Path

import botocore
import pytest

from tests.support.addons import Addons
from tests.support.cloud import refused
from tests.support.clusters import BUSYBOX, is_ready
from tests.support.iam import allow, new_role, policy, trust
from tests.support.installation import until

NAMESPACE = "identity"
AGENT = "eks-pod-identity-agent"
CHART = Path(__file__).parent / "charts/caller"
SDK = ("boto3", "botocore", "dateutil", "jmespath", "s3transfer", "six.py", "urllib3")
IRSA_TOKEN = "/var/run/secrets/eks.amazonaws.com/serviceaccount/token"
PODS = {"Service": "pods.eks.amazonaws.com"}
PROGRAM = """
import boto3, botocore.exceptions as errors
try:
    print({})
except (errors.BotoCoreError, errors.ClientError) as error:
    print(error)
"""
WHO_AM_I = "boto3.client('sts').get_caller_identity()['Arn']"


class Workloads:
    """A namespace whose pods run on one node, which has a copy of this environment's boto3."""

    def __init__(self, cluster):
        self.cluster, self.iam = cluster, cluster.marram.client("iam")
        self.instance = cluster.instances("blue")[0]
        self.roles = {}
        self.issuer = cluster.describe()["identity"]["oidc"]["issuer"]
        self.provider = self.iam.create_open_id_connect_provider(
            Url=self.issuer, ClientIDList=["sts.amazonaws.com"]
        )["OpenIDConnectProviderArn"]
        cluster.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
            account("admin"),
        )
        # IAM logins pause with the service, and cost a run of `aws` each.
        binding = ("--clusterrole=cluster-admin", f"--serviceaccount={NAMESPACE}:admin")
        cluster.kubectl("create", "clusterrolebinding", NAMESPACE, *binding)
        self._token = cluster.kubectl("create", "token", "admin", "-n", NAMESPACE).strip()

    def kubectl(self, *arguments, **options):
        login = (f"--token={self._token}", f"--namespace={NAMESPACE}")
        return self.cluster.kubectl(*login, *arguments, **options)

    def create(self, *objects, flags=(), **options):
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self.kubectl("create", "--filename=-", *flags, input=listing, **options)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def new_role(self, name, statement):
        self.roles[name] = new_role(self.iam, f"identity-{name}", statement)["Arn"]
        return self.roles[name]

    def new_irsa_role(self, name):
        """For the service account of that name."""
        key = f"{self.issuer.removeprefix('https://')}:sub"
        federated = trust(
            {"Federated": self.provider},
            Action="sts:AssumeRoleWithWebIdentity",
            Condition={"StringEquals": {key: f"system:serviceaccount:{NAMESPACE}:{name}"}},
        )
        return self.new_role(name, federated)

    @contextmanager
    def metadata_in_reach(self):
        """Yields what the node's own sessions have in their ARN."""
        modify = self.cluster.marram.client("ec2").modify_instance_metadata_options
        id = self.instance["InstanceId"]
        modify(InstanceId=id, HttpPutResponseHopLimit=2)
        try:
            yield f":assumed-role/{self.cluster.node_role['RoleName']}/{id}"
        finally:
            modify(InstanceId=id, HttpPutResponseHopLimit=1)

    def call(self, pod, expression=WHO_AM_I, *variables):
        command = ["env", "PYTHONPATH=/sdk", *variables, "python3", "-c"]
        return self.kubectl("exec", pod, "--", *command, PROGRAM.format(expression)).strip()

    def token(self, pod, audience):
        bound = ("--bound-object-kind=Pod", f"--bound-object-name={pod}")
        return self.kubectl("create", "token", pod, f"--audience={audience}", *bound).strip()

    def sdk_pod(self, name):
        volumes = {"usr": "/usr", "sdk": "/opt/sdk"}
        container = {
            "name": "main",
            "image": "marram.internal/node-usr:1",
            "command": ["sleep", "infinity"],
            "volumeMounts": [
                {"name": each, "mountPath": f"/{each}", "readOnly": each == "usr"}
                for each in volumes
            ],
        }
        return pod(
            name,
            name,
            nodeName=self.instance["PrivateDnsName"],
            containers=[container],
            volumes=[{"name": each, "hostPath": {"path": at}} for each, at in volumes.items()],
        )


def account(name, role=None, namespace=NAMESPACE):
    annotations = {"eks.amazonaws.com/role-arn": role} if role else {}
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}


def pod(name, service_account, **spec):
    """By default, one that the `restricted` Pod Security level accepts."""
    security = {
        "runAsNonRoot": True,
        "runAsUser": 1000,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    read = 'grep -q . "$AWS_WEB_IDENTITY_TOKEN_FILE" && grep -q CERTIFICATE "$AWS_CA_BUNDLE"'
    container = {"name": "main", "image": BUSYBOX, "securityContext": security}
    defaults = {
        "serviceAccountName": service_account,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "containers": [container | {"command": ["sh", "-c", read]}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": defaults | spec}


def copy_sdk(marram, instance_id, folder):
    def wanted(entry):
        service = (
            entry.name.startswith("botocore/data/") and entry.isdir() and entry.name.split("/")
        )
        unused = service and service[2] not in ("sts", "eks")
        return None if unused or "__pycache__" in entry.name else entry

    with tarfile.open(folder / "sdk.tar", "w") as archive:
        for name in SDK:
            archive.add(Path(botocore.__file__).parents[1] / name, name, filter=wanted)
    with (folder / "sdk.tar").open() as archive:
        marram.in_machine(instance_id, "mkdir -p /opt/sdk; tar -xC /opt/sdk", stdin=archive)


@pytest.fixture(scope="module")
def workloads(cluster, marram, tmp_path_factory):
    """Each pod has the service account of its name: `irsa`, `associated`, `other` and `plain`."""
    eks, named = cluster.eks, {"clusterName": cluster.name}
    eks.create_addon(**named, addonName=AGENT)
    made = Workloads(cluster)
    copy_sdk(marram, made.instance["InstanceId"], tmp_path_factory.mktemp("sdk"))
    irsa = made.new_irsa_role("irsa")
    role = made.new_role("associated", trust(PODS, Action=["sts:AssumeRole", "sts:TagSession"]))
    association = eks.create_pod_identity_association(
        **named, namespace=NAMESPACE, serviceAccount="associated", roleArn=role
    )["association"]
    annotated = {"irsa": irsa, "associated": irsa, "other": irsa, "plain": None}
    # One request follows the other at once, so no cache of service accounts could keep up.
    made.create(*(o for n, r in annotated.items() for o in (account(n, r), made.sdk_pod(n))))
    until(lambda: all(map(is_ready, made.get("pods")["items"])))
    until(lambda: eks.describe_addon(**named, addonName=AGENT)["addon"]["status"] == "ACTIVE")
    yield made
    made.kubectl("delete", "pods", "--all")
    cluster.kubectl("delete", f"namespace/{NAMESPACE}", f"clusterrolebinding/{NAMESPACE}")
    eks.delete_pod_identity_association(**named, associationId=association["associationId"])
    eks.delete_addon(**named, addonName=AGENT)
    made.iam.delete_open_id_connect_provider(OpenIDConnectProviderArn=made.provider)
    for name in made.roles:
        made.iam.delete_role(RoleName=f"identity-{name}")
    marram.in_machine(made.instance["InstanceId"], "rm -r /opt/sdk")
    until(lambda: AGENT not in eks.list_addons(**named)["addons"])


def test_an_annotation_gives_the_role(workloads):
    assert ":assumed-role/identity-irsa/" in workloads.call("irsa")


def test_an_association_wins_and_its_session_is_tagged(workloads):
    assert ":assumed-role/identity-associated/eks-main-associated-" in workloads.call("associated")
    names = {"RoleName": "identity-associated", "PolicyName": "own"}
    tagged = {"StringEquals": {"aws:PrincipalTag/kubernetes-namespace": NAMESPACE}}
    document = policy(allow("eks:ListClusters", Condition=tagged))
    workloads.iam.put_role_policy(**names, PolicyDocument=document)
    try:
        listing = "boto3.client('eks').list_clusters()['clusters']"
        assert "'main'" in workloads.call("associated", listing)
    finally:
        workloads.iam.delete_role_policy(**names)


def test_with_neither_the_hop_limit_decides_on_the_nodes_role(workloads):
    assert "env" not in workloads.get("pod", "plain")["spec"]["containers"][0]
    # Such a pod is given nothing, so it brings the region and the CA bundle itself.
    bundle = workloads.get("configmap", "marram-aws-ca")["data"]["ca-bundle.crt"]
    workloads.kubectl("exec", "-i", "plain", "--", "sh", "-c", "cat >/ca.crt", input=bundle)
    own = ("AWS_CA_BUNDLE=/ca.crt", "AWS_DEFAULT_REGION=us-east-1")
    assert workloads.call("plain", WHO_AM_I, *own) == "Unable to locate credentials"
    with workloads.metadata_in_reach() as node_role:
        until(lambda: node_role in workloads.call("plain", WHO_AM_I, *own))


def test_a_charts_pod_knows_its_cluster_and_calls_as_its_role_or_its_nodes(workloads, marram):
    cluster, caller = workloads.cluster, "deployment/caller"
    addons = Addons(cluster.eks, cluster.name, until)
    marram.marram("addon", "register", str(CHART), "--namespace", NAMESPACE)
    addons.add(
        "caller",
        configurationValues=f"node: {workloads.instance['PrivateDnsName']}",
        serviceAccountRoleArn=workloads.new_irsa_role("caller"),
    )
    try:
        facts = workloads.kubectl("exec", caller, "--", "printenv", "FACTS")
        assert facts.split() == [cluster.name, "us-east-1", cluster.network.vpc]
        assert ":assumed-role/identity-caller/" in workloads.call(caller)

        identity = {"serviceAccount": "caller", "roleArn": workloads.roles["associated"]}
        assert addons.change("caller", podIdentityAssociations=[identity])["status"] == "Successful"
        assert ":assumed-role/identity-associated/eks-main-caller-" in workloads.call(caller)

        assert addons.change("caller", podIdentityAssociations=[])["status"] == "Successful"
        endpoint = workloads.call(caller, "boto3.client('sts').meta.endpoint_url")
        assert endpoint == "https://sts.us-east-1.amazonaws.com"
        with workloads.metadata_in_reach() as node_role:
            until(lambda: node_role in workloads.call(caller))
    finally:
        addons.remove("caller")
        marram.marram("addon", "unregister", "caller", "1.0.0")
    assert workloads.get("configmap", "marram-aws-ca")["data"]


def test_a_pod_cannot_have_another_service_accounts_role(workloads):
    assert "(AccessDenied)" in workloads.call("other")
    token = workloads.token("other", "pods.eks.amazonaws.com")
    assert f"no association for {NAMESPACE}/other" in ask_agent(workloads, token)


def test_a_token_serves_only_its_own_audience(workloads, marram):
    assert "audience" in ask_agent(workloads, workloads.token("associated", "sts.amazonaws.com"))
    with refused("InvalidIdentityToken", "audience"):
        marram.client("sts").assume_role_with_web_identity(
            RoleArn=workloads.roles["irsa"],
            RoleSessionName="test",
            WebIdentityToken=workloads.token("irsa", "pods.eks.amazonaws.com"),
        )


def test_only_a_node_may_trade_a_token(workloads, marram):
    token = workloads.token("associated", "pods.eks.amazonaws.com")
    with refused("AccessDeniedException", "is not a node of the cluster main"):
        marram.client("eks-auth").assume_role_for_pod_identity(clusterName="main", token=token)


def test_no_key_is_kept_in_the_cluster(workloads):
    everything = workloads.kubectl("get", "pods,configmaps,daemonsets", "-A", "--output=json")
    assert "AWS_ROLE_ARN" in everything
    assert "AWS_ACCESS_KEY_ID" not in everything
    assert "AWS_SECRET_ACCESS_KEY" not in everything
    for namespace in (NAMESPACE, "kube-system"):
        assert workloads.get("secrets", f"--namespace={namespace}")["items"] == []


def test_a_restricted_pod_reads_its_token_and_a_dry_run_leaves_nothing(workloads):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    metadata, there = {"name": "restricted", "labels": labels}, ["--namespace=restricted"]
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    workloads.create(namespace, account("app", workloads.roles["irsa"], "restricted"), flags=there)
    try:
        rehearsal = [*there, "--dry-run=server", "--output=json"]
        assert IRSA_TOKEN in workloads.create(pod("app", "app"), flags=rehearsal)
        assert "marram-aws-ca" not in workloads.kubectl("get", "configmaps", *there)
        workloads.create(pod("app", "app"), flags=there)
        until(lambda: workloads.get("pod", "app", *there)["status"]["phase"] == "Succeeded")
    finally:
        workloads.kubectl("delete", "namespace", "restricted", "--wait=false")


def test_without_the_service_only_pods_with_a_role_wait(workloads, marram):
    token = workloads.token("associated", "pods.eks.amazonaws.com")
    granted = ask_agent(workloads, token)
    assert "SecretAccessKey" in granted
    rehearsal = ["--dry-run=server"]
    os.kill(marram.status()["pid"], signal.SIGKILL)
    try:
        until(lambda: marram.marram("status", check=False).returncode == 1)
        workloads.create(pod("late", "plain"), flags=rehearsal)
        for name in ("irsa", "associated"):
            result = workloads.create(pod("late", name), flags=rehearsal, check=False)
            assert 'failed calling webhook "credentials-0.marram.internal"' in result.stderr
        assert ask_agent(workloads, token) == granted
    finally:
        marram.marram("up")
    assert IRSA_TOKEN in workloads.create(pod("late", "irsa"), flags=[*rehearsal, "--output=json"])


def ask_agent(workloads, token):
    request = ("--header", f"Authorization: {token}", "http://169.254.170.23/v1/credentials")
    return workloads.kubectl("exec", "other", "--", "curl", "--silent", *request)
