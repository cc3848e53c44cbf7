import re

import pytest

from marram.host.aws_names import aws_name_pattern


@pytest.mark.parametrize(
    ("name", "by_default", "with_s3_and_ecr_let_through"),
    [
        ("sts.amazonaws.com", True, True),
        ("ec2.eu-central-1.amazonaws.com", True, True),
        ("eks-auth.us-east-1.api.aws", True, True),
        ("api.ecr.us-east-1.amazonaws.com", True, False),
        ("123456789012.dkr.ecr.us-east-1.amazonaws.com", True, False),
        ("my.bucket.s3.us-east-1.amazonaws.com", True, False),
        ("image-layers.s3.dualstack.us-east-1.amazonaws.com", False, False),
        ("db.abc.us-east-1.rds.amazonaws.com", False, False),
        ("sts.amazonaws.com.example.test", False, False),
    ],
)
def test_only_the_names_of_apis_lead_to_marram(name, by_default, with_s3_and_ecr_let_through):
    assert bool(re.match(aws_name_pattern([]), f"{name}.")) == by_default
    assert (
        bool(re.match(aws_name_pattern(["s3", "ecr"]), f"{name}.")) == with_s3_and_ecr_let_through
    )
