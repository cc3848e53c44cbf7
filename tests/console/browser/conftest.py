from contextlib import closing

import pytest

from tests.support.chromium import Browser
from tests.support.cloud import authority


@pytest.fixture(scope="package")
def chromium(tmp_path_factory):
    home = tmp_path_factory.mktemp("chromium")
    (home / "ca.pem").write_text(authority().certificate)
    with closing(Browser(home, home / "ca.pem")) as chromium:
        yield chromium


@pytest.fixture
def browser(chromium, console):
    """Signed in as the operator. A script's error or a breach of the policy fails the test."""
    chromium.enter(console.link())
    yield chromium
    chromium.driver.get("about:blank")
    assert chromium.complaints() == []
