"""The guest layer: the part of Marram that runs inside nodes, compiled for the node's Python."""

import hashlib
import subprocess
from functools import cache
from pathlib import Path

from marram.images.recipes import DEBIAN, Recipe

_PACKAGE = Path(__file__).parent.parent
_SHARED = (
    "__init__.py",
    "kube/__init__.py",
    "kube/client.py",
    "kube/documents.py",
    "kube/events.py",
    "kube/finalizers.py",
    "kube/kubeconfig.py",
    "kube/mirror.py",
    "kube/objects.py",
    "kube/ownership.py",
    "linux/__init__.py",
    "linux/loop_devices.py",
    "linux/balancing.py",
    "linux/gpus.py",
    "linux/pci.py",
    "linux/programs.py",
    "reconcile/__init__.py",
    "reconcile/queue.py",
    "wire/__init__.py",
    "wire/errors.py",
    "wire/sigv4.py",
    "wire/eks_token.py",
)
_INSTALLED_AT = "usr/lib/python3/dist-packages/marram"


@cache
def _sources() -> dict[str, bytes]:
    """Read once, so that a running service is not affected by a changing checkout."""
    whole = (path for name in ("guest", "gitops") for path in (_PACKAGE / name).rglob("*"))
    guest = (path for path in whole if "__pycache__" not in path.parts)
    paths = sorted([*guest, *(_PACKAGE / name for name in _SHARED)])
    return {str(path.relative_to(_PACKAGE)): path.read_bytes() for path in paths if path.is_file()}


@cache
def guest_recipe() -> Recipe:
    files = (f"{name} {hashlib.sha256(text).hexdigest()}" for name, text in _sources().items())
    return Recipe("guest", 1, (DEBIAN.folder_name, *files))


def build_guest(root: Path, debian: Path) -> None:
    for name, content in _sources().items():
        target = root / _INSTALLED_AT / name
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
        target.chmod(0o755 if content.startswith(b"#!") else 0o644)

    # Through its own loader, the image's Python runs with no chroot and no mount.
    libraries = debian / "usr/lib/x86_64-linux-gnu"
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    python = [debian / "usr/bin/python3", "-I", "-S", "-B"]
    compile_all = ["-m", "compileall", "-q", "--invalidation-mode=unchecked-hash", "-p", "/", "-s"]
    subprocess.run([*map(str, loader + python), *compile_all, root, root], check=True)
