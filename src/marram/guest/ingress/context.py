"""What the reconcilers share, and how often they look again."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from marram.guest.ingress.settings import Settings
from marram.guest.ingress.view import View
from marram.kube.events import Events

if TYPE_CHECKING:
    from marram.guest.control.aws import Aws
    from marram.kube.client import KubeClient

RESYNC_SECONDS = 120.0
"""AWS sends no events, so this is how long a change made there by hand can last."""


@dataclass(frozen=True)
class Context:
    aws: "Aws"
    kube: "KubeClient"
    view: View
    events: Events
    settings: Settings


class Patience:
    """The longer that one thing has been waited for, the less often it is looked for."""

    SHORTEST_SECONDS = 0.25
    LONGEST_SECONDS = 15.0

    def __init__(self) -> None:
        self._since: dict[str, tuple[str, float]] = {}

    def delay(self, key: str, waiting_for: str) -> float:
        now = time.monotonic()
        before, since = self._since.pop(key, ("", now))
        if not waiting_for:
            return RESYNC_SECONDS
        self._since[key] = waiting_for, since if before == waiting_for else now
        waited = now - self._since[key][1]
        return min(max(waited / 5, self.SHORTEST_SECONDS), self.LONGEST_SECONDS)
