"""Ranges of semantic versions, as a git source's `targetRevision` may have one."""

import re
from collections.abc import Iterable

_RELEASE = re.compile(r"v?(\d{1,9})\.(\d{1,9})\.(\d{1,9})")
_TERM = re.compile(r"(>=|<=|!=|[<>=~^]?)v?((?:\d{1,9}|[xX*])(?:\.(?:\d{1,9}|[xX*])){0,2})")


def is_exact(version: str) -> bool:
    return bool(re.fullmatch(_RELEASE.pattern + r"([-+][0-9A-Za-z.+-]+)?", version))


def newest_allowed(constraint: str, tags: Iterable[str]) -> str | None:
    """Takes `1.2.*`, `~1.2`, `^1.2`, comparisons and `||`. It chooses no pre-release."""
    tight = re.sub(r"(?<=[<>=~^]) +", "", constraint).replace(",", " ")
    ranges = [each.split() for each in tight.split("||") if each.split()]
    releases = {
        tuple(map(int, release.groups())): tag
        for tag in tags
        if (release := _RELEASE.fullmatch(tag))
    }
    allowed = [v for v in releases if any(all(_allows(t, v) for t in terms) for terms in ranges)]
    return releases[max(allowed)] if allowed else None


def _allows(term: str, version: tuple[int, ...]) -> bool:
    if not (parts := _TERM.fullmatch(term)):
        return False
    bound = tuple(map(int, re.findall(r"\d+", re.split(r"[xX*]", parts[2])[0])))
    head = version[: len(bound)]
    leading = next((n + 1 for n, number in enumerate(bound) if number), len(bound))
    return {
        "": head == bound,
        "=": head == bound,
        "!=": head != bound,
        ">": head > bound,
        ">=": head >= bound,
        "<": head < bound,
        "<=": head <= bound,
        "~": head >= bound and head[:2] == bound[:2],
        "^": head >= bound and head[:leading] == bound[:leading],
    }[parts[1]]
