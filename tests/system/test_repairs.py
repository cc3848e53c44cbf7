"""What an operator, or another program on the host, takes away from a running installation."""

import os
import shutil
import signal

from marram.linux.network import links
from tests.support.installation import is_alive, run, until


def test_the_link_and_its_route_come_back(new_installation):
    marram = new_installation()
    marram.marram("up")
    for damage in ("link delete {}", "link set {} down", "route flush dev {}"):
        run("ip", *damage.format(marram.site.scope).split())
        until(lambda: marram.marram("status", check=False).returncode == 0, 20)
    until(lambda: marram.status()["waiting"] == [])


def test_a_file_that_was_cut_short_is_named(new_installation):
    marram = new_installation()
    marram.marram("up")
    marram.marram("down")
    for file, command in ((marram.home.connection_file, "status"), (marram.home.store_key, "up")):
        file.write_text("")
        assert marram.marram(command, check=False).stderr.startswith(f"marram: {file} is ")


def test_destroy_needs_neither_the_cache_nor_the_lock_file(new_installation):
    marram = new_installation()
    marram.marram("up")
    until(lambda: (marram.home.state / "runc/resolver/state.json").exists())
    pid = marram.status()["pid"]
    marram.home.lock.unlink()
    assert "was deleted while the service ran" in marram.marram("down", check=False).stderr
    os.kill(pid, signal.SIGKILL)
    until(lambda: not is_alive(pid))
    shutil.rmtree(marram.home.client)

    shell = marram.shell | {"MARRAM_CACHE": str(marram.user_home / "deleted")}
    run("marram", "down", "--destroy", "--yes", env=shell)
    assert marram.processes() == set()
    assert marram.site.scope not in links()
    assert not marram.home.root.exists()
