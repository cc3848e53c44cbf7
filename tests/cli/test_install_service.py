"""tests/system/day_two/test_systemd.py runs these units under a real systemd."""

import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from marram.cli.install_service import install_service
from marram.daemon.units import tell_systemd_ready


def units(root):
    return sorted(root.glob("etc/systemd/system/*.service"))


def test_the_default_home_gets_plain_names_and_undo_removes_them(marram, tmp_path, monkeypatch):
    monkeypatch.setattr("marram.daemon.units.DEFAULT_HOME", str(tmp_path / "default"))
    monkeypatch.setenv("MARRAM_HOME", str(tmp_path / "default"))
    monkeypatch.setenv("MARRAM_REGION", "eu-west-1")
    root = tmp_path / "root"
    for _ in range(2):
        assert "does not have MARRAM_REGION" in marram("install-service", f"--root={root}").err
    workloads, service = units(root)
    assert (service.name, workloads.name) == ("marram.service", "marram-workloads.service")
    assert 'ExecStart="/opt/bin/marram" serve\n' in service.read_text()
    assert "ExecStop" not in service.read_text()
    assert 'ExecStop="/opt/bin/marram" down\n' in workloads.read_text()
    at_boot = service.parent / "multi-user.target.wants/marram.service"
    assert at_boot.readlink() == Path("/etc/systemd/system/marram.service")
    assert "Removed" in marram("install-service", f"--root={root}", "--undo").out
    assert list(root.rglob("*.service")) == []


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="This host has no systemd.")
def test_systemd_accepts_them_with_awkward_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("MARRAM_HOME", str(tmp_path / 'a "100%" $home'))
    monkeypatch.setattr(sys, "argv", [str(Path(sys.executable).with_name("marram"))])
    install_service(root=tmp_path / "root")
    found = units(tmp_path / "root")
    assert all(r"a \"100%%\" $home" in unit.read_text() for unit in found)
    result = subprocess.run(["systemd-analyze", "verify", *found], capture_output=True, text=True)
    assert (result.returncode, "marram" in result.stderr) == (0, False), result.stderr


def test_a_path_cannot_add_lines_to_a_unit(marram, tmp_path, monkeypatch):
    monkeypatch.setenv("MARRAM_HOME", str(tmp_path / "home\nUser=nobody"))
    assert "control character" in marram("install-service", f"--root={tmp_path}/root").err
    assert not (tmp_path / "root").exists()


def test_systemd_hears_when_the_service_is_ready(monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + systemd.getsockname()[1:].decode())
        tell_systemd_ready()
        assert systemd.recv(99) == b"READY=1"
