"""What Marram needs of its host. The checks change nothing, and take milliseconds."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from marram.daemon.settings import Settings
from marram.host.gpus import describe_gpus
from marram.images.cache import Cache
from marram.images.recipes import DEBIAN
from marram.images.releases import ARCHITECTURE
from marram.linux.gpus import Devices

_PROC = Path("/proc")
_CGROUPS = Path("/sys/fs/cgroup")
_LOOP_CONTROL = Path("/dev/loop-control")
_MODULES = Path("/lib/modules") / platform.release()
_GIB = 1 << 30

_LEAST_KERNEL = (5, 8)
"""The first that binds a loop device and labels it in one step."""
_KUBE_PROXY_KERNEL = (5, 13)
"""On an older one, kube-proxy refuses its nftables mode."""
_PACKAGES = {
    "fsfreeze": "util-linux",
    "ip": "iproute2",
    "mkfs.ext4": "e2fsprogs",
    "mount": "mount",
    "nft": "nftables",
    "nsenter": "util-linux",
    "unshare": "util-linux",
}
_CONTROLLERS_V2 = ("cpu", "cpuset", "memory", "pids")
_CONTROLLERS_V1 = (*_CONTROLLERS_V2, "cpuacct", "devices", "freezer")
_NO_UPPER_LAYER = re.compile(r"overlay|nfs4?|cifs|smb3|9p|vboxsf|v?fat|exfat|ecryptfs|fuse.*")
_INOTIFY_EACH = 8  # for a control plane, and for a node
_INOTIFY_ADVISED = 1024
_DISK_ADVISED_GIB = 5
_MEMORY_ADVISED_GIB = 3


@dataclass(frozen=True)
class Finding:
    name: str
    level: Literal["ok", "advice", "error"]
    detail: str
    remedy: str = ""


def check_host(settings: Settings) -> list[Finding]:
    return [
        _root(),
        _architecture(),
        _kernel(),
        _programs(),
        _overlay(),
        _loop_devices(),
        _home(settings.home.root),
        _cgroups(),
        _nftables(),
        _inotify(),
        _disk(settings.home.root),
        _memory(),
        _cache(Cache(settings.cache)),
        *_gpus(settings.devices),
    ]


def _root() -> Finding:
    if os.geteuid() == 0:
        return Finding("root", "ok", "This is root.")
    return Finding("root", "error", "Changing the host needs root.", "Run this command with sudo.")


def _architecture() -> Finding:
    machine = platform.machine()
    if machine == ARCHITECTURE:
        return Finding("architecture", "ok", f"This host is {machine}.")
    detail = f"This host is {machine}, and the node image is for {ARCHITECTURE} only."
    return Finding("architecture", "error", detail, f"Use an {ARCHITECTURE} host.")


def _kernel() -> Finding:
    release, advised = platform.release(), ".".join(map(str, _KUBE_PROXY_KERNEL))
    version = tuple(map(int, re.findall("[0-9]+", release)[:2]))
    if version >= _KUBE_PROXY_KERNEL:
        return Finding("kernel", "ok", f"This is Linux {release}.")
    remedy = f"Boot Linux {advised} or later."
    if version < _LEAST_KERNEL:
        detail = f"This is Linux {release}, which is too old for machines' loop devices."
        return Finding("kernel", "error", detail, remedy)
    # Virtual machines have their own kernel, so this must not keep the service from starting.
    detail = f"This is Linux {release}. On container machines, kube-proxy and Services fail."
    return Finding("kernel", "advice", detail, remedy)


def _programs() -> Finding:
    missing = [program for program in _PACKAGES if not _find(program)]
    if not missing:
        return Finding("programs", "ok", f"Found {', '.join(_PACKAGES)}.")
    packages = " ".join(sorted({_PACKAGES[program] for program in missing}))
    detail = f"Not on PATH: {', '.join(missing)}."
    return Finding("programs", "error", detail, f"Run `sudo apt-get install {packages}`.")


def _overlay() -> Finding:
    loaded = "overlay" in (_PROC / "filesystems").read_text().split()
    if loaded or any(_MODULES.glob("kernel/fs/overlayfs/overlay.ko*")):
        return Finding("overlay", "ok", "The kernel has overlay mounts.")
    remedy = "Run `sudo modprobe overlay`, or use a kernel with CONFIG_OVERLAY_FS."
    return Finding("overlay", "error", "The kernel has no overlay file system.", remedy)


def _loop_devices() -> Finding:
    if _LOOP_CONTROL.exists():
        return Finding("loop", "ok", "The kernel has loop devices.")
    detail = f"There is no {_LOOP_CONTROL}, and each machine's disk is a loop device."
    remedy = "Run `sudo modprobe loop`. In a container, bind the host's /dev."
    return Finding("loop", "error", detail, remedy)


def _home(home: Path) -> Finding:
    kind = _file_system(home)
    if not _NO_UPPER_LAYER.fullmatch(kind):
        return Finding("home", "ok", f"{home} is on {kind}.")
    detail = f"{home} is on {kind}, which cannot hold a machine's writable layer."
    return Finding("home", "error", detail, "Set MARRAM_HOME to a folder on ext4, XFS or Btrfs.")


def _cgroups() -> Finding:
    listing = _CGROUPS / "cgroup.controllers"
    if listing.exists():
        version, missing = 2, set(_CONTROLLERS_V2) - set(listing.read_text().split())
    else:
        version, missing = 1, {name for name in _CONTROLLERS_V1 if not (_CGROUPS / name).is_dir()}
    if not missing:
        return Finding("cgroups", "ok", f"cgroup v{version} has every controller that nodes need.")
    detail = f"cgroup v{version} at {_CGROUPS} lacks {', '.join(sorted(missing))}."
    remedy = "Enable them on the kernel's command line, or delegate them to this container."
    return Finding("cgroups", "error", detail, remedy)


def _nftables() -> Finding:
    nft = _find("nft")
    if nft is None or os.geteuid() != 0:
        return Finding("nftables", "advice", "Not checked, as that takes root and nft.")
    listing = subprocess.run([nft, "list", "tables"], capture_output=True, text=True)
    if listing.returncode == 0:
        return Finding("nftables", "ok", "The kernel has nftables.")
    detail = f"`nft list tables` failed: {' '.join(listing.stderr.split())}"
    remedy = "Use a kernel with CONFIG_NF_TABLES. In a container, grant CAP_NET_ADMIN."
    return Finding("nftables", "error", detail, remedy)


def _inotify() -> Finding:
    limit = int((_PROC / "sys/fs/inotify/max_user_instances").read_text())
    detail = f"The limit of {limit} instances is enough for {limit // _INOTIFY_EACH} nodes at most."
    if limit >= _INOTIFY_ADVISED:
        return Finding("inotify", "ok", detail)
    detail += " Clusters and pods use them too. With none left, a node's containerd runs no pods."
    remedy = f"Run `sudo sysctl fs.inotify.max_user_instances={_INOTIFY_ADVISED}`."
    return Finding("inotify", "advice", detail, remedy)


def _disk(home: Path) -> Finding:
    existing = next(folder for folder in (home, *home.parents) if os.access(folder, os.F_OK))
    free = shutil.disk_usage(existing).free / _GIB
    detail = f"{free:.1f} GiB is free for {home}."
    if free >= _DISK_ADVISED_GIB:
        return Finding("disk", "ok", detail)
    remedy = f"Keep {_DISK_ADVISED_GIB} GiB free: each node has its own copy of what it pulls."
    return Finding("disk", "advice", detail, remedy)


def _memory() -> Finding:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / _GIB
    detail = f"This host has {total:.1f} GiB."
    if total >= _MEMORY_ADVISED_GIB:
        return Finding("memory", "ok", detail)
    remedy = f"Allow {_MEMORY_ADVISED_GIB} GiB for a two-node cluster and its pods."
    return Finding("memory", "advice", detail, remedy)


def _cache(cache: Cache) -> Finding:
    if minors := cache.minors():
        return Finding("cache", "ok", f"{cache.root} has Kubernetes {', '.join(minors)}.")
    detail = f"{cache.root} has no node image."
    if cache.has(DEBIAN) or _find("mmdebstrap"):
        return Finding("cache", "advice", detail, "Run `sudo marram setup`.")
    remedy = "Run `sudo apt-get install mmdebstrap debian-archive-keyring`, then `marram setup`."
    return Finding("cache", "error", f"{detail} Building one takes mmdebstrap.", remedy)


def _find(program: str) -> str | None:
    """Looks where root would, since an ordinary user's PATH lacks the sbin folders."""
    path = os.environ.get("PATH", os.defpath)
    return shutil.which(program, path=path if os.geteuid() == 0 else f"{path}:/usr/sbin:/sbin")


def _file_system(path: Path) -> str:
    kinds = {}
    for line in (_PROC / "self/mounts").read_text(errors="replace").splitlines():
        _, point, kind, *_ = line.split(" ")
        kinds[Path(point.replace(r"\040", " "))] = kind
    return next((kinds[folder] for folder in (path, *path.parents) if folder in kinds), "unknown")


def _gpus(devices: Devices) -> Iterator[Finding]:
    gpus = describe_gpus(devices)
    for address in sorted(set(devices.named or ()) - {gpu.address for gpu in gpus}):
        detail = f"The setting `gpus` names {address}, where there is no NVIDIA or AMD GPU."
        yield Finding("gpu", "advice", detail, "`lspci -D` lists the addresses.")
    for gpu in gpus:
        problems = {"container machines": gpu.container_problem, "virtual machines": gpu.vm_problem}
        uses = (f"Not for {who}: {why}." if why else f"For {who}." for who, why in problems.items())
        detail = " ".join([f"{gpu.address} is an {gpu.vendor.upper()} {gpu.model}.", *uses])
        yield Finding("gpu", "advice" if all(problems.values()) else "ok", detail)
