import json
import os

import pytest

from marram.daemon import requirements


@pytest.fixture
def host(tmp_path, monkeypatch, cache):
    """A healthy host made of files. Writing to one changes what the doctor sees."""

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    write("proc/filesystems", "\text4\nnodev\toverlay\n")
    write("proc/self/mounts", "/dev/sda / ext4 rw 0 0\n")
    write("proc/sys/fs/inotify/max_user_instances", "1024\n")
    write("cgroup/cgroup.controllers", "cpuset cpu io memory pids\n")
    for program in ("fsfreeze", "ip", "mkfs.ext4", "mount", "nft", "nsenter", "unshare"):
        write(f"bin/{program}", "#!/bin/sh\n")
    os.environ["PATH"] = str(tmp_path / "bin")
    for name, folder in {"_PROC": "proc", "_CGROUPS": "cgroup", "_MODULES": "modules"}.items():
        monkeypatch.setattr(requirements, name, tmp_path / folder)
    write("loop-control", "")
    monkeypatch.setattr(requirements, "_LOOP_CONTROL", tmp_path / "loop-control")
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr("platform.release", lambda: "5.13.0-52-generic")
    return write


@pytest.fixture
def doctor(marram, host):
    """Gives the findings that are not ok, but for the real disk's and memory's."""

    def run():
        outcome = marram("doctor", "--json")
        found = {each["name"]: each for each in json.loads(outcome.out) if each["level"] != "ok"}
        assert outcome.code == int(any(each["level"] == "error" for each in found.values()))
        return {
            name: f"{each['level']}: {each['detail']} {each['remedy']}"
            for name, each in found.items()
            if name not in ("disk", "memory")
        }

    return run


def test_a_healthy_host_has_no_findings(doctor):
    assert doctor() == {}


@pytest.mark.parametrize(
    ("file", "text", "name", "level", "says"),
    [
        ("proc/filesystems", "\text4\n", "overlay", "error", "modprobe overlay"),
        ("proc/self/mounts", "x / overlay rw 0 0\n", "home", "error", "is on overlay"),
        ("cgroup/cgroup.controllers", "cpu pids\n", "cgroups", "error", "lacks cpuset, memory"),
        ("bin/nft", "#!/bin/sh\necho Not supported >&2; exit 1", "nftables", "error", "Not supp"),
        ("proc/sys/fs/inotify/max_user_instances", "128", "inotify", "advice", "instances=1024"),
    ],
)
def test_each_lack_is_named(doctor, host, file, text, name, level, says):
    host(file, text)
    found = doctor()
    assert list(found) == [name]
    assert found[name].startswith(level)
    assert says in found[name]


def test_the_nearest_mount_decides_the_homes_file_system(doctor, host, home):
    point = str(home.root).replace(" ", r"\040")
    host("proc/self/mounts", f"a / ext4 rw 0 0\nb {point} nfs4 rw 0 0\nc {point}x xfs rw 0 0\n")
    assert "is on nfs4" in doctor()["home"]


def test_overlay_may_be_a_module_that_is_not_loaded_yet(doctor, host):
    host("proc/filesystems", "\text4\n")
    host("modules/kernel/fs/overlayfs/overlay.ko.zst", "")
    assert doctor() == {}


def test_cgroup_v1_needs_its_own_controllers(doctor, host, tmp_path):
    (tmp_path / "cgroup/cgroup.controllers").unlink()
    for name in ("cpu", "cpuacct", "cpuset", "memory", "pids", "freezer"):
        (tmp_path / "cgroup" / name).mkdir()
    assert "v1" in doctor()["cgroups"]
    (tmp_path / "cgroup/devices").mkdir()
    assert doctor() == {}


def test_a_missing_program_names_its_package(doctor, tmp_path):
    (tmp_path / "bin/ip").unlink()
    (tmp_path / "bin/fsfreeze").unlink()
    assert "apt-get install iproute2 util-linux" in doctor()["programs"]


@pytest.mark.parametrize(
    ("release", "level", "says"),
    [("5.4.0-200-generic", "error", "loop devices"), ("5.10.0-33-amd64", "advice", "kube-proxy")],
)
def test_an_old_kernel_is_told_what_fails_on_it(doctor, monkeypatch, release, level, says):
    monkeypatch.setattr("platform.release", lambda: release)
    finding = doctor()["kernel"]
    assert finding.startswith(level) and says in finding and "Boot Linux 5.13 or later" in finding


def test_an_empty_cache_is_an_error_only_if_it_cannot_be_filled(doctor, host, tmp_path):
    os.environ["MARRAM_CACHE"] = str(tmp_path / "empty")
    assert doctor()["cache"].startswith("error")
    host("bin/mmdebstrap", "")
    assert doctor()["cache"].startswith("advice")


def test_a_user_is_told_to_use_sudo(marram, host, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    outcome = marram("doctor")
    assert outcome.code == 1
    assert "Run this command with sudo." in outcome.out


def test_disks_need_loop_devices(doctor, tmp_path):
    (tmp_path / "loop-control").unlink()
    assert "modprobe loop" in doctor()["loop"]
