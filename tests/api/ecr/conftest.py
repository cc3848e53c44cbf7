import ssl
from contextlib import ExitStack

import pytest

from marram.controllers.registry import registry_reconcilers
from tests.support.registry import Registry


@pytest.fixture
def ecr(cloud):
    """With the repository `app`."""
    cloud.start(registry_reconcilers(cloud.database, cloud.blobs))
    client = cloud.client("ecr")
    client.create_repository(repositoryName="app")
    return client


@pytest.fixture
def log_in(cloud):
    tls = ssl.create_default_context(cafile=cloud.ca_bundle)
    with ExitStack() as stack:
        yield lambda ecr, host=None: stack.enter_context(
            Registry(ecr, tls, endpoint=cloud.endpoint, host=host)
        )


@pytest.fixture
def registry(ecr, log_in):
    return log_in(ecr)


@pytest.fixture
def stored(cloud):
    """What the registry's files hold."""

    def contents():
        try:
            return sorted(path.read_bytes() for path in cloud.blobs.root.glob("registry/*"))
        except FileNotFoundError:
            return contents()

    return contents


@pytest.fixture
def age(cloud):
    """Moves a time back in every record of a kind."""

    def move(kind, field, by):
        def change(tx):
            for record in tx.all(kind):
                if time := getattr(record, field):
                    tx.update(record, **{field: time - by})

        cloud.transact(change)

    return move
