"""A measurement, beside its baseline and its target."""

from dataclasses import dataclass

RUNS = 5
HEADER = f"{'':56}{'baseline':>10}{'Marram':>10}{'ratio':>7}"


@dataclass(frozen=True)
class Figure:
    """With a baseline, the target is for the ratio."""

    name: str
    measured: float
    baseline: float | None = None
    at_most: float | None = None
    at_least: float | None = None

    @property
    def judged(self):
        return self.measured / self.baseline if self.baseline else self.measured

    @property
    def misses(self):
        return self.judged > (self.at_most or self.judged) or self.judged < (self.at_least or 0)

    def __str__(self):
        baseline, ratio = (
            (f"{self.baseline:.2f}", f"{self.judged:.2f}") if self.baseline else ("", "")
        )
        target = self.at_most or self.at_least
        verdict = f"  {'MISSES' if self.misses else 'meets'} {target:.3g}" if target else ""
        return f"{self.name:56}{baseline:>10}{self.measured:10.2f}{ratio:>7}{verdict}"
