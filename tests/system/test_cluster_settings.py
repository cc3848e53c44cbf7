"""One cluster, with a private endpoint only, through changes of each of its settings."""

import json
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey

from tests.support import internet as outside
from tests.support.cloud import refused
from tests.support.clusters import Cluster, public_network
from tests.support.installation import run, until

SECRET = "the-sand-is-warm"


@pytest.fixture(scope="module")
def private(marram, ec2):
    access = ",endpointPublicAccess=false,endpointPrivateAccess=true"
    services = ("--kubernetes-network-config", "serviceIpv4Cidr=192.168.8.0/22")
    made = Cluster(marram, "private", public_network(ec2), *services, access=access).wait()
    made.add_group("only", 1)
    yield made
    made.delete()


@pytest.fixture
def connected(private, marram):
    marram.marram("cluster", "connect", private.name)
    yield private
    marram.marram("cluster", "connect", private.name, "--off")


def finish(cluster, answer):
    def status():
        found = cluster.eks.describe_update(name=cluster.name, updateId=answer["update"]["id"])
        return found["update"]["status"]

    until(lambda: status() != "InProgress")
    assert (status(), cluster.describe()["status"]) == ("Successful", "ACTIVE")


def update(cluster, **changes):
    finish(cluster, cluster.eks.update_cluster_config(name=cluster.name, **changes))


def host_reaches(cluster):
    try:
        socket.create_connection(
            (urlsplit(cluster.describe()["endpoint"]).hostname, 443), 2
        ).close()
    except OSError:
        return False
    return True


def test_one_command_opens_a_private_endpoint_to_the_host(private, marram):
    assert not host_reaches(private)
    marram.marram("cluster", "connect", private.name)
    assert private.get("service", "kubernetes")["spec"]["clusterIP"] == "192.168.8.1"
    assert '"kind": "APIVersions"' in private.call_api_server_from_a_pod()
    marram.marram("cluster", "connect", private.name, "--off")
    assert not host_reaches(private)


def test_the_public_endpoint_and_its_blocks_change_with_no_restart(private, marram):
    before = marram.processes("member-")
    elsewhere = {"endpointPublicAccess": True, "publicAccessCidrs": ["192.0.2.0/24"]}
    update(private, resourcesVpcConfig=elsewhere)
    until(
        lambda: urlsplit(private.describe()["endpoint"]).hostname in Path("/etc/hosts").read_text()
    )
    assert not host_reaches(private)
    update(private, resourcesVpcConfig={"publicAccessCidrs": ["198.18.0.0/15"]})
    assert len(private.nodes()) == 1
    update(private, resourcesVpcConfig={"endpointPublicAccess": False})
    until(lambda: not host_reaches(private))
    assert marram.processes("member-") == before


def stored_secret(cluster, marram, name):
    """Its bytes in etcd."""
    endpoint = urlsplit(cluster.describe()["endpoint"]).hostname.partition(".")[0]
    (config,) = (
        path.parent
        for path in marram.home.state.glob("sandboxes/member-*/config/authenticate.kubeconfig")
        if endpoint in path.read_text()
    )
    tls = "--cacert /mnt/etcd-ca.crt --cert /mnt/etcd.crt --key /mnt/etcd.key"
    read = f"etcdctl --endpoints https://127.0.0.1:2379 {tls} get /registry/secrets/default/{name}"
    return marram.in_machine(config.parent.name, read, errors="replace")


def test_a_key_encrypts_old_and_new_secrets_in_etcd(connected, marram):
    kms = marram.client("kms")
    key = kms.create_key()["KeyMetadata"]["Arn"]
    connected.kubectl("create", "secret", "generic", "old", f"--from-literal=word={SECRET}")
    assert SECRET in stored_secret(connected, marram, "old")

    config = [{"resources": ["secrets"], "provider": {"keyArn": key}}]
    associate = connected.eks.associate_encryption_config
    finish(connected, associate(clusterName=connected.name, encryptionConfig=config))
    connected.kubectl("create", "secret", "generic", "new", f"--from-literal=word={SECRET}")
    for name in ("old", "new"):
        stored = stored_secret(connected, marram, name)
        assert "k8s:enc:" in stored and SECRET not in stored
        template = "--template={{.data.word | base64decode}}"
        assert connected.kubectl("get", "secret", name, template) == SECRET

    kms.disable_key(KeyId=key)
    (issue,) = until(lambda: connected.describe()["health"]["issues"])
    assert issue["code"] == "KmsKeyDisabled"
    kms.enable_key(KeyId=key)
    until(lambda: not connected.describe()["health"]["issues"])


def test_the_audit_log_starts_when_it_is_enabled(connected, marram):
    update(connected, logging={"clusterLogging": [{"types": ["audit"], "enabled": True}]})
    connected.kubectl("create", "secret", "generic", "audited", f"--from-literal=word={SECRET}")
    logs, group = marram.client("logs"), f"/aws/eks/{connected.name}/cluster"
    until(lambda: logs.describe_log_groups(logGroupNamePrefix=group)["logGroups"])
    (event,) = until(
        lambda: logs.filter_log_events(logGroupName=group, filterPattern="audited")["events"]
    )
    entry = json.loads(event["message"])
    assert (entry["verb"], entry["user"]["username"].split(":")[-1]) == ("create", "user/marram")
    assert "requestObject" not in entry


def test_an_outside_providers_tokens_count_only_while_it_is_associated(connected, internet):
    issuer, key = f"https://{outside.SITE}/login", RSAKey.generate_key(auto_kid=True)
    internet.documents["/login/keys"] = {"keys": [key.as_dict(private=False)]}
    discovery = {"issuer": issuer, "jwks_uri": f"{issuer}/keys"}
    internet.documents["/login/.well-known/openid-configuration"] = discovery

    def whoami(**changes):
        claims = {"iss": issuer, "aud": "kubectl", "sub": "7", "exp": int(time.time()) + 600}
        claims |= {"name": "robin", "teams": ["dunes"], "site": "north"} | changes
        token = jwt.encode({"alg": "RS256", "kid": key.kid}, claims, key)
        answer = connected.kubectl("auth", "whoami", "-o=json", "--token", token, check=False)
        return answer.returncode == 0 and json.loads(answer.stdout)["status"]["userInfo"]

    oidc = {
        "identityProviderConfigName": "site",
        "issuerUrl": issuer,
        "clientId": "kubectl",
        "usernameClaim": "name",
        "usernamePrefix": "site:",
        "groupsClaim": "teams",
        "groupsPrefix": "team:",
        "requiredClaims": {"site": "north"},
    }
    eks, name = connected.eks, connected.name
    finish(connected, eks.associate_identity_provider_config(clusterName=name, oidc=oidc))
    user = until(whoami)
    assert (user["username"], user["groups"][0]) == ("site:robin", "team:dunes")
    assert not any([whoami(aud="other"), whoami(site="south"), whoami(exp=1)])

    config = {"clusterName": name, "identityProviderConfig": {"type": "oidc", "name": "site"}}
    finish(connected, eks.disassociate_identity_provider_config(**config))
    assert not whoami()
    with refused("ResourceNotFoundException"):
        eks.describe_identity_provider_config(**config)


def test_the_issuer_publishes_the_api_servers_own_keys(connected, marram):
    def fetch(url):
        return json.loads(run("curl", "-sSf", "--cacert", marram.home.ca_certificate, url))

    issuer = connected.describe()["identity"]["oidc"]["issuer"]
    published = fetch(fetch(f"{issuer}/.well-known/openid-configuration")["jwks_uri"])
    assert published == json.loads(connected.kubectl("get", "--raw", "/openid/v1/jwks"))
