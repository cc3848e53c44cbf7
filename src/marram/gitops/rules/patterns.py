"""Tries a tree's own regular expressions, which were written for Go, where none can be slow."""

import re
import signal
import warnings
from functools import lru_cache

_CPU_SECONDS = 0.2


def search(pattern: str, text: str) -> bool | None:
    """None if Python cannot say. Only the main thread may call it."""
    if not (compiled := _compiled(pattern)):
        return None
    previous = signal.signal(signal.SIGVTALRM, _give_up)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
        return compiled.search(text) is not None
    except TimeoutError:
        return None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@lru_cache(maxsize=4096)
def _compiled(pattern: str) -> re.Pattern[str] | None:
    # Python warns of what it reads otherwise than Go does, such as [[:alpha:]].
    with warnings.catch_warnings(action="error"):
        try:
            return re.compile(pattern.replace(r"\z", r"\Z"), re.ASCII)
        except (re.error, Warning, OverflowError, RecursionError):
            return None


def _give_up(*_: object) -> None:
    raise TimeoutError
