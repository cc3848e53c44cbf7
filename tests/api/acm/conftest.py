import pytest

from marram.cloud.acm.certificates import find_certificate


@pytest.fixture
def acm(cloud):
    return cloud.client("acm")


@pytest.fixture
def describe(acm):
    return lambda arn: acm.describe_certificate(CertificateArn=arn)["Certificate"]


@pytest.fixture
def stored(cloud):
    return lambda arn: cloud.read(lambda tx: find_certificate(tx, cloud.account, cloud.region, arn))


@pytest.fixture
def served(stored):
    """What a load balancer would load."""

    def pem(arn):
        record = stored(arn)
        return record.certificate + record.chain + record.private_key

    return pem
