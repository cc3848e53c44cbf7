"""Lays the steps of a creation out as bars, in percent of the chart's width."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from marram.api.operation import Shape
from marram.cloud.record import now
from marram.web.console.rendering import moment

MOST_TICKS = 7
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600)


@dataclass(frozen=True)
class Bar:
    step: Shape
    start: float
    answered: float
    end: float
    took: str
    tone: str


@dataclass(frozen=True)
class Timeline:
    bars: list[Bar]
    ticks: list[tuple[float, str]]
    took: str


def timeline_of(steps: Sequence[Shape]) -> Timeline | None:
    rows = list(_flattened(steps))
    if not rows:
        return None
    present, zero = now(), moment(rows[0]["began"])

    def seconds(time: str | None) -> float:
        return ((moment(time) if time else present) - zero).total_seconds()

    total = max(seconds(row["ended"]) for row in rows)
    tick = next((s for s in _TICK_SECONDS if total <= s * MOST_TICKS), int(total) // MOST_TICKS + 1)
    count = int(total // tick) + 1

    def place(time: str | None) -> float:
        return round(100 * seconds(time) / (count * tick), 2)

    bars = [
        Bar(
            row,
            place(row["began"]),
            place(row["answered"] or row["ended"]),
            place(row["ended"]),
            _duration(seconds(row["ended"]) - seconds(row["began"])),
            "bad" if row["failed"] else "good" if row["ended"] else "busy",
        )
        for row in rows
    ]
    ticks = [(round(100 * n / count, 2), _duration(n * tick)) for n in range(count)]
    return Timeline(bars, ticks, _duration(total))


def _flattened(steps: Sequence[Shape]) -> Iterator[Shape]:
    for step in steps:
        yield step
        yield from step["parts"]


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1)} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if rest else f"{minutes} min"
