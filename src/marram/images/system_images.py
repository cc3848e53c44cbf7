"""The container images that every node has with no registry in reach."""

import subprocess
from pathlib import Path

from marram.images.oci import File, Folder, Image, Link, Tree

_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def system_images(debian: Path) -> list[Image]:
    return [_pause(debian / "usr/bin/catatonit"), _busybox(debian / "usr/bin/busybox"), _node_usr()]


def _pause(catatonit: Path) -> Image:
    tree = {"pause": File(catatonit.read_bytes(), 0o755)}
    config = {"Entrypoint": ["/pause", "-P"], "User": "65535:65535"}
    return Image("marram.internal/pause:1", tree, config)


def _busybox(busybox: Path) -> Image:
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    tree: Tree = {
        **{name: Folder() for name in ("bin", "etc", "usr", "var", "var/www")},
        **{f"bin/{applet}": Link("busybox") for applet in applets},
        "bin/busybox": File(busybox.read_bytes(), 0o755),
        "usr/bin": Link("../bin"),
        "etc/passwd": File(b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"),
        "etc/group": File(b"root:x:0:\nnogroup:x:65534:\n"),
        "root": Folder(0o700),
        "tmp": Folder(0o1777),
    }
    return Image("marram.internal/busybox:1", tree, {"Cmd": ["sh"], "Env": [_PATH]})


def _node_usr() -> Image:
    """A root for pods that mount the node's /usr, so that its programs need no second copy."""
    links = {name: Link(f"usr/{name}") for name in ("bin", "sbin", "lib", "lib64")}
    return Image("marram.internal/node-usr:1", {"usr": Folder(), **links}, {"Env": [_PATH]})
