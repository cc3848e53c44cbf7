"""AWS's wildcards, in which `*` is any run of characters and `?` is any one."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from functools import cache, lru_cache


class Wildcard(Enum):
    RUN = "*"
    ONE = "?"


Token = str | Wildcard
"""A wildcard, or one character that stands for itself, which may be `*` or `?`."""

_WILDCARDS = {wildcard.value: wildcard for wildcard in Wildcard}


class _Pattern:
    """Reads a text once and never backtracks, so no pattern can stall the service.

    Bit n of a state is set while the text so far matches the first n places of the pattern.
    Alternatives lie side by side in the one state, so many cost little more than one.
    """

    def __init__(self, *alternatives: Sequence[Token]) -> None:
        self._steps: dict[str, int] = {}
        self._any_step = self._runs = self._starts = self._ends = 0
        for tokens in alternatives:
            self._add(tokens)

    def _add(self, tokens: Sequence[Token]) -> None:
        place = 1 << self._ends.bit_length()
        self._starts |= place
        for token in tokens:
            if token is Wildcard.RUN:
                self._runs |= place
                continue
            if token is Wildcard.ONE:
                self._any_step |= place
            else:
                self._steps[token] = self._steps.get(token, 0) | place
            place <<= 1
        self._ends |= place

    def matches(self, text: str) -> bool:
        state = self._starts
        for character in text:
            stepping = state & (self._steps.get(character, 0) | self._any_step)
            state = stepping << 1 | state & self._runs
            if not state:
                return False
        return bool(state & self._ends)


def tokenize(pattern: str) -> list[Token]:
    return [_WILDCARDS.get(character, character) for character in pattern]


def is_literal(pattern: str) -> bool:
    return "*" not in pattern and "?" not in pattern


def matches(pattern: str, text: str) -> bool:
    """Whether the whole text matches. Case counts."""
    if is_literal(pattern):
        return pattern == text
    if len(pattern) - pattern.count("*") > len(text):
        return False
    return pattern == "*" or _compile(pattern).matches(text)


def any_of(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Tells whether a text matches one of the patterns. For trying many texts."""
    distinct = set(patterns)
    if all(map(is_literal, distinct)):
        return distinct.__contains__
    return cache(_Pattern(*map(tokenize, distinct)).matches)


def tokens_match(tokens: Sequence[Token], text: str) -> bool:
    """The same, for a pattern in which some `*` or `?` stand for themselves."""
    fits = len(tokens) - tokens.count(Wildcard.RUN) <= len(text)
    return fits and _Pattern(tokens).matches(text)


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> _Pattern:
    return _Pattern(tokenize(pattern))
