"""Whom a machine trusts: its key pair's holder over SSH, Marram, and the site's authorities."""

import os
import shutil
import subprocess
from pathlib import Path

from marram.guest.console import complain
from marram.guest.supervisor import Supervisor

USER = "ec2-user"
AUTHORIZED_KEYS = Path(f"/home/{USER}/.ssh/authorized_keys")
HOST_KEY = Path("/etc/ssh/ssh_host_ed25519_key")
SSHD = ["/usr/sbin/sshd", "-D", "-e", "-h", str(HOST_KEY), "-o", "PasswordAuthentication=no"]

AUTHORITY = Path("/usr/local/share/ca-certificates/marram.crt")
"""The host puts it here, where `update-ca-certificates` will keep finding it."""
SITE_AUTHORITIES = AUTHORITY.with_name("marram-site.crt")
TRUSTED = Path("/etc/ssl/certs/ca-certificates.crt")


def trust(site_authorities: bytes) -> None:
    """Those, and Marram's own for AWS's names. The site's from an earlier boot are dropped."""
    try:
        bundle = TRUSTED.read_bytes()
        if SITE_AUTHORITIES.exists():
            bundle = bundle.replace(SITE_AUTHORITIES.read_bytes(), b"")
        wanted = (AUTHORITY.read_bytes(), site_authorities)
        draft = TRUSTED.with_suffix(".draft")
        draft.write_bytes(bundle + b"".join(each for each in wanted if each not in bundle))
        draft.replace(TRUSTED)
        SITE_AUTHORITIES.write_bytes(site_authorities)
    except OSError as error:
        complain(f"cannot trust Marram's certificates: {error}")


def serve_ssh(supervisor: Supervisor, public_key: bytes) -> None:
    try:
        # As with cloud-init, what the user does to the keys after the first boot stays.
        if not (HOST_KEY.exists() and HOST_KEY.stat().st_size):
            _authorize(public_key)
            HOST_KEY.unlink(missing_ok=True)  # A power cut left it empty.
            generate = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(HOST_KEY)]
            subprocess.run(generate, check=True)
    except (OSError, LookupError, subprocess.CalledProcessError) as error:
        complain(f"cannot set up SSH: {error}")
        return
    Path("/run/sshd").mkdir(exist_ok=True)
    supervisor.start("sshd", SSHD)


def _authorize(public_key: bytes) -> None:
    AUTHORIZED_KEYS.parent.mkdir(0o700, exist_ok=True)
    with AUTHORIZED_KEYS.open("wb", buffering=0) as file:
        file.write(public_key)
        os.fsync(file)
    for path in (AUTHORIZED_KEYS.parent, AUTHORIZED_KEYS):
        shutil.chown(path, USER, USER)
