"""Images' names, spelled out as containerd spells them."""

import re
from dataclasses import dataclass

from marram.images.errors import ImageError

DOCKER_HUB = "docker.io"
MAX_NAME_LENGTH = 255

_LABEL = r"[a-z0-9]+(?:-+[a-z0-9]+)*"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
HOST = re.compile(rf"{_LABEL}(?:\.{_LABEL})*(?::[0-9]{{1,5}})?")
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_REST = re.compile(
    rf"({_PART}(?:/{_PART})*)(?::(\w[\w.-]{{0,127}}))?(?:@({DIGEST.pattern}))?", re.ASCII
)


@dataclass(frozen=True)
class Reference:
    repository: str
    """With its registry, as in `docker.io/library/nginx`."""
    tag: str | None
    digest: str | None

    def __str__(self) -> str:
        return f"{self.repository}:{self.tag}" if self.tag else f"{self.repository}@{self.digest}"


def canonical_registry(host: str) -> str:
    return DOCKER_HUB if host in ("index.docker.io", "registry-1.docker.io") else host


def is_registry(first_part: str) -> bool:
    """Whether a name that begins so names its registry, rather than a user of Docker Hub."""
    return first_part == "localhost" or "." in first_part or ":" in first_part


def parse_reference(name: str) -> Reference:
    host, slash, rest = name.partition("/")
    if not (slash and is_registry(host)):
        host, rest = DOCKER_HUB, name
    match = _REST.fullmatch(rest)
    if not (match and HOST.fullmatch(host)) or len(host) + len(match[1]) >= MAX_NAME_LENGTH:
        raise ImageError(
            f"{name[:MAX_NAME_LENGTH]!r} is not an image's name, such as nginx:1.27 or "
            "ghcr.io/team/app:v2. Only the tag may have capitals."
        )
    path, tag, digest = match.groups()
    host = DOCKER_HUB if host == "index.docker.io" else host
    if host == DOCKER_HUB and "/" not in path:
        path = f"library/{path}"
    return Reference(f"{host}/{path}", tag or (None if digest else "latest"), digest)
