"""The real AWS provider on each of ACM's resources."""

import shutil
from pathlib import Path

import pytest

from tests.support.terraform import Tofu


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_certificates_apply_change_and_go_with_no_drift(marram, tmp_path):
    shutil.copy(Path(__file__).parent / "acm_resources/main.tf", tmp_path)
    tofu, acm = Tofu(marram, tmp_path), marram.client("acm")

    def arns():
        listing = acm.list_certificates(Includes={"keyTypes": ["RSA_2048", "EC_secp384r1"]})
        return {each["CertificateArn"] for each in listing["CertificateSummaryList"]}

    seen = [arns()]
    tofu("init")
    for step in ("-var=second=false", "-var=second=true"):
        tofu.apply(step)
        tofu("plan", "-detailed-exitcode", step)
        seen.append(arns())
    before, first, second = seen
    assert (len(first - before), second) == (3, first)
    assert "BEGIN CERTIFICATE" in tofu("output", "-raw", "chain")
    tofu("destroy", "-auto-approve", "-var=second=true")
    assert arns() == before
