"""Progress, questions and tables. Only a command's result goes to standard output."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from marram.daemon.errors import UserError
from marram.wire.errors import printable

if TYPE_CHECKING:
    from rich.status import Status

QUIET_SECONDS = 10
"""A wait that is shorter than this is not worth a line."""

Item = Mapping[str, Any]


class Progress:
    """Steps that follow one another: starting one ends the one before.

    A terminal shows a spinner beside the current step. Anything else gets plain lines.
    """

    def __init__(self) -> None:
        self._spinner = _spinner() if _is_watched() else None
        self._current: tuple[str, float] | None = None

    def __enter__(self) -> Self:
        if self._spinner:
            self._spinner.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._end_step("stopped" if failure else "done")
        if self._spinner:
            self._spinner.stop()

    def step(self, description: str) -> None:
        self._end_step("done")
        self._current = description, time.monotonic()
        if self._spinner:
            self._spinner.update(self._spinner.console.render_str(description))
        else:
            self._print(f"  {description} ...")

    def note(self, text: str) -> None:
        """It may hold other people's text, such as a tag or a node's complaint."""
        for line in text.split("\n"):
            self._print(f"    {printable(line)}", style="yellow")

    def _end_step(self, outcome: str) -> None:
        if self._current is not None:
            description, started = self._current
            subject = f"{description}:" if self._spinner else " "
            self._print(f"  {subject} {outcome} in {time.monotonic() - started:.1f} s")
            self._current = None

    def _print(self, text: str, style: str | None = None) -> None:
        if self._spinner:
            self._spinner.console.print(text, style=style)
        else:
            tell(text)


@contextmanager
def working(description: str) -> Iterator[None]:
    """One step that is usually short. A log hears of it only if it turns out to be long."""
    if _is_watched():
        with Progress() as progress:
            progress.step(description)
            yield
        return
    notice = threading.Timer(QUIET_SECONDS, tell, [f"  {description} ..."])
    notice.start()
    try:
        yield
    finally:
        notice.cancel()


def _is_watched() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def _spinner() -> "Status":
    from rich.console import Console

    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    return console.status("")


def tell(text: str) -> None:
    """For what is not the command's result."""
    print(text, file=sys.stderr)


def confirm(question: str) -> None:
    """Returns only if the user agrees."""
    if not sys.stdin.isatty():
        raise UserError(f"{question} There is no terminal to ask on, so pass --yes.")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UserError("Nothing was changed.")


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_listing(
    items: Sequence[Item], columns: str, *, json: bool, cells: Callable[[Item], Item] = dict
) -> None:
    """JSON has the items whole. A column is an item's member, unless `cells` gives it."""
    if json:
        print_json(items)
        return
    rows = ({**item, **cells(item)} for item in items)
    names = columns.split()
    print_table([columns.upper().split(), *([row.get(name) for name in names] for row in rows)])


def mebibytes(size: int) -> str:
    return f"{size / 2**20:.1f}"


def to_the_second(utc_time: str) -> str:
    return f"{utc_time[:19]}Z"


def print_table(rows: Iterable[Sequence[object]]) -> None:
    for line in aligned(rows):
        print(line)


def aligned(rows: Iterable[Sequence[object]]) -> list[str]:
    """Columns that are never wrapped or cut, so that grep and awk work on them."""
    cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
