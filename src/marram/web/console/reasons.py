"""Why a resource waits or has failed, and the order that this gives a list."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Literal, NamedTuple

from marram.api.operation import Shape
from marram.web.console.refusals import Refusal, attempt
from marram.web.console.visits import Visit

Tone = Literal["bad", "warn", "busy"]
_GRAVEST_FIRST = ("bad", "warn", "busy", None)


class Reason(NamedTuple):
    tone: Tone
    text: str


class Waits:
    """What `marram status` says that things wait for. It is asked only once something does."""

    def __init__(self, visit: Visit) -> None:
        self._visit = visit

    def of(self, id: str) -> str:
        """Nothing, too, for a visitor who may not call `marram:GetStatus`."""
        return " ".join(self._by_id.get(id, ()))

    def reason(self, id: str, otherwise: str) -> Reason:
        return Reason("busy", self.of(id) or otherwise)

    @cached_property
    def _by_id(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        status = self._visit.admin("GetStatus") if self._visit.may("GetStatus") else {}
        for wait in status.get("waiting", ()):
            found[wait["key"]].append(f"It waits for {wait['for'].removesuffix('.')}.")
        return found


def known(read: Callable[[], Shape]) -> Shape:
    """An answer that only adds to a page, and is empty if it is refused."""
    answer = attempt(read)
    return {} if isinstance(answer, Refusal) else answer


def gravest_first(rows: Iterable[Shape]) -> list[Shape]:
    """Each row has a `reason`, or None. Equals keep their order."""
    return sorted(rows, key=lambda row: _GRAVEST_FIRST.index(row["reason"] and row["reason"].tone))
