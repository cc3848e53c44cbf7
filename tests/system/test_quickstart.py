"""The quickstart as its user lives it, beside another installation, and the host afterwards."""

import json
import os
import shlex

import pytest

from tests.support.host_state import host_state
from tests.support.installation import CLONE, is_alive, run, until

USER = 65534
REAL_ACCOUNT = {
    ".aws/credentials": "[default]\naws_access_key_id = REAL\naws_secret_access_key = real\n",
    ".aws/config": "this would not even parse",
    ".kube/config": "nor: [would this",
}


@pytest.mark.timeout(900)
def test_from_the_quickstart_to_a_clean_host(new_installation, marram, internet):
    run("iptables-nft", "--policy", "FORWARD", "ACCEPT")  # a chain for Marram to add its rules to
    until(lambda: marram.site.scope in run("iptables-nft", "--list-rules"))
    before = host_state()
    mine = new_installation()
    for name, text in REAL_ACCOUNT.items():
        (mine.user_home / name).parent.mkdir(exist_ok=True)
        (mine.user_home / name).write_text(text)
    run("chown", "-R", str(USER), mine.user_home)
    files_before = contents(mine.user_home)

    sudo = mine.shell | {"SUDO_UID": str(USER), "SUDO_GID": str(USER)}
    sudo["CURL_CA_BUNDLE"] = "/etc/ssl/certs/ca-certificates.crt"  # as behind many a proxy
    for visit in (1, 2):
        output = run(CLONE / "scripts/quickstart", env=sudo, umask=0o077)
        assert f"This is visit {visit}." in output
    address = output.split()[-1]
    assert address.startswith("https://")

    nodes = as_user(mine, 'eval "$(marram env)"; kubectl get nodes --no-headers').splitlines()
    assert [line.split()[1] for line in nodes] == ["Ready", "Ready"]
    assert "ACTIVE" in as_user(mine, "marram cluster list")
    assert json.loads(as_user(mine, "marram status --json"))["pid"] != marram.status()["pid"]
    assert "sudo" in as_user(mine, "! marram down 2>&1")
    assert "Permission denied" in as_user(mine, f"! ls {mine.home.state} 2>&1")

    processes = mine.processes() | {mine.status()["pid"]}
    mine.marram("down")
    assert not mine.processes() and not any(map(is_alive, processes))
    assert host_state() == before
    mine.marram("up")
    page = until(lambda: as_user(mine, f"marram exec -- curl -sSf --max-time 5 {address}"), 180)
    assert "Hello" in page and "visit 1." not in page

    as_user(mine, "marram cluster create other --nodes 0")
    assert "of the claim visits" in as_user(mine, "marram cluster delete demo --yes 2>&1")
    assert [each["cluster"] for each in mine.status()["leftover_volumes"]] == ["demo"]
    assert [each["name"] for each in mine.status()["clusters"]] == ["other"]
    assert contents(mine.user_home) == files_before

    processes = mine.processes() | {mine.status()["pid"]}
    assert mine.marram("down", "--destroy", input="", check=False).returncode != 0
    mine.marram("down", "--destroy", "--yes")
    assert not mine.processes() and not any(map(is_alive, processes))
    assert host_state() == before
    assert not mine.home.root.exists()
    assert not [name for name, _, _ in os.walk("/sys/fs/cgroup") if mine.site.scope in name]
    assert marram.status()["running"]


def as_user(installation, script):
    """Runs without root. Folders above the clone that are closed to the user are masked."""
    closed = [folder for folder in (CLONE, *CLONE.parents) if not folder.stat().st_mode & 0o001]
    reveal = ""
    if closed:
        clone, top = shlex.quote(str(CLONE)), shlex.quote(str(closed[-1]))
        reveal = (
            f"cd {clone}; mount -t tmpfs -o mode=755 tmpfs {top}; for f in .venv src; do "
            f"mkdir -p {clone}/$f; mount --no-canonicalize --bind $f {clone}/$f; done; "
        )
    become = ("setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups")
    return run(
        *("unshare", "--mount", "sh", "-ec", reveal + 'cd /; exec "$@"', "sh"),
        *(*become, "bash", "-ec", script),
        env=installation.shell,
        umask=0o022,
    )


def contents(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}
