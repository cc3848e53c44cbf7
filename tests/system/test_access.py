"""Who may do what in a real cluster, asked with real tokens."""

import json
import secrets
from contextlib import suppress

import pytest

from marram.wire.eks_token import make_token
from marram.wire.sigv4 import Credentials
from tests.support.installation import until

POLICIES = "arn:aws:eks::aws:cluster-access-policy/"
AWS_AUTH = ("--namespace=kube-system", "configmap", "aws-auth")


@pytest.fixture(scope="module")
def access(cluster):
    """The shared cluster, which keeps this mode: none can go back. It has both kinds of access."""
    mode = {"authenticationMode": "API_AND_CONFIG_MAP"}
    update = cluster.eks.update_cluster_config(name=cluster.name, accessConfig=mode)["update"]
    asked = {"name": cluster.name, "updateId": update["id"]}
    until(lambda: cluster.eks.describe_update(**asked)["update"]["status"] == "Successful")
    cluster.kubectl("create", "namespace", "dev-1")
    for namespace in "dev-1", "default":
        cluster.kubectl("create", "secret", "generic", "guarded", f"--namespace={namespace}")
    yield cluster
    cluster.kubectl("delete", "secret", "guarded")
    cluster.kubectl("delete", "namespace", "dev-1", "--wait=false")


class Person:
    """A role. Each call is a new session of it, so that no answer comes from a cache."""

    def __init__(self, cluster):
        self._cluster, self._sts = cluster, cluster.marram.client("sts")
        principal = {"AWS": self._sts.get_caller_identity()["Arn"]}
        trust = {"Effect": "Allow", "Principal": principal, "Action": "sts:AssumeRole"}
        self.role = cluster.marram.client("iam").create_role(
            RoleName=f"person-{secrets.token_hex(4)}",
            Path="/people/",
            AssumeRolePolicyDocument=json.dumps({"Version": "2012-10-17", "Statement": [trust]}),
        )["Role"]
        self.entry = {"clusterName": cluster.name, "principalArn": self.role["Arn"]}

    def grant(self, policy, *namespaces):
        self._cluster.eks.create_access_entry(**self.entry)
        scope = {"type": "namespace" if namespaces else "cluster", "namespaces": namespaces}
        self._cluster.eks.associate_access_policy(
            **self.entry, policyArn=f"{POLICIES}AmazonEKS{policy}Policy", accessScope=scope
        )

    def token(self, cluster_name=None):
        keys = self._sts.assume_role(RoleArn=self.role["Arn"], RoleSessionName="ann")["Credentials"]
        credentials = Credentials(
            keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"]
        )
        return make_token(credentials, cluster_name or self._cluster.name, "us-east-1")

    def tries(self, line, token=None):
        """What kubectl prints, its refusals included."""
        token = token or self.token()
        result = self._cluster.kubectl(f"--token={token}", *line.split(), check=False)
        return result.stdout + result.stderr


@pytest.fixture
def person(access):
    made = Person(access)
    yield made
    with suppress(access.eks.exceptions.ResourceNotFoundException):
        access.eks.delete_access_entry(**made.entry)
    access.marram.client("iam").delete_role(RoleName=made.role["RoleName"])


def test_a_viewer_reads_workloads_but_no_secret_and_only_while_it_has_an_entry(access, person):
    assert "Unauthorized" in person.tries("get --raw /api")
    person.grant("View")
    assert "coredns" in person.tries("get deployments --all-namespaces")
    assert f"assumed-role/{person.role['RoleName']}/ann" in person.tries("auth whoami")
    for line in "get secret guarded", "get nodes", "create configmap mine":
        assert "forbidden" in person.tries(line)
    assert "Unauthorized" in person.tries("get --raw /api", person.token("another-cluster"))
    access.eks.delete_access_entry(**person.entry)
    assert "Unauthorized" in person.tries("get --raw /api")


def test_an_editor_is_kept_to_its_namespaces(person):
    person.grant("Edit", "dev-*")
    assert "Opaque" in person.tries("get secret guarded --namespace=dev-1")
    assert "created" in person.tries("create configmap mine --namespace=dev-1")
    for line in "get secret guarded", "get secrets --all-namespaces", "get roles -n dev-1":
        assert "forbidden" in person.tries(line)


def test_policies_do_not_apply_under_impersonation(person):
    person.grant("ClusterAdmin")
    name = json.loads(person.tries("auth whoami --output=json"))["status"]["userInfo"]["username"]
    assert "Opaque" in person.tries("get secret guarded")
    assert 'cannot get resource "secrets"' in person.tries(f"get secret guarded --as={name}")


def test_aws_auth_lists_node_roles_maps_others_and_yields_to_entries(access, person):
    def write(map_roles):
        access.kubectl("patch", *AWS_AUTH, "--patch", json.dumps({"data": {"mapRoles": map_roles}}))

    original = access.get(*AWS_AUTH)["data"]["mapRoles"]
    assert f"rolearn: {access.node_role['Arn']}\n" in original
    arn = person.role["Arn"].replace("/people/", "/")
    try:
        write(f"{original}- rolearn: {arn}\n  username: mapped\n  groups: [system:masters]\n")
        until(lambda: "mapped" in person.tries("auth whoami"))
        assert "Opaque" in person.tries("get secret guarded")
        person.grant("View")
        assert "forbidden" in person.tries("get secret guarded")

        write("- rolearn: [")
        events = ("get", "events", "-n", "kube-system", "--field-selector=reason=Malformed")
        until(lambda: "mapRoles is ignored" in access.kubectl(*events))
        assert "kubernetes" in person.tries("get services")
    finally:
        write(original)
