"""What `marram host join` asks of a newcomer, with the installation's end in this process."""

from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace

import msgspec
import pytest

from marram.cloud.installation import Host, installation_of
from marram.cloud.joining import new_token
from marram.cloud.rack import found_rack
from marram.cloud.record import now
from marram.daemon.errors import UserError
from marram.daemon.joining.applying import Applicant
from marram.daemon.joining.inviting import Inviting
from marram.daemon.joining.messages import Application, Token
from marram.linux import network
from marram.store.formats import FORMAT_VERSION
from tests.support.cloud import Cloud

PASSED = "It went on to prepare the host."


@pytest.fixture
def join_from(tmp_path, marram, monkeypatch):
    """Joins an installation that has 192.168.1.64/26, from a host with these addresses."""

    def invite(tx):
        tx.update(installation_of(tx), lan_cidr="192.168.1.64/26")
        found_rack(tx, 7440)
        return new_token(tx, timedelta(minutes=5))

    def ask(self, kind, *, dry_run):
        about = {"name": self.name, "address": self.address, "zone": None, "clock": now()}
        asked = Application(format=FORMAT_VERSION, secret=secret, dry_run=dry_run, **about)
        inviting = Inviting(cloud.database, None, SimpleNamespace(cache=cloud.cache))
        return msgspec.convert(cloud.call(inviting._welcome(asked)), kind)

    def prepare_host(_):
        raise UserError(PASSED)

    def join(*addresses):
        held = [{"local": each, "prefixlen": 24, "scope": "global"} for each in addresses]
        link = {"ifname": "eth0", "mtu": 1500, "addr_info": held}
        monkeypatch.setattr(network, "ip_query", lambda *_: [link])
        token = Token("192.168.1.10", 7440, b"", secret).text()
        outcome = marram("host", "join", token, "--name", "two", "--address", addresses[0])
        assert cloud.read(lambda tx: tx.find(Host, name="two")) is None
        return outcome.err

    monkeypatch.setattr(Applicant, "_ask", ask)
    monkeypatch.setattr("marram.cli.host.prepare_host", prepare_host)
    monkeypatch.setattr("marram.daemon.joining.addresses.require_free_ports", lambda *_: None)
    monkeypatch.setattr("marram.daemon.site_identity.ip_query", lambda *_: [])
    monkeypatch.setattr("marram.daemon.founding.routes", list)
    with closing(Cloud(tmp_path)) as cloud:
        secret = cloud.transact(invite)
        yield join


def test_a_newcomer_must_be_on_the_lan_and_outside_its_block(join_from):
    assert "must be unused, but this host has 192.168.1.70" in join_from("192.168.1.70")
    assert "this host has 192.168.1.70" in join_from("192.168.1.11", "192.168.1.70")
    assert "a network that this host has an address in" in join_from("192.168.2.11")
    assert PASSED in join_from("192.168.1.11")
    assert PASSED in join_from("10.9.0.11", "192.168.1.11")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_is_read_from_a_file_however_it_was_saved(marram, home, tmp_path, encoding):
    file = tmp_path / "token"
    file.write_text(Token("192.168.1.10", 7440, b"", "secret").text() + "\r\n", encoding)
    home.state.mkdir()
    home.store_key.touch()  # It stops the command just after the token is read.
    assert "already holds an installation" in marram("host", "join", f"@{file}").err
