from contextlib import closing

import pytest

from tests.api.eks.conftest import site as site
from tests.support.console import Listings, ServedConsole
from tests.support.estate import Applications, Estate


@pytest.fixture
def listings(monkeypatch):
    listings = Listings()
    monkeypatch.setattr("marram.web.console.kubernetes.KubeClient", lambda *_: listings)
    return listings


@pytest.fixture
def console(cloud, listings):
    with closing(ServedConsole(cloud)) as console:
        yield console


@pytest.fixture
def operator(console):
    return console.visitor()


@pytest.fixture
def estate(site):
    return Estate(site)


@pytest.fixture
def applications(site, console, monkeypatch):
    """Those of the cluster `demo`."""
    site.active_cluster()
    applications = Applications()
    monkeypatch.setattr("marram.web.console.kubernetes.KubeClient", lambda *_: applications)
    return applications
