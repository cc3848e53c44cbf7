"""Pod Identity: its associations, and what a node gets for a pod's token."""

import time
from datetime import timedelta

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey

from marram.cloud.eks.records import Cluster, ClusterKeys
from marram.cloud.iam.records import Role
from marram.cloud.iam.sessions import issue_session
from tests.support.cloud import refused
from tests.support.iam import allow, new_role, new_user, policy, trust

SERVICE = "pods.eks.amazonaws.com"
BOTH = ["sts:AssumeRole", "sts:TagSession"]


def pod_role(site, name="app", *statements, Action=BOTH, **elements):
    role = new_role(site.iam, name, trust({"Service": SERVICE}, Action=Action, **elements))
    if statements:
        site.iam.put_role_policy(RoleName=name, PolicyName="a", PolicyDocument=policy(*statements))
    return role["Arn"]


def associate(site, role, client=None, **more):
    request = {"clusterName": "demo", "namespace": "shop", "serviceAccount": "web", "roleArn": role}
    return (client or site.eks).create_pod_identity_association(**request | more)["association"]


def names(association):
    return {"clusterName": "demo", "associationId": association["associationId"]}


def token(site, cluster="demo", account="web", signer=None, bound=True, **claims):
    record = site.record(Cluster, name=cluster)
    keys = site.record(ClusterKeys, id=site.record(Cluster, name=signer or cluster).id)
    pod = {"pod": {"name": "web-0", "uid": "1234"}} if bound else {}
    standard = {
        "iss": record.issuer,
        "sub": f"system:serviceaccount:shop:{account}",
        "aud": [SERVICE],
        "exp": int(time.time()) + 600,
        "kubernetes.io": {"namespace": "shop", "serviceaccount": {"name": account}, **pod},
    }
    key = ECKey.import_key(keys.service_account_key)
    return jwt.encode({"alg": "ES256"}, standard | claims, key)


@pytest.fixture
def ask(site):
    """Calls eks-auth as a node of `demo`."""
    site.active_cluster()
    site.active_group(size=1)
    worker = "arn:aws:iam::aws:policy/AmazonEKSWorkerNodePolicy"
    site.iam.attach_role_policy(RoleName="node", PolicyArn=worker)
    role, id = site.record(Role, arn=site.node_role), site.instances()[0].id
    keys = site.cloud.read(lambda tx: issue_session(tx, role, id, timedelta(hours=1), id))
    auth = site.cloud.client("eks-auth", credentials=keys)
    return lambda token, cluster="demo": auth.assume_role_for_pod_identity(
        clusterName=cluster, token=token
    )


def client_of(site, service, answer):
    keys = {name[0].upper() + name[1:]: value for name, value in answer["credentials"].items()}
    return site.cloud.client(service, credentials=keys)


def test_an_associations_life(site):
    before = site.lasting_keys()
    site.active_cluster()
    first, second = pod_role(site, "first"), pod_role(site, "second")
    made = associate(site, first, tags={"team": "a"}, clientRequestToken="once")
    assert associate(site, first, tags={"team": "a"}, clientRequestToken="once") == made
    assert made["associationArn"].endswith(f":podidentityassociation/demo/{made['associationId']}")
    assert (made["disableSessionTags"], "ownerArn" in made) == (False, False)
    assert site.eks.describe_pod_identity_association(**names(made))["association"] == made
    assert site.eks.list_tags_for_resource(resourceArn=made["associationArn"])["tags"] == {
        "team": "a"
    }
    with refused("ResourceInUseException", "shop/web", 409):
        associate(site, second)

    other = associate(site, first, serviceAccount="batch")
    listing = site.eks.list_pod_identity_associations
    assert len(listing(clusterName="demo", namespace="shop")["associations"]) == 2
    (found,) = listing(clusterName="demo", serviceAccount="batch")["associations"]
    assert found["associationId"] == other["associationId"]

    def update(**settings):
        return site.eks.update_pod_identity_association(**names(made), **settings)["association"]

    assert update(targetRoleArn=second)["roleArn"] == first
    assert update(roleArn=second)["targetRoleArn"] == second
    assert "targetRoleArn" not in update(targetRoleArn="")
    site.eks.delete_pod_identity_association(**names(made))
    with refused("ResourceNotFoundException", made["associationId"], 404):
        update(roleArn=first)
    site.delete_cluster()
    assert {key.partition("/")[0] for key in site.lasting_keys() - before} == {"role"}


def test_bad_associations_change_nothing(site):
    site.active_cluster()
    role, untagged = pod_role(site), pod_role(site, "untagged", Action="sts:AssumeRole")
    no_passing = site.cloud.client("eks", credentials=new_user(site.iam, allow("eks:*")))
    before = site.lasting_keys()
    for settings, cause in [
        ({"roleArn": role + "x"}, "does not exist"),
        ({"roleArn": site.node_role}, "sts:AssumeRole to the service pods"),
        ({"roleArn": untagged}, "sts:TagSession"),
        ({"namespace": 'a"] || true || ["'}, "namespace"),
        ({"serviceAccount": "Web"}, "service account"),
        ({"targetRoleArn": "admin"}, "not the ARN of a role"),
        ({"policy": policy(allow())}, "disableSessionTags"),
        ({"policy": "{}", "disableSessionTags": True}, "no Statement"),
        ({"workloadIdentityConfig": {"enabled": True}}, "workloadIdentityConfig"),
    ]:
        with refused("InvalidParameterException", cause):
            associate(site, role, **settings)
    with refused("AccessDeniedException", "iam:PassRole"):
        associate(site, role, no_passing)
    assert site.lasting_keys() == before
    assert associate(site, untagged, disableSessionTags=True)["disableSessionTags"]


def test_session_tags_reach_both_policies_unless_disabled(site, ask):
    in_shop = {"StringEquals": {"aws:PrincipalTag/kubernetes-namespace": "shop"}}
    for_web = {"StringLikeIfExists": {"aws:RequestTag/kubernetes-service-account": "w*"}}
    role = pod_role(site, "app", allow("eks:ListClusters", Condition=in_shop), Condition=for_web)
    made = associate(site, role)
    answer = ask(token(site))
    assert answer["subject"] == {"namespace": "shop", "serviceAccount": "web"}
    assert ":assumed-role/app/eks-demo-web-0-" in answer["assumedRoleUser"]["arn"]
    assert client_of(site, "eks", answer).list_clusters()["clusters"] == ["demo"]

    associate(site, role, serviceAccount="batch")
    with refused("AccessDeniedException", "trust policy"):
        ask(token(site, account="batch"))
    site.eks.update_pod_identity_association(**names(made), disableSessionTags=True)
    with refused("AccessDeniedException", "eks:ListClusters"):
        client_of(site, "eks", ask(token(site))).list_clusters()


def test_a_target_role_is_chained_and_a_policy_narrows_it(site, ask):
    role = pod_role(site, "app", allow("sts:*"))
    external = {"sts:ExternalId": f"us-east-1/{site.cloud.account}/demo/shop/web"}
    trusting = trust(role, Action=BOTH, Condition={"StringEquals": external})
    target = new_role(site.iam, "target", trusting)["Arn"]
    site.iam.put_role_policy(RoleName="target", PolicyName="a", PolicyDocument=policy(allow()))
    made = associate(site, role, targetRoleArn=target)
    assert made["externalId"] == external["sts:ExternalId"]
    assert ":assumed-role/target/" in ask(token(site))["assumedRoleUser"]["arn"]
    associate(site, role, serviceAccount="batch", targetRoleArn=target)
    with refused("AccessDeniedException", target):
        ask(token(site, account="batch"))

    narrow = {"disableSessionTags": True, "policy": policy(allow("eks:ListClusters"))}
    site.eks.update_pod_identity_association(**names(made), **narrow)
    eks = client_of(site, "eks", ask(token(site)))
    assert eks.list_clusters()["clusters"] == ["demo"]
    with refused("AccessDeniedException", "session policy"):
        eks.describe_cluster(name="demo")


def test_bad_tokens_and_callers_are_refused_with_the_cause(site, ask):
    site.active_cluster("other")
    role = pod_role(site)
    associate(site, role)
    associate(site, role, clusterName="other")
    for bad, code, cause in [
        (token(site, "other"), "InvalidTokenException", "issuer"),
        (token(site, signer="other"), "InvalidTokenException", "signature"),
        (token(site, aud=["sts.amazonaws.com"]), "InvalidTokenException", "audience"),
        (token(site, bound=False), "InvalidTokenException", "not bound to a pod"),
        (token(site, exp=int(time.time()) - 1), "ExpiredTokenException", "expired"),
        (token(site, account="batch"), "ResourceNotFoundException", "shop/batch"),
        ("a.b.c", "InvalidTokenException", "not a JSON Web Token"),
    ]:
        with refused(code, cause):
            ask(bad)
    with refused("AccessDeniedException", "not a node of the cluster other"):
        ask(token(site, "other"), "other")
    site.iam.delete_role(RoleName="app")
    with refused("AccessDeniedException", "has been deleted"):
        ask(token(site))
