"""Waits on clusters and node groups, and shows their health issues meanwhile."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from marram.assembly.errors import AssemblyError
from marram.assembly.progress import Progress

Description = Mapping[str, Any]

_PATIENCE_SECONDS = 15 * 60
_EAGER_SECONDS = 30


def wait_until_active(
    subject: str, look: Callable[[], Description | None], progress: Progress
) -> Description:
    found = _wait_while(("CREATING", "UPDATING"), subject, look, progress)
    if found is None:
        raise AssemblyError(f"{subject} was deleted while it was being created.")
    if found["status"] != "ACTIVE":
        raise _stuck(subject, found)
    return found


def wait_until_gone(
    subject: str, look: Callable[[], Description | None], progress: Progress
) -> None:
    if found := _wait_while(("DELETING",), subject, look, progress):
        raise _stuck(subject, found)


def _wait_while(
    statuses: tuple[str, ...],
    subject: str,
    look: Callable[[], Description | None],
    progress: Progress,
) -> Description | None:
    started, shown = time.monotonic(), set()
    while (found := look()) and found["status"] in statuses:
        for issue in _issues(found):
            if issue not in shown:
                shown.add(issue)
                progress.note(issue)
        waited = time.monotonic() - started
        if waited > _PATIENCE_SECONDS:
            break
        time.sleep(0.1 if waited < _EAGER_SECONDS else 0.5)
    return found


def _stuck(subject: str, found: Description) -> AssemblyError:
    return AssemblyError("\n  ".join([f"{subject} is {found['status']}.", *_issues(found)]))


def _issues(found: Description) -> list[str]:
    issues = found.get("health", {}).get("issues", [])
    return [f"{issue['code']}: {issue['message']}" for issue in issues]
