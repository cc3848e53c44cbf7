"""All that exists, as facts which two runs share if they differ only in ids, keys and times."""

import re
from collections import Counter
from functools import lru_cache

import msgspec

_CHANCE = re.compile(
    "|".join(
        (
            r"-----BEGIN [^-]+-----[^-]+-----END [^-]+-----",
            r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|\+00:00)",
            r"(?:[0-9a-f]{2}:){5}[0-9a-f]{2}",
            r"\b(?:10[.-]0|172[.-]31|198\.1[89])[.-]\d+[.-]\d+",
            r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
            r"[0-9A-Za-z+/]{40,}={0,2}",
            r"[0-9a-fA-F]{8,}",
            r"\bA[A-Z2-7]{19,20}\b",
        )
    )
)
_COUNTERS = re.compile(r'"(?:epoch|modification|number|serial|starts)":\d+|runs, as \d+\.\d+')
"""These count tries, so they differ if a story had to ask again."""
_SET = re.compile(r"\{ ([^{}]*) \}")


@lru_cache(maxsize=20_000)
def blurred(text):
    text = _CHANCE.sub("*", text)
    return _SET.sub(lambda found: f"{{ {', '.join(sorted(found[1].split(', ')))} }}", text)


def picture(world):
    service = world.service
    records = (
        each
        for each in service.every_record()
        if each.kind not in _HISTORY and each.id not in world.failed
    )
    facts = [
        *map(_record_fact, records),
        *world.networking.facts(),
        *world.containers.facts(),
        *world.guests.facts(),
        *world.files.facts(),
        *(
            f"{queue.name} waits for {cause}"
            for queue in service.context.queues
            for cause in queue.waits.values()
        ),
    ]
    return Counter(map(blurred, facts))


def differences(expected, found, retried):
    if retried:
        expected, found = (
            Counter(_COUNTERS.sub("*", fact) for fact in each.elements())
            for each in (expected, found)
        )
    return [
        *(f"missing ({count}): {fact}" for fact, count in (expected - found).items()),
        *(f"extra ({count}): {fact}" for fact, count in (found - expected).items()),
    ]


def _record_fact(record):
    fields = {
        name: "*" if isinstance(value, bytes) or name in _BY_CHANCE.get(record.kind, ()) else value
        for name, value in msgspec.structs.asdict(record).items()
    }
    return f"the record {record.kind} {msgspec.json.encode(fields, order='sorted').decode()}"


_HISTORY = ("insight-history", "receipt", "scaling-activity")
"""Kinds that tell how the end was reached, and are bounded in age or number."""
_BY_CHANCE = {
    "etcd-snapshot": ("saved",),
    "auth-map": ("version",),
    "cluster-keys": ("webhook_token",),
}
"""Fields that the pattern above cannot tell from those that matter."""
