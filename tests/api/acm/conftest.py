import pytest

from marram.cloud.acm.certificates import find_certificate
from marram.cloud.iam.accounts import new_account
from marram.cloud.iam.operator import create_operator


@pytest.fixture
def other(cloud):
    """Makes clients of a second account."""
    keys = cloud.transact(lambda tx: create_operator(tx, new_account(tx, "other").id))
    return lambda service: cloud.client(service, credentials=keys)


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
