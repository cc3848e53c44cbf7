"""What `marram restart` refuses while the service still runs."""

import asyncio

import pytest

from marram.cloud.installation import Host
from marram.daemon.errors import UserError
from marram.daemon.founding import found
from marram.daemon.records import open_records
from marram.daemon.settings import load_settings

STOPPED = "It went on to stop the service."
STORAGE = 'object_storage = {endpoint = "http://a.test", bucket = "bucket", access_key_id = "id", '


@pytest.fixture
def restart(marram, home, monkeypatch):
    """On the first or the second host of a rack."""

    def found_two(tx):
        found(tx, load_settings(), "")
        first = tx.update(tx.find(Host), address="192.168.1.10")
        return first, tx.put(Host(id="host-z", memory_mib=1, reserved_fraction=1))

    async def install():
        async with open_records(home) as database:
            return await database.transact(found_two)

    def stop_service(_):
        raise UserError(STOPPED)

    def run(settings, host=0):
        home.host_id_file.write_text(hosts[host].id)
        home.settings_file.write_text(settings)
        return marram("restart").err

    monkeypatch.setattr("marram.daemon.founding.routes", list)
    monkeypatch.setattr("marram.cli.service.prepare_host", load_settings)
    monkeypatch.setattr("marram.daemon.shutdown.stop_service", stop_service)
    hosts = asyncio.run(install())
    return run


def test_a_wrong_setting_does_not_cost_the_service(restart):
    for settings, cause in {
        'public_cidr = "100.100.0.0/20"': "public_cidr cannot be changed",
        'domain = "lab.example.test"': "domain cannot be changed",
        'address = "192.168.1.11"': "know this one at 192.168.1.10",
        'proxy = "socks5://a.test"': "proxy is not an http",
        STORAGE + 'secret_access_key_file = "gone"}': "No such file",
    }.items():
        assert cause in restart(settings).partition("marram.toml, line 1: ")[2]
    assert STOPPED in restart('address = "192.168.1.10"\n' + STORAGE + 'secret_access_key = "a"}')


def test_the_settings_for_all_hosts_count_only_on_the_oldest(restart):
    assert STOPPED in restart('proxy = "socks5://a.test"', host=1)
