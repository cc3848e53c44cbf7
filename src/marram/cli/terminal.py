"""Progress, questions and tables. Only a command's result goes to standard output."""

import json
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Self

from rich.console import Console
from rich.status import Status
from rich.text import Text

from marram.daemon.errors import UserError
from marram.wire.errors import printable


class Progress:
    """Steps that follow one another: starting one ends the one before."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._spinner = Status("", console=self._console)
        self._current: tuple[str, float] | None = None

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._spinner.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._end_step("stopped" if failure else "done")
        if self._console.is_terminal:
            self._spinner.stop()

    def step(self, description: str) -> None:
        self._end_step("done")
        self._current = description, time.monotonic()
        if self._console.is_terminal:
            self._spinner.update(Text(description))
        else:
            self._console.print(f"  {description} ...")

    def note(self, text: str) -> None:
        self._console.print(f"    {text}", style="yellow")

    def _end_step(self, outcome: str) -> None:
        if self._current is not None:
            description, started = self._current
            subject = f"{description}:" if self._console.is_terminal else " "
            self._console.print(f"  {subject} {outcome} in {time.monotonic() - started:.1f} s")
            self._current = None


def confirm(question: str) -> None:
    """Returns only if the user agrees."""
    if not sys.stdin.isatty():
        raise UserError(f"{question} There is no terminal to ask on, so pass --yes.")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UserError("Nothing was changed.")


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    for line in aligned(rows):
        print(line)


def aligned(rows: Iterable[Sequence[object]]) -> list[str]:
    """Columns that are never wrapped or cut, so that grep and awk work on them."""
    cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
