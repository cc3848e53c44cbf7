import base64
import hashlib
import hmac
import json
import time

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey

from marram.cloud.eks.records import Cluster, ClusterKeys
from marram.cloud.iam.operator import create_operator
from marram.cloud.iam.service_tokens import verify_cluster_token
from marram.cloud.record import now
from marram.wire.errors import AwsError
from tests.support.cloud import ACCOUNT, refused
from tests.support.iam import allow, new_role, policy, tags, trust

AUDIENCE = "sts.amazonaws.com"
SUBJECT = "system:serviceaccount:shop:web"


class Issuer:
    """A cluster's record and key, with no control plane."""

    def __init__(self, cloud, id):
        self.key = ECKey.generate_key("P-256")
        self.name = f"oidc.test.marram.internal/id/{id}"
        self.url = f"https://{self.name}"
        blank = dict.fromkeys(("vpc_id", "service_cidr", "endpoint_name", "interface_id"), "")
        self.cluster = Cluster(
            id=id,
            name=id,
            account=ACCOUNT,
            version="1.34",
            issuer=self.url,
            public_address=None,
            role_arn="",
            subnet_ids=(),
            security_group_id="",
            deadline=now(),
            **blank,
        )
        pem = self.key.as_pem(private=True).decode()
        keys = ClusterKeys(
            id=id, service_account_key=pem, ca_certificate="", ca_key="", webhook_token=""
        )
        cloud.transact(lambda tx: (tx.put(self.cluster), tx.put(keys)))

    def token(self, key=None, **changes):
        claims = {"iss": self.url, "sub": SUBJECT, "aud": [AUDIENCE], "exp": int(time.time()) + 600}
        return jwt.encode({"alg": "ES256"}, claims | changes, key or self.key)

    def register(self, iam):
        made = iam.create_open_id_connect_provider(Url=self.url, ClientIDList=[AUDIENCE])
        return made["OpenIDConnectProviderArn"]

    def role(self, iam):
        keys = {f"{self.name}:sub": SUBJECT, f"{self.name}:aud": AUDIENCE}
        statement = trust(
            {"Federated": self.register(iam)},
            Action="sts:AssumeRoleWithWebIdentity",
            Condition={"StringEquals": keys},
        )
        return new_role(iam, "web", statement)["Arn"]


def encode(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


@pytest.fixture
def iam(cloud):
    return cloud.client("iam")


@pytest.fixture
def issuer(cloud):
    return Issuer(cloud, "one")


@pytest.fixture
def assume(cloud, iam, issuer):
    """botocore sends this operation unsigned, whatever keys it has."""
    sts, role = cloud.client("sts"), issuer.role(iam)
    return lambda token, **more: sts.assume_role_with_web_identity(
        **{"RoleArn": role, "RoleSessionName": "pod", "WebIdentityToken": token} | more
    )


def test_a_token_becomes_the_role_and_writes_nothing(cloud, iam, issuer, assume):
    only_web = {"StringEquals": {f"{issuer.name}:sub": SUBJECT}}
    document = policy(allow("iam:List*", Condition=only_web))
    iam.put_role_policy(RoleName="web", PolicyName="own", PolicyDocument=document)
    before = cloud.records()
    answer = assume(issuer.token(), Policy=policy(allow("iam:ListRoles")))
    assert cloud.records() == before
    assert (answer["SubjectFromWebIdentityToken"], answer["Audience"]) == (SUBJECT, AUDIENCE)
    assert answer["AssumedRoleUser"]["Arn"] == f"arn:aws:sts::{ACCOUNT}:assumed-role/web/pod"
    pod = cloud.client("iam", credentials=answer["Credentials"])
    assert [role["RoleName"] for role in pod.list_roles()["Roles"]] == ["web"]
    with refused("AccessDenied", "no session policy allows"):
        pod.list_users()


def test_each_bad_token_is_refused_with_its_cause(cloud, iam, issuer, assume):
    other, invalid = Issuer(cloud, "two"), "InvalidIdentityToken"
    with refused(invalid, f"No OpenIDConnect provider found in the account {ACCOUNT}", 400):
        assume(other.token())
    with refused("AccessDenied", other.register(iam), 403):
        assume(other.token())
    with refused("ExpiredTokenException", f"that of {SUBJECT} ended at 2001-09-09", 400):
        assume(issuer.token(exp=10**9))
    with refused("AccessDenied", "the subject 'system:serviceaccount:shop:till'"):
        assume(issuer.token(sub="system:serviceaccount:shop:till"))

    header, payload, signature = issuer.token().split(".")
    with_secret = encode(b'{"alg":"HS256"}') + "." + payload
    digest = hmac.digest(issuer.key.as_pem(private=False), with_secret.encode(), hashlib.sha256)
    for token, cause in [
        (issuer.token(other.key), "signature"),
        (f"{header}.{issuer.token(sub='x').split('.')[1]}.{signature}", "signature"),
        (encode(b'{"alg":"none"}') + f".{payload}.", "signature"),
        (f"{with_secret}.{encode(digest)}", "signature"),
        *(
            (f"{encode(json.dumps(odd).encode())}.{payload}.{signature}", "signature")
            for odd in ([], ["alg"], "alg", {"alg": {}}, {"alg": "ES256", "crit": 1})
        ),
        (issuer.token(aud="pods.eks.amazonaws.com"), "Incorrect token audience"),
        (issuer.token(nbf=int(time.time()) + 500), "not valid for another"),
        (issuer.token(exp=None), "claims are malformed"),
        ("not a tökén", "not a JSON Web Token"),
        ("ä.ö.ü", "not a JSON Web Token"),
    ]:
        with refused(invalid, cause, 400):
            assume(token)


def test_the_role_must_exist_and_allow_the_duration(issuer, assume):
    with refused("AccessDenied", "no role trust policy allows"):
        assume(issuer.token(), RoleArn=f"arn:aws:iam::{ACCOUNT}:role/missing")
    with refused("ValidationError", "not the ARN of a role"):
        assume(issuer.token(), RoleArn=f"arn:aws:iam::{ACCOUNT}:user/marram")
    with refused("ValidationError", "MaxSessionDuration"):
        assume(issuer.token(), DurationSeconds=3601)


def test_a_change_to_the_provider_holds_at_once(iam, issuer, assume):
    (found,) = iam.list_open_id_connect_providers()["OpenIDConnectProviderList"]
    provider = {"OpenIDConnectProviderArn": found["Arn"]}
    iam.add_client_id_to_open_id_connect_provider(**provider, ClientID="other")
    with refused("AccessDenied", "the audience 'other'"):
        assume(issuer.token(aud="other"))
    iam.remove_client_id_from_open_id_connect_provider(**provider, ClientID=AUDIENCE)
    with refused("InvalidIdentityToken", "must be one of ['other']"):
        assume(issuer.token())
    iam.delete_open_id_connect_provider(**provider)
    with refused("InvalidIdentityToken", "No OpenIDConnect provider"):
        assume(issuer.token())


def test_another_account_must_register_the_issuer_itself(cloud, issuer, assume):
    keys = cloud.transact(lambda tx: create_operator(tx, "210987654321"))
    with refused("InvalidIdentityToken", "in the account 210987654321"):
        assume(issuer.token(), RoleArn="arn:aws:iam::210987654321:role/web")
    role = issuer.role(cloud.client("iam", credentials=keys))
    assert ":210987654321:" in assume(issuer.token(), RoleArn=role)["AssumedRoleUser"]["Arn"]


def test_an_outside_issuer_is_refused_by_name(iam, issuer, assume):
    iam.create_open_id_connect_provider(Url="https://ci.example.test", ClientIDList=[AUDIENCE])
    with refused("InvalidIdentityToken", "https://ci.example.test is not that of any cluster"):
        assume(issuer.token(iss="https://ci.example.test"))


def test_a_cluster_takes_only_its_own_tokens(cloud, issuer):
    def verify(token):
        return cloud.read(lambda tx: verify_cluster_token(tx, issuer.cluster, token, AUDIENCE))

    assert verify(issuer.token(more={"a": 1}))["more"] == {"a": 1}
    with pytest.raises(AwsError, match="but that of the cluster one is"):
        verify(Issuer(cloud, "two").token())


def test_a_provider_reads_back_as_it_was_made(iam):
    request = {"ClientIDList": ["a", "b"], "ThumbprintList": ["a" * 40], "Tags": tags(team="blue")}
    made = iam.create_open_id_connect_provider(Url="https://example.test/id/A", **request)
    arn = made["OpenIDConnectProviderArn"]
    assert arn == f"arn:aws:iam::{ACCOUNT}:oidc-provider/example.test/id/A"
    provider = {"OpenIDConnectProviderArn": arn}
    found = iam.get_open_id_connect_provider(**provider)
    assert (request | {"Url": "example.test/id/A"}).items() <= found.items()

    iam.update_open_id_connect_provider_thumbprint(**provider, ThumbprintList=["b" * 40])
    iam.tag_open_id_connect_provider(**provider, Tags=tags(size="small"))
    iam.untag_open_id_connect_provider(**provider, TagKeys=["team"])
    assert iam.get_open_id_connect_provider(**provider)["ThumbprintList"] == ["b" * 40]
    assert iam.list_open_id_connect_provider_tags(**provider)["Tags"] == tags(size="small")

    with refused("EntityAlreadyExists", status=409):
        iam.create_open_id_connect_provider(Url="https://example.test/id/A")
    for url in ("http://example.test", "example.test", "https://example.test/?a=b", "https://"):
        with refused("InvalidInput", url):
            iam.create_open_id_connect_provider(Url=url)
    iam.delete_open_id_connect_provider(**provider)
    with refused("NoSuchEntity", arn, 404):
        iam.get_open_id_connect_provider(**provider)
