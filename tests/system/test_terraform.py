"""Real OpenTofu and the real AWS provider, with nothing but what `marram env` exports."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.clusters import is_ready
from tests.support.installation import CLONE, run, until
from tests.support.terraform import Tofu

PUBLIC_MODULES = os.environ.get("MARRAM_TEST_TERRAFORM_MODULES")
"""A folder with checkouts of terraform-aws-modules' `eks`, `vpc`, `kms` and `iam`."""

CHANGE = ("-var=node_count=2", '-var=node_labels={stage="second"}')
LISTINGS = {
    "ec2": "describe_vpcs describe_subnets describe_route_tables describe_internet_gateways "
    "describe_security_groups describe_network_acls describe_network_interfaces "
    "describe_addresses describe_launch_templates",
    "eks": "list_clusters",
    "iam": "list_roles list_instance_profiles list_open_id_connect_providers",
    "kms": "list_aliases",
    "logs": "describe_log_groups",
}

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def own(new_installation):
    """An installation in which whatever is left over is this test's."""
    made = new_installation()
    made.marram("up")
    return made


def workspace(marram, source):
    folder = marram.user_home / "terraform"
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns(".terraform*", "*.tfstate*"))
    return Tofu(marram, folder)


def inventory(marram):
    found = {"policies": marram.client("iam").list_policies(Scope="Local")["Policies"]}
    for service, listings in LISTINGS.items():
        for listing in listings.split():
            answer = getattr(marram.client(service), listing)()
            found |= {key: value for key, value in answer.items() if isinstance(value, list)}
    return found


def ready_nodes(marram, stage):
    command = ("kubectl", "get", "nodes", f"--selector=stage={stage}", "--output=json")
    return sum(map(is_ready, json.loads(run(*command, env=marram.environment))["items"]))


def scale_to_the_limit(marram):
    eks = marram.client("eks")
    (name,) = eks.list_nodegroups(clusterName="example")["nodegroups"]
    named = {"clusterName": "example", "nodegroupName": name}
    limit = eks.describe_nodegroup(**named)["nodegroup"]["scalingConfig"]["maxSize"]
    eks.update_nodegroup_config(**named, scalingConfig={"desiredSize": limit})


def go_through_life(marram, tofu, after_change=lambda: None):
    before = inventory(marram)
    tofu("init")
    tofu.apply()
    tofu("plan", "-detailed-exitcode")
    marram.marram("cluster", "connect", "example")
    assert ready_nodes(marram, "first") == 1

    planned = [each["change"] for each in tofu.apply(*CHANGE) if each["type"] == "planned_change"]
    changes = [(each["resource"]["resource_type"], each["action"]) for each in planned]
    assert changes == [("aws_eks_node_group", "update")]
    after_change()
    until(lambda: ready_nodes(marram, "second") == 2)

    tofu.apply("-destroy", *CHANGE)
    assert inventory(marram) == before
    kms = marram.client("kms")
    (key,) = kms.list_keys()["Keys"]
    assert kms.describe_key(KeyId=key["KeyId"])["KeyMetadata"]["KeyState"] == "PendingDeletion"
    assert {sandbox.name for sandbox in (marram.home.state / "runc").iterdir()} <= {"resolver"}


def test_the_example_applies_changes_in_place_and_leaves_nothing(own):
    go_through_life(own, workspace(own, CLONE / "examples/terraform"))


if PUBLIC_MODULES:

    def test_the_public_modules_apply_change_in_place_and_leave_nothing(own):
        modules = Path(PUBLIC_MODULES).absolute()
        tofu = workspace(own, Path(__file__).with_name("public_modules"))
        role = "modules/iam-role-for-service-accounts"
        tofu.use_local_modules(
            {
                "vpc": ("vpc/aws", "6.6.0", modules / "vpc"),
                "eks": ("eks/aws", "21.19.0", modules / "eks"),
                "eks.kms": ("kms/aws", "4.0.0", modules / "kms"),
                "cni_role": (f"iam/aws//{role}", "6.5.0", modules / "iam" / role),
            }
        )
        # The module leaves desired_size to an autoscaler, and changes only its limits.
        go_through_life(own, tofu, lambda: scale_to_the_limit(own))
