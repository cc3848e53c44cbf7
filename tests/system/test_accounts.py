"""A second account, and a real cluster's token, against the running service."""

import json

from tests.support.cloud import refused
from tests.support.iam import new_role, trust


def test_a_new_account_trusts_a_clusters_token_and_sees_nothing_else(marram, cluster):
    made = json.loads(marram.marram("account", "create", "guests", "--json"))
    listed = json.loads(marram.marram("account", "list", "--json"))
    assert [account["name"] for account in listed] == ["operator", "guests"]
    keys = {"AccessKeyId": made["access_key_id"], "SecretAccessKey": made["secret_access_key"]}
    assert marram.client("sts", keys).get_caller_identity()["Arn"] == made["administrator"]
    assert marram.client("eks", keys).list_clusters()["clusters"] == []
    (vpc,) = marram.client("ec2", keys).describe_vpcs()["Vpcs"]
    assert (vpc["IsDefault"], vpc["OwnerId"]) == (True, made["id"])

    iam, issuer = marram.client("iam", keys), cluster.describe()["identity"]["oidc"]["issuer"]
    provider = iam.create_open_id_connect_provider(Url=issuer, ClientIDList=["sts.amazonaws.com"])
    subject = {f"{issuer.removeprefix('https://')}:sub": "system:serviceaccount:default:default"}
    statement = trust(
        {"Federated": provider["OpenIDConnectProviderArn"]},
        Action="sts:AssumeRoleWithWebIdentity",
        Condition={"StringEquals": subject},
    )
    role = new_role(iam, "visitor", statement)["Arn"]

    def assume(namespace, audience):
        options = f"--namespace={namespace}", f"--audience={audience}"
        return marram.client("sts").assume_role_with_web_identity(
            RoleArn=role,
            RoleSessionName="pod",
            WebIdentityToken=cluster.kubectl("create", "token", "default", *options),
        )

    session = marram.client("sts", assume("default", "sts.amazonaws.com")["Credentials"])
    assert session.get_caller_identity()["Account"] == made["id"]
    with refused("InvalidIdentityToken", "Incorrect token audience"):
        assume("default", "another")
    with refused("AccessDenied", "system:serviceaccount:kube-system:default"):
        assume("kube-system", "sts.amazonaws.com")
