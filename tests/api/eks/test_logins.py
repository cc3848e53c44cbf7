"""The token and authorization webhooks, and a node's request to join."""

import json
from datetime import timedelta
from ipaddress import IPv4Address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from marram.cloud.ec2.records import NetworkInterface
from marram.cloud.eks.access import AccessEntry, AssociatedPolicy
from marram.cloud.eks.access_policies import CLUSTER_ADMIN_POLICY
from marram.cloud.eks.records import Cluster, ClusterKeys
from marram.cloud.iam import authentication
from marram.cloud.iam.records import Role
from marram.cloud.iam.sessions import issue_session
from marram.cloud.record import now
from marram.web.http import Request
from marram.web.join import Join
from marram.web.webhooks import Webhooks
from marram.wire.eks_token import make_token
from marram.wire.sigv4 import Credentials

READ_SECRETS = {"resourceAttributes": {"verb": "get", "resource": "secrets", "namespace": "dev-1"}}
EVERYTHING = [{"Action": "*", "Resource": "*"}]


def post(site, handler, path, body, headers=(), client="127.0.0.1"):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return site.cloud.call(handler(Request("POST", path, "", dict(headers), body, client, None)))


def webhook(site, name, body, secret=None):
    keys = site.record(ClusterKeys)
    headers = {"authorization": f"Bearer {secret or keys.webhook_token}"}
    return post(
        site,
        Webhooks(site.cloud.database, site.cloud.blobs),
        f"/clusters/{keys.id}/{name}",
        body,
        headers,
    )


def review(site, token):
    return json.loads(webhook(site, "authenticate", {"spec": {"token": token}}).body)["status"]


def allowed(site, user, attributes=READ_SECRETS):
    spec = {"user": user["username"], "extra": user.get("extra", {}), **attributes}
    status = json.loads(webhook(site, "authorize", {"spec": spec}).body)["status"]
    assert "denied" not in status
    return status["allowed"]


def operator_token(site, cluster="demo"):
    return make_token(site.cloud.credentials, cluster, "us-east-1")


def role_token(site, name, session="me", instance_id=None):
    issued = site.cloud.read(
        lambda tx: issue_session(
            tx, tx.find(Role, name=name), session, timedelta(hours=1), instance_id
        )
    )
    keys = Credentials(issued.access_key_id, issued.secret_access_key, issued.session_token)
    return make_token(keys, "demo", "us-east-1")


def test_the_creator_is_admin_but_not_through_impersonation(site):
    site.create_cluster()
    user = review(site, operator_token(site))["user"]
    assert (user["username"], user["groups"]) == ("arn:aws:iam::123456789012:user/marram", [])
    assert allowed(site, user)
    assert allowed(site, user, {"nonResourceAttributes": {"verb": "get", "path": "/metrics"}})
    assert not allowed(site, {"username": user["username"]})
    assert not allowed(site, user | {"username": "someone"})


def test_a_policy_can_be_scoped_to_namespaces(site):
    site.create_cluster()
    user = review(site, operator_token(site))["user"]
    for scope, expected in ("dev-*", True), ("dev-1", True), ("dev", False):
        policy = AssociatedPolicy(arn=CLUSTER_ADMIN_POLICY, namespaces=(scope,))
        site.change(AccessEntry, policies=(policy,))
        assert allowed(site, user) is expected
        assert not allowed(
            site, user, {"resourceAttributes": {"verb": "list", "resource": "nodes"}}
        )


def test_a_roles_entry_covers_its_sessions_but_not_its_successor(site):
    role = site.new_role("deployer", statements=EVERYTHING)
    site.create_cluster(client=site.cloud.client("eks", credentials=site.assume(role)))
    user = review(site, role_token(site, "deployer", "ann@example.com"))["user"]
    assert user["username"] == "arn:aws:sts::123456789012:assumed-role/deployer/ann-example.com"
    assert allowed(site, user)
    assert "has no access entry" in review(site, operator_token(site))["error"]

    site.iam.delete_role_policy(RoleName="deployer", PolicyName="own")
    site.iam.delete_role(RoleName="deployer")
    site.new_role("deployer")
    assert not review(site, role_token(site, "deployer"))["authenticated"]


def test_the_creator_can_decline_access(site):
    access = {"authenticationMode": "API", "bootstrapClusterCreatorAdminPermissions": False}
    site.create_cluster(accessConfig=access)
    assert not review(site, operator_token(site))["authenticated"]


def test_bad_tokens_and_bad_callers_are_refused(site, monkeypatch):
    site.create_cluster()
    for token in "", "k8s-aws-v1.!", operator_token(site, "another"):
        assert not review(site, token)["authenticated"]
    for minutes, valid in (14, True), (16, False):
        later = now() + timedelta(minutes=minutes)
        monkeypatch.setattr(authentication, "now", lambda later=later: later)
        assert review(site, operator_token(site))["authenticated"] is valid
    assert webhook(site, "authenticate", {"spec": {}}, secret="wrong").status == 401
    assert webhook(site, "authorize", b"{").status == 400
    assert webhook(site, "other", {}).status == 404


@pytest.fixture
def instances(site):
    site.active_cluster()
    site.host.nodes_join = False
    site.create_group()
    return site.until(lambda: len(site.instances()) == 2 and site.instances())


def address_of(site, instance):
    return site.record(NetworkInterface, id=instance.interface_id).address


def join(site, instance, *, vpc=None, **changes):
    name = x509.Name.from_rfc4514_string("CN=admin,O=system:masters")
    key = ec.generate_private_key(ec.SECP256R1())
    request = x509.CertificateSigningRequestBuilder(name).sign(key, hashes.SHA256())
    body = {
        "cluster": "demo",
        "token": role_token(site, "node", instance.id, instance.id),
        "signing_request": request.public_bytes(serialization.Encoding.PEM).decode(),
    }
    handler = Join(site.cloud.database, vpc or site.vpc)
    return post(site, handler, "/", body | changes, client=address_of(site, instance))


def test_a_node_gets_a_certificate_for_its_own_name_and_addresses_for_pods(site, instances):
    instance = instances[0]
    answer = json.loads(join(site, instance).body)
    certificate = x509.load_pem_x509_certificate(answer["certificate"].encode())
    certificate.verify_directly_issued_by(
        x509.load_pem_x509_certificate(answer["ca_certificate"].encode())
    )
    subject = f"CN=system:node:{instance.hostname},O=system:nodes"
    assert certificate.subject.rfc4514_string() == subject
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert [n.value for n in names] == [instance.hostname, IPv4Address(address_of(site, instance))]
    assert answer["server"] == f"https://{address_of(site, site.record(Cluster))}"
    assert (answer["cluster_dns"], answer["cni"]) == ("172.20.0.10", True)
    assert [cidr[-3:] for cidr in answer["pod_cidrs"]] == ["/28", "/28"]
    assert json.loads(join(site, instance).body)["pod_cidrs"] == answer["pod_cidrs"]


def test_a_node_role_is_a_node_only_on_its_instance(site, instances):
    instance = instances[0]
    user = review(site, role_token(site, "node", instance.id, instance.id))["user"]
    assert user["username"] == f"system:node:{instance.hostname}"
    assert user["groups"] == ["system:nodes"]
    assert not allowed(site, user)
    assert not review(site, role_token(site, "node", instance.id))["authenticated"]


def test_joins_that_are_refused_change_nothing(site, instances):
    instance, other = instances
    other_vpc, _ = site.new_network("10.1")
    for changes, status, cause in [
        ({"token": role_token(site, "node", other.id, other.id)}, 403, f"those of {other.id}"),
        ({"token": role_token(site, "node", instance.id)}, 403, "running instance"),
        ({"token": role_token(site, "cluster", instance.id, instance.id)}, 403, "no access entry"),
        ({"token": operator_token(site)}, 403, "no EC2_LINUX access entry"),
        ({"token": "nonsense"}, 403, "not valid"),
        ({"cluster": "absent"}, 404, "absent"),
        ({"vpc": other_vpc}, 404, other_vpc),
        ({"signing_request": "nonsense"}, 400, "signing request"),
        ({"token": 7}, 400, "malformed"),
    ]:
        response = join(site, instance, **changes)
        assert (response.status, cause in response.body.decode()) == (status, True), response
    assert site.record(NetworkInterface, id=instance.interface_id).prefixes == ()
