"""Orders a listener's rules so that a change to one never touches another's requests.

Priorities leave room between them, because upstream's IAM policy has no SetRulePriorities.
"""

from collections.abc import Hashable, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import count, pairwise
from typing import NamedTuple

SPACING = 100
MOST_PRIORITY = 50_000


class Place(NamedTuple):
    rule: int
    """Its index among those wanted."""
    priority: int
    was: int | None
    """The priority of the present rule that has its conditions."""


def arrange(present: Mapping[int, Hashable], wanted: Sequence[Hashable]) -> list[Place]:
    """A place for each wanted rule, in the order to take them. Rules are known by their conditions.

    A rule that must move is made again at a free priority, and never passes one that stays.
    """
    taken = sorted(present)
    matcher = SequenceMatcher(None, [present[each] for each in taken], wanted, autojunk=False)
    was = {
        block.b + step: taken[block.a + step]
        for block in matcher.get_matching_blocks()
        for step in range(block.size)
    }
    priorities = _between(was, len(wanted), set(taken)) or _afresh(len(wanted), set(taken))
    places = [Place(rule, priority, was.get(rule)) for rule, priority in enumerate(priorities)]
    earlier = [each for each in places if each.was is not None and each.priority <= each.was]
    later = [each for each in places if each.was is not None and each.priority > each.was]
    return [*earlier, *reversed(later), *(each for each in places if each.was is None)]


def _between(kept: Mapping[int, int], length: int, taken: set[int]) -> list[int] | None:
    """None if the new rules do not fit between those that are kept."""
    priorities = dict(kept)
    for (first, low), (last, high) in pairwise([(-1, 0), *kept.items(), (length, MOST_PRIORITY)]):
        new = range(first + 1, last)
        end = min(high, low + SPACING * (len(new) + 1))
        free = [each for each in range(low + 1, end) if each not in taken] if new else []
        if len(free) < len(new):
            return None
        for step, rule in enumerate(new, 1):
            priorities[rule] = free[step * len(free) // (len(new) + 1)]
    return [priorities[rule] for rule in range(length)]


def _afresh(length: int, taken: set[int]) -> list[int]:
    spacing, priorities = max(min(SPACING, MOST_PRIORITY // (length + 1)), 1), [0]
    for step in range(1, length + 1):
        start = max(step * spacing, priorities[-1] + 1)
        priorities.append(next(each for each in count(start) if each not in taken))
    return priorities[1:]
