"""The bottom layer of every machine: Debian, with containerd, etcd and Python."""

import shutil
import subprocess
from pathlib import Path

from marram.images.errors import ImageError
from marram.images.recipes import DEBIAN_PACKAGES, DEBIAN_SUITE

_MODELS = "/usr/lib/python3/dist-packages/botocore/data"
_CALLED_SERVICES = ("acm", "ec2", "ecr", "elbv2", "sts")
_DPKG_OPTIONS = (
    "force-unsafe-io",
    "path-exclude=/usr/share/man/*",
    "path-exclude=/usr/share/info/*",
    "path-exclude=/usr/share/locale/*",
    "path-exclude=/usr/share/doc/*",
    "path-include=/usr/share/doc/*/copyright",
    f"path-exclude={_MODELS}/*/*/*",
    *(f"path-include={_MODELS}/{service}/*" for service in _CALLED_SERVICES),
)
_FROM_THE_HOST = ("etc/resolv.conf", "etc/hosts", "etc/hostname", "etc/machine-id")
_ADD_USER = 'chroot "$1" useradd --create-home --shell /bin/bash --uid 1000 ec2-user'
_LOG_LINES_SHOWN = 15


def build_debian(root: Path) -> None:
    if shutil.which("mmdebstrap") is None:
        advice = "Run `sudo apt-get install mmdebstrap debian-archive-keyring`."
        raise ImageError(f"mmdebstrap is not installed. {advice}")
    # In namespaces of its own, no mount or process of the build can outlive it.
    result = subprocess.run(
        [
            *("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
            *("mmdebstrap", "--mode=root", "--variant=essential", "--format=directory"),
            "--keyring=/usr/share/keyrings/debian-archive-keyring.gpg",  # Ubuntu does not trust it
            f"--include={','.join(DEBIAN_PACKAGES)}",
            *(f"--dpkgopt={option}" for option in _DPKG_OPTIONS),
            f"--customize-hook={_ADD_USER}",
            DEBIAN_SUITE,
            root,
        ],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        umask=0o022,
    )
    if result.returncode != 0:
        ending = "\n".join(result.stdout.splitlines()[-_LOG_LINES_SHOWN:])
        raise ImageError(f"mmdebstrap could not build Debian {DEBIAN_SUITE}. It ended:\n{ending}")

    for name in _FROM_THE_HOST:
        (root / name).unlink(missing_ok=True)
    for name in ("etc/resolv.conf", "etc/hosts"):  # mount points
        (root / name).touch()
        (root / name).chmod(0o644)
    for key in root.glob("etc/ssh/ssh_host_*"):  # Each machine makes its own.
        key.unlink()
    sudoers = root / "etc/sudoers.d/ec2-user"
    sudoers.write_text("ec2-user ALL=(ALL) NOPASSWD:ALL\n")
    sudoers.chmod(0o440)
