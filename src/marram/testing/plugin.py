"""The pytest plugin. Every run loads it, so it imports the rest only for a test that asks."""

from collections.abc import Iterator
from contextlib import ExitStack
from subprocess import CalledProcessError

import pytest

from marram.testing.cluster import Cluster


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("marram_create", "options of `marram cluster create`", type="args")
    parser.getgroup("marram").addoption(
        "--marram-cluster",
        metavar="NAME",
        help="run the tests on this cluster, which is made if it is missing, and keep it",
    )


@pytest.fixture(scope="session")
def marram_cluster(pytestconfig: pytest.Config) -> Iterator[Cluster]:
    """A Marram cluster. From here on, the environment points AWS clients and kubectl at it."""
    from marram.daemon.errors import UserError
    from marram.images.errors import ImageError
    from marram.testing.lending import lent_cluster

    options, kept = pytestconfig.getini("marram_create"), pytestconfig.getoption("marram_cluster")
    with ExitStack() as stack:
        try:
            cluster = stack.enter_context(lent_cluster(options, kept))
        except (UserError, ImageError, CalledProcessError) as error:
            cause = error.stderr if isinstance(error, CalledProcessError) else f"marram: {error}"
            raise pytest.fail.Exception(cause, pytrace=False) from None
        yield cluster
