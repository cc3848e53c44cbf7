"""Makes this host's programs trust the installation's authority, and takes that back.

Each path is noted before it is made, so undoing needs no service and removes nothing else.
"""

import json
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from marram.daemon.errors import UserError
from marram.daemon.home import Home
from marram.linux.durable import write_durably

SYSTEM_FOLDER = Path("/usr/local/share/ca-certificates")
DOCKER_FOLDER = Path("/etc/docker/certs.d")
"""Podman, skopeo and Buildah read it too."""

_UPDATE = Path("/usr/sbin/update-ca-certificates")
_SYSTEM_LIST = Path("/etc/ca-certificates.conf")


def add_trust(home: Home, domain: str, certificate: str, registries: Iterable[str]) -> None:
    if not (_UPDATE.exists() and _SYSTEM_LIST.exists()):
        raise UserError(
            f"This host lacks Debian's ca-certificates. Add {home.ca_certificate} to its trust "
            "store by hand."
        )
    folders = [SYSTEM_FOLDER, *(DOCKER_FOLDER / registry for registry in registries)]
    files = [folder / f"{domain}.crt" for folder in folders]
    missing = {parent for file in files for parent in file.parents if not parent.exists()}
    write_durably(_ledger(home), json.dumps(sorted(map(str, {*_made(home), *missing, *files}))))
    for folder in sorted(missing):
        folder.mkdir()
        folder.chmod(0o755)
    for file in files:
        file.write_text(certificate)
        file.chmod(0o644)
    _update_system()


def remove_trust(home: Home) -> bool:
    """Whether there was any."""
    made = _made(home)
    if not made:
        return False
    for path in sorted(made, reverse=True):
        if path.is_dir():
            with suppress(OSError):  # Someone else has put a file in it.
                path.rmdir()
        else:
            path.unlink(missing_ok=True)
    # Only for an authority that is deselected does the tool remove its links, and tell its hooks.
    deselected = "".join(f"\n!{path.name}\n" for path in made if path.parent == SYSTEM_FOLDER)
    with NamedTemporaryFile() as listing:
        listing.write(_SYSTEM_LIST.read_bytes() + deselected.encode())
        listing.flush()
        _update_system("--certsconf", listing.name)
    _ledger(home).unlink()
    return True


def _ledger(home: Home) -> Path:
    return home.state / "trust.json"


def _made(home: Home) -> list[Path]:
    ledger = _ledger(home)
    return list(map(Path, json.loads(ledger.read_text()))) if ledger.exists() else []


def _update_system(*options: str) -> None:
    result = subprocess.run(
        [_UPDATE, *options], stdin=subprocess.DEVNULL, capture_output=True, text=True, umask=0o022
    )
    if result.returncode != 0:
        raise UserError(f"{_UPDATE.name} failed: {result.stderr.strip()}")
