from contextlib import closing

import pytest

from tests.api.eks.conftest import site as site
from tests.support.console import ServedConsole


@pytest.fixture
def console(cloud):
    with closing(ServedConsole(cloud)) as console:
        yield console


@pytest.fixture
def operator(console):
    return console.visitor()
