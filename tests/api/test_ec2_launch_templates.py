import base64
import hashlib
import json

import pytest
from cryptography.hazmat.primitives import serialization

from tests.support.cloud import refused
from tests.support.ec2 import IMAGE, make_group, make_subnet, make_vpc, tagged, where

IMAGES = "/aws/service/eks/optimized-ami/1.34/"
RECOMMENDED = IMAGES + "amazon-linux-2023/x86_64/standard/recommended"
WEB = {"LaunchTemplateName": "web"}


@pytest.fixture
def ec2(cloud):
    return cloud.client("ec2")


def versions(ec2, **request):
    return ec2.describe_launch_template_versions(**WEB, **request)["LaunchTemplateVersions"]


def launched(ec2, subnet, version=None, **more):
    named = WEB | ({"Version": version} if version else {})
    answer = ec2.run_instances(
        LaunchTemplate=named, SubnetId=subnet, MinCount=1, MaxCount=1, **more
    )
    return answer["Instances"][0]


def test_a_template_gives_back_what_was_sent_and_launches_it(cloud, ec2):
    vpc = make_vpc(ec2)
    subnet, group = make_subnet(ec2, vpc), make_group(ec2, vpc)
    ec2.create_key_pair(KeyName="mine", KeyType="ed25519")
    data = {
        "ImageId": IMAGE,
        "KeyName": "mine",
        "UserData": base64.b64encode(b"#!/bin/sh\n").decode(),
        "Monitoring": {"Enabled": True},
        "DisableApiTermination": False,
        "MetadataOptions": {"HttpTokens": "optional", "HttpPutResponseHopLimit": 1},
        "NetworkInterfaces": [{"DeviceIndex": 0, "Groups": [group]}],
        "BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 9, "Iops": 3}}],
        "TagSpecifications": tagged("instance", a="1", b="1") + tagged("volume", c="1"),
    }
    made = ec2.create_launch_template(
        **WEB, LaunchTemplateData=data, TagSpecifications=tagged("launch-template", team="x")
    )["LaunchTemplate"]
    assert versions(ec2)[0]["LaunchTemplateData"] == data
    found = ec2.describe_launch_templates(Filters=where({"tag:team": "x"}))["LaunchTemplates"]
    assert found == [made]

    overrides = {"MetadataOptions": {"HttpTokens": "required"}}
    instance = launched(ec2, subnet, TagSpecifications=tagged("instance", b="2"), **overrides)
    assert (instance["KeyName"], instance["Monitoring"]["State"]) == ("mine", "enabled")
    assert [each["GroupId"] for each in instance["SecurityGroups"]] == [group]
    options = instance["MetadataOptions"]
    assert (options["HttpTokens"], options["HttpPutResponseHopLimit"]) == ("required", 1)
    assert {tag["Key"]: tag["Value"] for tag in instance["Tags"]} == {
        "a": "1",
        "b": "2",
        "aws:ec2launchtemplate:id": made["LaunchTemplateId"],
        "aws:ec2launchtemplate:version": "1",
    }
    assert cloud.records()[f"instance/{instance['InstanceId']}"].root_volume.size_gib == 9

    ec2.delete_launch_template(**WEB)
    with refused("InvalidLaunchTemplateId.NotFound", made["LaunchTemplateId"]):
        ec2.describe_launch_templates(LaunchTemplateIds=[made["LaunchTemplateId"]])
    assert not [key for key in cloud.records() if key.startswith("launch-template")]


def test_each_version_has_its_own_settings(ec2):
    subnet = make_subnet(ec2)
    first = {"ImageId": IMAGE, "InstanceType": "t3.nano"}
    ec2.create_launch_template(**WEB, LaunchTemplateData=first)
    for size in ("t3.micro", "t3.small"):
        data = {"InstanceType": size}
        ec2.create_launch_template_version(**WEB, SourceVersion="1", LaunchTemplateData=data)
    ec2.modify_launch_template(**WEB, DefaultVersion="2")
    sizes = [launched(ec2, subnet, v)["InstanceType"] for v in ("1", "$Default", None, "$Latest")]
    assert sizes == ["t3.nano", "t3.micro", "t3.micro", "t3.small"]
    assert launched(ec2, subnet, InstanceType="t3.medium")["InstanceType"] == "t3.medium"
    listed = [(each["VersionNumber"], each["DefaultVersion"]) for each in versions(ec2)]
    assert listed == [(3, False), (2, True), (1, False)]

    answer = ec2.delete_launch_template_versions(**WEB, Versions=["2", "3", "7"])
    kept = answer["UnsuccessfullyDeletedLaunchTemplateVersions"]
    assert [each["VersionNumber"] for each in kept] == [2, 7]
    assert versions(ec2, Versions=["$Latest"])[0]["VersionNumber"] == 2
    ec2.create_launch_template_version(**WEB, LaunchTemplateData={"InstanceType": "m5.large"})
    (newest,) = versions(ec2, MinVersion="3")
    assert newest["VersionNumber"] == 4
    assert newest["LaunchTemplateData"] == {"InstanceType": "m5.large"}


def test_bad_templates_change_nothing(cloud, ec2):
    plain = {"ImageId": IMAGE}
    ec2.create_launch_template(**WEB, LaunchTemplateData=plain)
    before = cloud.records()
    empty_root = {"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 0}}
    for data, code, cause in [
        ({"UserData": "?"}, "InvalidUserData.Malformed", "base64"),
        ({"EnclaveOptions": {"Enabled": True}}, "UnsupportedOperation", "EnclaveOptions"),
        ({"BlockDeviceMappings": [{"DeviceName": "xvdb"}]}, "InvalidBlockDeviceMapping", "xvdb"),
        ({"BlockDeviceMappings": [empty_root]}, "InvalidParameterValue", "not 0"),
        ({"TagSpecifications": tagged("vpc", a="b")}, "InvalidParameterValue", "'vpc'"),
    ]:
        with refused(code, cause):
            ec2.create_launch_template(LaunchTemplateName="other", LaunchTemplateData=data)
    with refused("InvalidLaunchTemplateName.AlreadyExistsException", "web"):
        ec2.create_launch_template(**WEB, LaunchTemplateData=plain)
    with refused("InvalidLaunchTemplateId.VersionNotFound", "no version 2"):
        ec2.modify_launch_template(**WEB, DefaultVersion="2")
    with refused("InvalidParameterValue", "newest"):
        versions(ec2, Versions=["newest"])
    with refused("InvalidLaunchTemplateName.NotFoundException", "web"):
        cloud.client("ec2", region="eu-west-1").delete_launch_template(**WEB)
    assert cloud.records() == before


def test_key_pairs(ec2):
    made = ec2.create_key_pair(KeyName="made", TagSpecifications=tagged("key-pair", a="b"))
    public = serialization.load_pem_private_key(made["KeyMaterial"].encode(), None).public_key()
    encoding, form = serialization.Encoding, serialization.PublicFormat
    line = public.public_bytes(encoding.OpenSSH, form.OpenSSH)
    (pair,) = ec2.describe_key_pairs(KeyNames=["made"], IncludePublicKey=True)["KeyPairs"]
    assert (pair["PublicKey"], pair["Tags"]) == (f"{line.decode()} made\n", made["Tags"])

    copy = ec2.import_key_pair(KeyName="copy", PublicKeyMaterial=line + b" me@home\n")
    encoded = public.public_bytes(encoding.DER, form.SubjectPublicKeyInfo)
    assert copy["KeyFingerprint"] == hashlib.md5(encoded).digest().hex(":")
    with refused("InvalidKeyPair.Duplicate", "copy"):
        ec2.create_key_pair(KeyName="copy")
    with refused("InvalidKey.Format", "OpenSSH"):
        ec2.import_key_pair(KeyName="bad", PublicKeyMaterial=b"ssh-rsa AAAA")
    with refused("InvalidParameterValue", "printable"):
        ec2.import_key_pair(KeyName="two\nlines", PublicKeyMaterial=line)
    ec2.delete_key_pair(KeyName="copy")
    ec2.delete_key_pair(KeyPairId=made["KeyPairId"])
    with refused("InvalidKeyPair.NotFound", "made"):
        ec2.describe_key_pairs(KeyNames=["made"])
    assert ec2.describe_key_pairs()["KeyPairs"] == []


def test_the_public_parameters_name_the_node_image(cloud):
    ssm = cloud.client("ssm")
    whole = json.loads(ssm.get_parameter(Name=RECOMMENDED)["Parameter"]["Value"])
    assert whole["image_id"] == IMAGE
    names = [IMAGES + "amazon-linux-2/recommended/image_id", RECOMMENDED + "/release_version"]
    answer = ssm.get_parameters(Names=[*names, "/mine"], WithDecryption=True)
    values = {each["Name"]: each["Value"] for each in answer["Parameters"]}
    assert [values[name] for name in names] == [IMAGE, whole["release_version"]]
    assert answer["InvalidParameters"] == ["/mine"]
    with refused("ParameterNotFound", "/mine"):
        ssm.get_parameter(Name="/mine")
    for name, system in [
        ("/aws/service/bottlerocket/aws-k8s-1.34/x86_64/latest/image_id", "Bottlerocket"),
        ("/aws/service/ami-windows-latest/Windows_Server-2022", "Windows"),
        (RECOMMENDED.replace("x86_64", "arm64"), "Arm"),
    ]:
        with refused("ValidationException", f"no {system} image"):
            ssm.get_parameter(Name=name)
