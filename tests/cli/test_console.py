import html
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest


@pytest.fixture
def opened(cloud, monkeypatch):
    addresses = []
    monkeypatch.setenv("BROWSER", "any")
    monkeypatch.setattr("webbrowser.open", addresses.append)
    return addresses


def test_the_browser_gets_the_link_in_a_file_that_only_its_user_can_read(marram, opened):
    link = marram("console").out.strip()
    (address,) = opened
    page = Path(url2pathname(urlsplit(address).path))
    assert link.startswith("https://console.") and link.rpartition("/")[2] not in address
    assert f'url={html.escape(link)}"' in page.read_text()
    assert page.stat().st_mode & 0o777 == 0o600


def test_print_only_opens_nothing(marram, opened):
    assert marram("console", "--print-only").out.startswith("https://console.")
    assert opened == []
