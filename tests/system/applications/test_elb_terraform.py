"""The real AWS provider on each of ELBv2's resources."""

import shutil
from pathlib import Path

import pytest

from tests.support.terraform import Tofu


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_load_balancers_apply_change_and_go_with_no_drift(marram, tmp_path):
    shutil.copy(Path(__file__).parent / "balancer_resources/main.tf", tmp_path)
    tofu, elb = Tofu(marram, tmp_path), marram.client("elbv2")

    def arns():
        return {each["LoadBalancerArn"] for each in elb.describe_load_balancers()["LoadBalancers"]}

    before, made = arns(), []
    tofu("init")
    for step in ("-var=second=false", "-var=second=true"):
        tofu.apply(step)
        tofu("plan", "-detailed-exitcode", step)
        made.append(arns() - before)
    assert len(made[0]) == 3
    assert made[0] == made[1]
    tofu("destroy", "-auto-approve", "-var=second=true")
    assert arns() == before
