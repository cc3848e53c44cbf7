"""Whom a machine trusts: its key pair's holder over SSH, and Marram under AWS's host names."""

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
TRUSTED = Path("/etc/ssl/certs/ca-certificates.crt")


def trust_marram() -> None:
    try:
        if (certificate := AUTHORITY.read_bytes()) not in TRUSTED.read_bytes():
            with TRUSTED.open("ab") as bundle:
                bundle.write(certificate)
    except OSError as error:
        complain(f"cannot trust Marram's certificates: {error}")


def serve_ssh(supervisor: Supervisor, public_key: bytes) -> None:
    try:
        # As with cloud-init, what the user does to the keys after the first boot stays.
        if not HOST_KEY.exists():
            _authorize(public_key)
            generate = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(HOST_KEY)]
            subprocess.run(generate, check=True)
    except (OSError, LookupError, subprocess.CalledProcessError) as error:
        complain(f"cannot set up SSH: {error}")
        return
    Path("/run/sshd").mkdir(exist_ok=True)
    supervisor.start("sshd", SSHD)


def _authorize(public_key: bytes) -> None:
    AUTHORIZED_KEYS.parent.mkdir(0o700, exist_ok=True)
    AUTHORIZED_KEYS.write_bytes(public_key)
    for path in (AUTHORIZED_KEYS.parent, AUTHORIZED_KEYS):
        shutil.chown(path, USER, USER)
