"""What an installation could leave on its host."""

import os
from pathlib import Path

from marram.linux.loop_devices import existing_devices
from tests.support.installation import run


def host_state():
    """Of this network and mount namespace."""
    return {
        "links": run("ip", "-brief", "address"),
        "routes": run("ip", "-4", "route", "show", "table", "all"),
        # The kernel adds a new link's IPv6 routes by itself, a second or two late.
        "IPv6 routes": [
            route
            for route in run("ip", "-6", "route", "show", "table", "all").splitlines()
            if "proto kernel" not in route
        ],
        "rules": run("nft", "--stateless", "list", "ruleset"),
        "hosts": sorted(Path("/etc/hosts").read_text().splitlines()),
        "mounts": Path("/proc/self/mounts").read_text(),
        "forwarding": run("ip", "-4", "netconf"),
    }


def cgroups_of(marram):
    return [name for name, _, _ in os.walk("/sys/fs/cgroup") if marram.site.scope in name]


def loop_devices_of(marram):
    files = (device.backing_file or "" for device in existing_devices())
    return [file for file in files if marram.site.scope in file or str(marram.home.root) in file]
