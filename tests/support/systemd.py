"""This host's systemd as the first process of a sandbox, with none of this host's units.

It has namespaces and cgroups of its own, and can change no kernel setting.
"""

import os
import sys
from pathlib import Path
from unittest import mock

from marram.linux import runc
from marram.linux.loop_devices import CONTROL
from marram.linux.loop_ranges import LoopRange
from marram.linux.namespaces import Namespace
from marram.linux.oci import Spec, oci_config
from tests.support.installation import CLONE, run, until

SYSTEMD = Path("/usr/lib/systemd/systemd")
NAME = "systemd"
TARGETS = ("sysinit", "basic", "multi-user", "shutdown")
BOOT = f"""
for n in $(seq 0 255); do mknod /dev/loop$n b 7 $n; done
mount --make-rshared /
exec env container=test {SYSTEMD} --unit=multi-user.target
"""


class Systemd:
    def __init__(self, marram):
        self.marram, self.folder = marram, marram.user_home / "systemd"
        self.log = marram.user_home / "units.log"
        self.runc = runc.Runc(marram.site.cache.runc, self.folder / "runc", f"test-{os.getpid()}")
        self.network = Namespace(self.folder / "network")
        files = {
            "image/etc/passwd": "root:x:0:0::/root:/bin/sh\n",
            "image/etc/hosts": "127.0.0.1 localhost\n",
            "image/etc/os-release": "ID=test\n",
            "image/tmp/.keep": "",
            "units/service.d/log.conf": f"[Service]\nStandardOutput=append:{self.log}\n",
            **{f"units/{name}.target": "[Unit]\nDefaultDependencies=no\n" for name in TARGETS},
        }
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        for name in ("bin", "sbin", "lib", "lib64"):
            (self.folder / "image" / name).symlink_to(f"usr/{name}")
        (self.folder / "empty").mkdir()

    def boot(self):
        marram, cache = self.marram, self.marram.site.cache
        cache.layers(None)
        shared = {Path("/usr"), Path(sys.base_prefix), Path(sys.prefix), CLONE, cache.root}
        self.network.create()
        spec = Spec(
            command=("sh", "-ec", BOOT),
            layers=(self.folder / "image",),
            hostname=NAME,
            network=self.network.path,
            console=self.log,
            generation="",
            privileged=True,
            folders={str(marram.user_home.parent): marram.user_home.parent},
            read_only={str(path): path for path in sorted(shared)}
            | {"/usr/lib/systemd/system": self.folder / "units"}
            | {"/usr/lib/systemd/system-generators": self.folder / "empty"},
            nodes={str(CONTROL): CONTROL},
        )
        with mock.patch.object(runc, "oci_config", _with_loop_devices):
            self.runc.start(NAME, self.folder, spec)
        until(lambda: self.run("systemctl", "is-active", "multi-user.target"))

    def run(self, *command, **options):
        shell = (f"--env={name}={value}" for name, value in self.marram.shell.items())
        return run(*self.runc.command("exec", *shell, NAME, *command), **options)

    def power_off(self):
        self.runc.delete(NAME)
        self.network.delete()
        for folder in self.marram.home.state.glob("sandboxes/*"):
            if loops := LoopRange.of(f"{self.marram.site.scope}-{folder.name}"):
                loops.release()


def _with_loop_devices(*arguments):
    config = oci_config(*arguments)
    every = {"allow": True, "type": "b", "major": 7, "access": "rwm"}
    config["linux"]["resources"]["devices"].append(every)
    return config
