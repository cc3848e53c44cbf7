"""The units of `marram install-service`, under a real systemd in a sandbox."""

import json

import pytest

from tests.support.clusters import BUSYBOX
from tests.support.installation import Installation, until
from tests.support.systemd import SYSTEMD, Systemd
from tests.system.conftest import scratch_folder


@pytest.fixture
def host():
    if not SYSTEMD.exists():
        pytest.skip("This host has no systemd.")
    with scratch_folder() as folder:
        made = Systemd(Installation(folder))
        try:
            made.boot()
            yield made
        finally:
            print(made.log.read_text()[-10_000:])
            made.power_off()


@pytest.mark.slow
def test_a_restart_spares_the_workloads_a_shutdown_stops_them_and_a_boot_returns_them(host):
    unit, state = host.marram.site.scope, host.marram.home.state

    def show(name):
        return host.run("systemctl", "show", f"--property={name}", "--value", unit).strip()

    def service():
        return str(json.loads(host.run("marram", "status", "--json"))["pid"])

    def scopes():
        listing = host.run("systemctl", "show", "--property=Id,InvocationID", f"{unit}-*.scope")
        return sorted(listing.strip().split("\n\n")) if listing.strip() else []

    def kubectl(*arguments):
        return host.run("marram", "exec", "--", "kubectl", *arguments)

    def pod():
        """Changes when its container starts again."""
        return kubectl("exec", "kept", "--", "cut", "-d", " ", "-f22", "/proc/1/stat")

    host.run("marram", "install-service")
    host.run("marram", "up")
    assert show("MainPID") == service()
    host.run("marram", "cluster", "create", "kept", "--nodes=1")
    until(lambda: kubectl("run", "kept", f"--image={BUSYBOX}", "--", "sleep", "9999"))
    before = until(pod), scopes()
    assert len(before[1]) == 4, "the control plane, the node and two name servers"

    for command in (
        ("systemctl", "restart", unit),
        ("marram", "restart"),
        ("systemctl", "kill", "--signal=KILL", unit),
    ):
        old = service()
        host.run(*command)
        until(lambda: old != service() == show("MainPID"))  # noqa: B023
        assert (until(pod), scopes()) == before

    host.run("systemctl", "start", "--job-mode=replace-irreversibly", "shutdown.target")
    until(lambda: host.run("systemctl", "list-jobs", "--no-legend") == "")
    assert scopes() == []
    for console in state.glob("blobs/console/*"):
        assert console.read_text().endswith("marram: stopped\n")

    host.power_off()
    host.boot()
    assert until(pod) != before[0]

    host.run("marram", "down")
    assert (show("ActiveState"), scopes()) == ("inactive", [])
    host.run("marram", "down", "--destroy", "--yes")
    assert host.run("find", "/etc/systemd/system", "-name", "marram*") == ""
    assert host.run("systemctl", "list-units", "--no-legend", f"{unit}*") == ""
