import base64
import errno
import json
import os
import ssl
from contextlib import suppress

import pytest
from botocore.exceptions import ClientError

from marram.daemon.errors import UserError
from marram.web.observing import audit, journal
from marram.web.observing.redaction import HIDDEN
from marram.wire.sigv4 import Credentials
from tests.support.certificates import made
from tests.support.cloud import ACCOUNT, refused
from tests.support.ec2 import make_vpc
from tests.support.iam import new_role, new_user, tags, trust
from tests.support.registry import Registry, digest


def names(entries):
    return [(each["eventName"], each.get("errorCode")) for each in entries]


def tidy(cloud):
    cloud.read(lambda _: cloud.observer.audit.tidy())


def test_a_change_is_one_cloudtrail_record_before_it_is_answered_and_a_read_is_none(cloud, audited):
    iam = cloud.client("iam", "eu-west-1")
    answer = iam.create_user(UserName="ann", Tags=tags(team="blue"))
    (entry,) = audited("changes")
    iam.list_users()
    with refused("NoSuchEntity"):
        iam.get_user(UserName="bob")
    assert (audited("changes"), audited("attempts")) == ([entry], [])
    assert entry["userIdentity"] == {
        "type": "IAMUser",
        "principalId": iam.get_user()["User"]["UserId"],
        "arn": f"arn:aws:iam::{ACCOUNT}:user/marram",
        "accountId": ACCOUNT,
        "accessKeyId": cloud.credentials.access_key_id,
        "userName": "marram",
    }
    expected = {
        "eventSource": "iam.amazonaws.com",
        "eventName": "CreateUser",
        "eventType": "AwsApiCall",
        "awsRegion": "eu-west-1",
        "sourceIPAddress": "127.0.0.1",
        "requestParameters": {"userName": "ann", "tags": [{"key": "team", "value": "blue"}]},
        "requestID": answer["ResponseMetadata"]["RequestId"],
        "resources": [{"ARN": answer["User"]["Arn"]}],
        "recipientAccountId": ACCOUNT,
        "readOnly": False,
    }
    assert {name: entry[name] for name in expected} == expected
    assert entry["responseElements"]["user"]["userId"] == answer["User"]["UserId"]


def test_denials_failed_changes_and_sessions_are_attempts(cloud, audited):
    role = new_role(cloud.client("iam"), "idle", trust(f"arn:aws:iam::{ACCOUNT}:root"))
    session = cloud.client("sts").assume_role(RoleArn=role["Arn"], RoleSessionName="me")
    with refused("UnauthorizedOperation"):
        cloud.client("ec2", credentials=session["Credentials"]).describe_vpcs()
    with refused("InvalidVpcID.NotFound"):
        cloud.client("ec2").delete_vpc(VpcId="vpc-1")
    assumed, denied, failed = entries = audited("attempts")
    assert [code for _, code in names(entries)] == [
        None,
        "UnauthorizedOperation",
        failed["errorCode"],
    ]
    key_id = assumed["responseElements"]["credentials"]["accessKeyId"]
    assert denied["userIdentity"]["accessKeyId"] == key_id
    assert denied["userIdentity"]["sessionContext"]["sessionIssuer"]["arn"] == role["Arn"]
    assert "not authorized to perform: ec2:DescribeVpcs" in denied["errorMessage"]
    assert "'vpc-1' does not exist" in failed["errorMessage"]


def test_a_failed_signature_is_a_strangers_and_has_no_parameters(cloud, audited):
    forged = Credentials(cloud.credentials.access_key_id, "wrong")
    with refused("SignatureDoesNotMatch"):
        cloud.client("iam", credentials=forged).create_user(UserName="eve")
    with pytest.raises(UserError):
        cloud.admin("ListAccounts", forged)
    swapped = Credentials("s3cr3t" * 6, "AKIA")
    with refused("InvalidClientTokenId"):
        cloud.client("iam", credentials=swapped).list_users()
    first, second, third = audited("attempts", "unauthenticated")
    assert names([first, second]) == [
        ("CreateUser", "SignatureDoesNotMatch"),
        ("ListAccounts", "SignatureDoesNotMatch"),
    ]
    assert first["userIdentity"] == {"type": "Unknown", "accessKeyId": forged.access_key_id}
    assert first["requestParameters"] is None
    assert "s3cr3t" not in json.dumps(third)


def test_marrams_own_actions(cloud, audited, tenant):
    with pytest.raises(UserError, match="Only the operator's"):
        cloud.admin("ListAccounts", tenant)
    _, other = cloud.admin("ListAccounts")
    (created,) = audited("changes")
    assert (created["eventName"], created["requestParameters"]) == (
        "CreateAccount",
        {"name": "tenant"},
    )
    assert tenant.secret_access_key not in json.dumps(created)
    assert names(audited("attempts", other["id"])) == [("ListAccounts", "AccessDenied")]


def test_the_registrys_pushes_deletes_and_refusals(cloud, audited):
    ecr, tls = cloud.client("ecr"), ssl.create_default_context(cafile=cloud.ca_bundle)
    arn = ecr.create_repository(repositoryName="app")["repository"]["repositoryArn"]
    with Registry(ecr, tls, endpoint=cloud.endpoint) as registry:
        document = registry.push("app", "v1")
        assert registry.get("/v2/app/manifests/v1").is_success
        assert registry.delete("/v2/app/manifests/v1").is_success
        registry.auth = ("AWS", "guess")
        assert registry.get("/v2/app/manifests/v1").status_code == 401
        registry.auth = None
        del registry.headers["authorization"]
        assert registry.get("/v2/").status_code == 401
        assert registry.put_manifest("app", document, "v2").status_code == 401
    _, _, pushed, _ = changes = audited("changes")
    assert [name for name, _ in names(changes)][1:] == [
        "InitiateLayerUpload",
        "PutImage",
        "BatchDeleteImage",
    ]
    assert pushed["requestParameters"] == {"repositoryName": "app", "reference": "v1"}
    assert pushed["responseElements"] == {"digest": digest(document)}
    assert pushed["resources"] == [{"ARN": arn}]
    assert names(audited("attempts", "unauthenticated")) == [
        ("BatchGetImage", "InvalidClientTokenId"),
        ("PutImage", "UNAUTHORIZED"),
    ]


def test_no_secret_reaches_a_file_or_an_explanation(cloud, audited):
    iam, ec2, word = cloud.client("iam"), cloud.client("ec2"), "hunter2hunter2"
    encoded = base64.b64encode(word.encode()).decode()
    role = new_role(iam, "r", trust(f"arn:aws:iam::{ACCOUNT}:root"), Tags=tags(password=word))
    session = cloud.client("sts").assume_role(RoleArn=role["Arn"], RoleSessionName="me")
    certificate = made("a.io").request
    cloud.client("acm").import_certificate(**certificate)
    secrets = [
        word,
        encoded,
        new_user(iam)["SecretAccessKey"],
        session["Credentials"]["SecretAccessKey"],
        session["Credentials"]["SessionToken"],
        ec2.create_key_pair(KeyName="k", KeyType="ed25519")["KeyMaterial"].split("\n")[3],
        os.fsdecode(certificate["PrivateKey"]).split("\n")[2],
        cloud.credentials.secret_access_key,
    ]
    ec2.create_launch_template(LaunchTemplateName="lt1", LaunchTemplateData={"UserData": encoded})
    ec2.create_vpc(CidrBlock="10.0.0.0/16")
    with refused("InvalidIdentityToken"):
        cloud.client("sts").assume_role_with_web_identity(
            RoleArn=role["Arn"], RoleSessionName="me", WebIdentityToken=word
        )
    with pytest.raises(ClientError):
        cloud.client("eks").create_addon(clusterName="c", addonName="a", configurationValues=word)
    assert audited("attempts")[-1]["requestParameters"]["configurationValues"] == HIDDEN

    explained = [cloud.admin("DescribeResource", name=key) for key in cloud.records()]
    files = cloud.observer.folder.rglob("*.jsonl")
    everything = json.dumps(explained) + "".join(file.read_text() for file in files)
    assert [each for each in [*secrets, "PRIVATE KEY"] if each in everything] == []
    assert len(audited("changes")) == 7


def test_a_flood_of_denials_is_counted_and_costs_nobody_else_an_entry(cloud, audited, monkeypatch):
    monkeypatch.setattr(audit, "ALLOWANCE", 3)
    monkeypatch.setattr(audit, "ALLOWED_A_SECOND", 0)
    iam = cloud.client("iam")
    loud, quiet = new_user(iam), new_user(iam)
    changes = audited("changes")
    for user, times in ((loud, 10), (quiet, 1)):
        client = cloud.client("iam", credentials=user)
        for _ in range(times):
            with refused("AccessDenied"):
                client.list_roles()
    tidy(cloud)
    *whole, summary = audited("attempts")
    assert [each["userIdentity"]["arn"] for each in whole] == [loud["Arn"]] * 3 + [quiet["Arn"]]
    assert summary["userIdentity"]["arn"] == loud["Arn"]
    assert summary["serviceEventDetails"] == {
        "count": 7,
        "calls": {"iam:ListRoles AccessDenied": 7},
    }
    assert audited("changes") == changes


def test_a_huge_request_makes_a_small_entry_that_still_names_its_subject(cloud, audited):
    ec2 = cloud.client("ec2")
    vpc = make_vpc(ec2)
    with suppress(ClientError):
        ec2.create_tags(Resources=[vpc], Tags=[{"Key": "k", "Value": "v" * 9000}] * 20)
    (entry,) = audited("attempts")
    assert len(json.dumps(entry)) < 4000
    assert entry["requestParameters"].items() >= {"resources": [vpc], "omitted": True}.items()


def test_a_full_disk_fails_no_call_and_the_log_says_what_it_lost(cloud, audited, monkeypatch):
    iam = cloud.client("iam")

    def full(self):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as disk:
        disk.setattr(journal.Journal, "_fill_newest", full)
        iam.create_user(UserName="held")
        disk.setattr(journal, "MAX_HELD_BYTES", 0)
        iam.create_user(UserName="lost")
        tidy(cloud)
    assert audited("changes") == []
    tidy(cloud)
    held, notice = audited("changes")
    assert held["requestParameters"] == {"userName": "held"}
    assert (notice["eventName"], notice["serviceEventDetails"]) == ("EntriesLost", {"count": 1})


def test_marrams_own_reads_are_not_audited(cloud, audited):
    for action in ("GetStatus", "ListHosts", "LocateClusters"):
        cloud.admin(action)
    assert audited("attempts") == []
