"""The many spellings of one repository's URL."""

import re

_SCP_STYLE = re.compile(r"([^/@:]+@[^/:]+):(.*)")
_PARTS = re.compile(r"(?:[a-z0-9+]+://)?(?:[^/]*@)?([^/]*)(.*)", re.DOTALL)


def normalized(url: str) -> str:
    """As Argo CD compares them. The protocol still counts."""
    url = url.strip().lower().rstrip("/").removesuffix(".git")
    if scp := _SCP_STYLE.fullmatch(url):
        return f"{scp[1]}/{scp[2].lstrip('/')}"
    return url.removeprefix("ssh://")


def same_repository(one: str, other: str) -> bool:
    """Whichever the protocol and the user."""
    return _host_and_path(one) == _host_and_path(other)


def host_of(url: str) -> str:
    """With its port."""
    return _host_and_path(url)[0]


def without_password(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s:]*:[^/@\s]*@", "", text)


def _host_and_path(url: str) -> tuple[str, str]:
    parts = _PARTS.fullmatch(normalized(url))
    assert parts
    return re.sub(r":(22|443)$", "", parts[1]), parts[2]
