"""The real AWS provider on each of IAM's resources."""

import shutil
from pathlib import Path

import pytest

from tests.support.terraform import Tofu


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_iam_resources_apply_change_and_go_with_no_drift(marram, tmp_path):
    shutil.copy(Path(__file__).parent / "iam_resources/main.tf", tmp_path)
    tofu, iam = Tofu(marram, tmp_path), marram.client("iam")
    roles = iam.list_roles()["Roles"]
    tofu("init")
    for step in ("-var=second=false", "-var=second=true"):
        tofu.apply(step)
        tofu("plan", "-detailed-exitcode", step)
    assert iam.get_role(RoleName="web")["Role"]["Description"] == "second"
    tofu("destroy", "-auto-approve", "-var=second=true")
    assert (iam.list_roles()["Roles"], iam.list_groups()["Groups"]) == (roles, [])
