import re
from types import SimpleNamespace

import pytest

from marram.cloud.eks.records import Cluster, Member, authenticator_blob
from marram.host import log_shipping

GROUP = "/aws/eks/demo/cluster"


class Plane:
    """A cluster whose log files the test writes, and whose shipping passes it runs."""

    def __init__(self, site, folder, types):
        site.active_cluster(logging={"clusterLogging": [{"types": types, "enabled": True}]})
        self.cloud, self.folder = site.cloud, folder
        self.logs = site.cloud.client("logs")
        self.member = site.record(Member)
        self.logins = site.cloud.blobs.path(authenticator_blob(self.member.cluster_id))
        (folder / "var/log").mkdir(parents=True)

    def write(self, name, line):
        with (self.folder / "var/log" / name).open("a") as log:
            log.write(line + "\n")

    def ship(self):
        """With a new reconciler each time, as after a restart."""
        sandboxes = SimpleNamespace(folder=lambda id: self.folder)
        shipping = log_shipping.log_shipping(self.cloud.database, sandboxes, self.cloud.blobs)
        return self.cloud.call(shipping.reconcile(self.member.id))

    def events(self):
        return [
            (re.fullmatch(r"(.*)-[0-9a-f]{32}", event["logStreamName"])[1], event["message"])
            for event in self.logs.filter_log_events(logGroupName=GROUP)["events"]
        ]


@pytest.fixture
def plane(site, tmp_path):
    return Plane(site, tmp_path / "member", ["api", "audit", "authenticator"])


def test_enabled_types_are_shipped_once_to_their_streams(plane):
    for name in ("kube-apiserver.log", "audit.log", "kube-scheduler.log"):
        plane.write(name, f"in {name}")
    plane.ship()
    plane.logins.write_text("granted\n")
    plane.ship()
    plane.ship()
    assert plane.events() == [
        ("kube-apiserver", "in kube-apiserver.log"),
        ("kube-apiserver-audit", "in audit.log"),
        ("authenticator", "granted"),
    ]


def test_with_no_type_enabled_nothing_is_read_or_polled(site, plane):
    site.change(Cluster, log_types=())
    plane.write("audit.log", "one")
    assert plane.ship().again_in is None
    assert plane.logs.describe_log_groups()["logGroups"] == []


def test_the_group_is_made_again_unless_the_cluster_is_being_deleted(site, plane):
    for line in ("one", "two"):
        plane.write("audit.log", line)
        plane.ship()
        assert plane.events() == [("kube-apiserver-audit", line)]
        plane.logs.delete_log_group(logGroupName=GROUP)
    site.cloud.transact(lambda tx: tx.update(tx.find(Cluster), deleting=True))
    plane.write("audit.log", "three")
    plane.ship()
    assert plane.logs.describe_log_groups()["logGroups"] == []


def test_logins_are_trimmed_once_shipped_and_go_with_the_cluster(site, plane, monkeypatch):
    monkeypatch.setattr(log_shipping, "MAX_LOGIN_BYTES", 5)
    plane.logins.write_text("granted\n")
    plane.ship()
    assert plane.logins.read_text() == ""
    plane.logins.write_text("no\n")
    while plane.ship().again_in == 0:
        pass
    assert [message for _, message in plane.events()] == ["granted", "no"]
    site.delete_cluster()
    site.until(lambda: not plane.logins.exists())
    assert len(plane.events()) == 2
