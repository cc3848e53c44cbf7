import json
from datetime import timedelta

import pytest

from marram.cloud.kms.records import Key
from marram.cloud.record import now
from marram.controllers.retention import retention_reconcilers
from tests.support.cloud import ACCOUNT, refused
from tests.support.installation import until

ROOT = f"arn:aws:iam::{ACCOUNT}:root"


@pytest.fixture
def kms(cloud):
    return cloud.client("kms")


@pytest.fixture
def key(kms):
    return kms.create_key()["KeyMetadata"]["KeyId"]


def statement(principal, action="kms:*", effect="Allow", **more):
    who = {"Principal": {"AWS": principal}} if principal else {}
    return {"Effect": effect, "Action": action, "Resource": "*", **who, **more}


def policy(*statements):
    return json.dumps({"Version": "2012-10-17", "Statement": statements}, indent=1)


def user(cloud, name, *statements):
    """Its ARN, and its client."""
    iam = cloud.client("iam")
    arn = iam.create_user(UserName=name, Tags=[{"Key": "team", "Value": name}])["User"]["Arn"]
    if statements:
        iam.put_user_policy(UserName=name, PolicyName="own", PolicyDocument=policy(*statements))
    return arn, cloud.client("kms", credentials=iam.create_access_key(UserName=name)["AccessKey"])


def change(cloud, key, **changes):
    cloud.transact(lambda tx: tx.update(tx.require(Key, key), **changes))


def test_a_key_reads_back_as_terraform_made_it(kms):
    text = policy(statement(ROOT, Sid="Any words will do"))
    made = kms.create_key(
        Description="secrets",
        KeySpec="SYMMETRIC_DEFAULT",
        KeyUsage="ENCRYPT_DECRYPT",
        Policy=text,
        Tags=[{"TagKey": "a", "TagValue": "1"}, {"TagKey": "b", "TagValue": ""}],
    )["KeyMetadata"]
    id = made["KeyId"]
    assert kms.describe_key(KeyId=made["Arn"])["KeyMetadata"] == made
    assert (made["KeyState"], made["Origin"], made["MultiRegion"]) == ("Enabled", "AWS_KMS", False)
    assert kms.get_key_policy(KeyId=id, PolicyName="default")["Policy"] == text
    assert kms.list_key_policies(KeyId=id)["PolicyNames"] == ["default"]
    assert kms.list_keys()["Keys"] == [{"KeyId": id, "KeyArn": made["Arn"]}]

    kms.update_key_description(KeyId=id, Description="")
    kms.tag_resource(KeyId=id, Tags=[{"TagKey": "a", "TagValue": "2"}])
    kms.untag_resource(KeyId=id, TagKeys=["b"])
    assert kms.describe_key(KeyId=id)["KeyMetadata"]["Description"] == ""
    assert kms.list_resource_tags(KeyId=id)["Tags"] == [{"TagKey": "a", "TagValue": "2"}]


def test_bad_keys_are_refused_with_the_cause(cloud, kms):
    malformed = "MalformedPolicyDocumentException"
    nobody = f"arn:aws:iam::{ACCOUNT}:role/nobody"
    before = cloud.records()
    for request, code, text in [
        ({"KeySpec": "RSA_2048"}, "ValidationException", "KeySpec"),
        ({"MultiRegion": True}, "ValidationException", "MultiRegion"),
        ({"Tags": [{"TagKey": "aws:a", "TagValue": ""}]}, "TagException", "reserved"),
        ({"Policy": "{"}, malformed, "not valid JSON"),
        ({"Policy": policy(statement(None))}, malformed, "Principal"),
        ({"Policy": policy(statement(ROOT, effect="Permit"))}, malformed, "Permit"),
        ({"Policy": policy(statement([ROOT, nobody]))}, malformed, nobody),
        ({"Policy": policy(statement(ROOT, "kms:Encrypt"))}, malformed, "in the future"),
        ({"Policy": policy(statement(ROOT)) + " " * 32768}, "LimitExceededException", "32768"),
    ]:
        with refused(code, text):
            kms.create_key(**request)
    assert cloud.records() == before


def test_a_ciphertext_opens_only_whole_and_with_its_context(kms, key):
    context = {"EncryptionContext": {"a": "1", "b": "2"}}
    made = kms.generate_data_key(KeyId=key, KeySpec="AES_256", **context)
    blob = made["CiphertextBlob"]
    assert len(made["Plaintext"]) == 32
    assert kms.decrypt(CiphertextBlob=blob, **context)["Plaintext"] == made["Plaintext"]
    with refused("InvalidCiphertextException", "context"):
        kms.decrypt(CiphertextBlob=blob)
    for changed in (blob[:-1], blob[:40], b"junk", blob[:17] + b"\xff" + blob[18:]):
        with refused("InvalidCiphertextException"):
            kms.decrypt(CiphertextBlob=changed, **context)
    with refused("IncorrectKeyException"):
        kms.decrypt(CiphertextBlob=blob, KeyId=kms.create_key()["KeyMetadata"]["Arn"], **context)


def test_a_key_is_unknown_in_other_regions(cloud, kms, key):
    made = kms.encrypt(KeyId=key, Plaintext=b"x")
    elsewhere = cloud.client("kms", region="eu-west-1")
    with refused("NotFoundException"):
        elsewhere.describe_key(KeyId=made["KeyId"])
    with refused("NotFoundException"):
        elsewhere.decrypt(CiphertextBlob=made["CiphertextBlob"])


def test_rotation_adds_material_and_old_ciphertexts_still_open(cloud, kms, key):
    cloud.start(retention_reconcilers(cloud.database, cloud.blobs))
    blobs = [kms.encrypt(KeyId=key, Plaintext=b"x")["CiphertextBlob"]]
    kms.rotate_key_on_demand(KeyId=key)
    blobs.append(kms.encrypt(KeyId=key, Plaintext=b"x")["CiphertextBlob"])
    kms.enable_key_rotation(KeyId=key, RotationPeriodInDays=90)
    change(cloud, key, rotation_counted_from=now() - timedelta(days=91))
    until(lambda: len(kms.list_key_rotations(KeyId=key)["Rotations"]) == 2)
    blobs.append(kms.encrypt(KeyId=key, Plaintext=b"x")["CiphertextBlob"])

    opened = [kms.decrypt(CiphertextBlob=blob) for blob in blobs]
    assert [answer["Plaintext"] for answer in opened] == [b"x"] * 3
    assert len({answer["KeyMaterialId"] for answer in opened}) == 3
    status = kms.get_key_rotation_status(KeyId=key)
    assert status["RotationPeriodInDays"] == 90
    assert status["NextRotationDate"] > now() + timedelta(days=89)
    kms.disable_key_rotation(KeyId=key)
    assert not kms.get_key_rotation_status(KeyId=key)["KeyRotationEnabled"]


def test_deletion_waits_can_be_cancelled_and_then_really_deletes(cloud, kms, key):
    cloud.start(retention_reconcilers(cloud.database, cloud.blobs))
    kms.create_alias(AliasName="alias/a", TargetKeyId=key)
    blob = kms.encrypt(KeyId=key, Plaintext=b"x")["CiphertextBlob"]
    with refused("ValidationException", "7 to 30"):
        kms.schedule_key_deletion(KeyId=key, PendingWindowInDays=6)
    kms.schedule_key_deletion(KeyId=key, PendingWindowInDays=7)
    with refused("KMSInvalidStateException", "is pending deletion"):
        kms.decrypt(CiphertextBlob=blob)
    kms.cancel_key_deletion(KeyId=key)
    with refused("DisabledException"):
        kms.decrypt(CiphertextBlob=blob)
    kms.enable_key(KeyId=key)
    assert kms.decrypt(CiphertextBlob=blob)["Plaintext"] == b"x"

    kms.schedule_key_deletion(KeyId=key)
    change(cloud, key, deletion_date=now())
    until(lambda: not kms.list_keys()["Keys"])
    assert kms.list_aliases()["Aliases"] == []
    with refused("NotFoundException"):
        kms.decrypt(CiphertextBlob=blob)


def test_an_alias_names_one_key_at_a_time(kms, key):
    other = kms.create_key()["KeyMetadata"]
    kms.create_alias(AliasName="alias/eks/a", TargetKeyId=key)
    with refused("AlreadyExistsException", "alias/eks/a"):
        kms.create_alias(AliasName="alias/eks/a", TargetKeyId=other["KeyId"])
    with refused("InvalidAliasNameException", "alias/aws/ebs"):
        kms.create_alias(AliasName="alias/aws/ebs", TargetKeyId=key)
    with refused("InvalidArnException", "is an alias"):
        kms.disable_key(KeyId="alias/eks/a")

    kms.update_alias(AliasName="alias/eks/a", TargetKeyId=other["Arn"])
    assert kms.list_aliases(KeyId=key)["Aliases"] == []
    [alias] = kms.list_aliases()["Aliases"]
    assert kms.encrypt(KeyId=alias["AliasArn"], Plaintext=b"x")["KeyId"] == other["Arn"]
    kms.delete_alias(AliasName="alias/eks/a")
    with refused("NotFoundException", "alias/eks/a"):
        kms.describe_key(KeyId="alias/eks/a")


def test_naming_the_account_defers_to_iam_and_naming_the_principal_is_enough(cloud, kms, key):
    _, allowed = user(cloud, "allowed", statement(None, "kms:Encrypt"))
    bare_arn, bare = user(cloud, "bare")
    denied_arn, denied = user(cloud, "denied", statement(None, effect="Deny"))
    request = {"KeyId": key, "Plaintext": b"x"}
    assert allowed.encrypt(**request)["CiphertextBlob"]
    with refused("AccessDeniedException", "no identity-based policy"):
        bare.encrypt(**request)

    named = statement([bare_arn, denied_arn], "kms:Encrypt")
    kms.put_key_policy(KeyId=key, Policy=policy(statement(ROOT, "kms:PutKeyPolicy"), named))
    assert bare.encrypt(**request)["CiphertextBlob"]
    with refused("AccessDeniedException", "explicit deny in an identity-based policy"):
        denied.encrypt(**request)
    for client in (allowed, kms):
        with refused("AccessDeniedException", "no resource-based policy"):
            client.encrypt(**request)


def test_conditions_see_the_encryption_context_and_the_principal(cloud, kms, key):
    _, red = user(cloud, "red")
    condition = {"StringNotEquals": {"kms:EncryptionContext:team": "${aws:PrincipalTag/team}"}}
    guard = statement("*", "kms:Encrypt", "Deny", Condition=condition)
    kms.put_key_policy(KeyId=key, Policy=policy(statement("*"), guard))
    assert red.encrypt(KeyId=key, Plaintext=b"x", EncryptionContext={"team": "red"})["KeyId"]
    with refused("AccessDeniedException", "explicit deny in the resource-based policy"):
        red.encrypt(KeyId=key, Plaintext=b"x", EncryptionContext={"team": "blue"})


def test_locking_oneself_out_takes_the_bypass(kms, key):
    text = policy(statement(ROOT, "kms:DescribeKey"))
    with refused("MalformedPolicyDocumentException", "BypassPolicyLockoutSafetyCheck"):
        kms.put_key_policy(KeyId=key, Policy=text)
    kms.put_key_policy(KeyId=key, Policy=text, BypassPolicyLockoutSafetyCheck=True)
    with refused("AccessDeniedException", "kms:PutKeyPolicy"):
        kms.put_key_policy(KeyId=key, Policy=policy(statement(ROOT)))
