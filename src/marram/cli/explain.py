"""`marram explain`."""

import json as jsonlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from marram.cli.admin import call_admin
from marram.cli.terminal import aligned, print_json
from marram.daemon.settings import load_settings
from marram.wire.errors import printable

MAX_VALUE = 200
RELATIONS = {"owns": "Owns", "uses": "Uses", "used_by": "Used by"}


def explain(name: str, /, *, json: bool = False) -> None:
    """Show a resource, what it waits for, what it owns and uses, and its recent events.

    Parameters
    ----------
    name
        Its ARN, id or name. KIND/NAME, such as cluster/demo, chooses among those of one name.
    json
        Print it all as JSON.
    """
    answer = call_admin(load_settings().home, "DescribeResource", name=name)
    if json:
        print_json(answer)
    else:
        # Names, tags and causes are other people's text.
        print("\n".join(printable(line).rstrip() for line in _lines(answer)))


def _lines(answer: dict[str, Any]) -> Iterator[str]:
    resource = answer["resource"]
    yield f"{_title(resource)}  {resource['state'] or ''}"
    facts = {name: resource.get(name) for name in ("id", "arn", "account", "region")}
    facts["created"] = _time(resource["created"])
    facts["owner"] = answer.get("owner") and answer["owner"]["key"]
    yield from _table((name, value) for name, value in facts.items() if value)
    if "waits" in answer:
        yield from _waits(answer["waits"])
        for kind, fields in answer["fields"].items():
            heading = "Fields" if kind == resource["kind"] else f"Fields of its {kind}"
            yield from _section(heading, _field_rows(fields))
        for member, heading in RELATIONS.items():
            yield from _section(heading, _related_rows(answer[member]))
    rows = [_event_row(event, resource["key"]) for event in answer["events"]]
    yield from _section("Events", rows or [("None lately.",)])


def _waits(waits: list[dict[str, Any]]) -> Iterator[str]:
    yield ""
    yield "Waits, the cause first" if waits else "It waits for nothing."
    for wait in waits:
        first, *more = wait["text"].split("\n")
        yield f"  {_title(wait['resource'])}: {first}"
        yield from (f"    {line}" for line in more)
        if wait["path"][1:]:
            yield f"    through {' > '.join(wait['path'][1:])}"


def _field_rows(fields: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        if value not in (None, "", [], {}):
            text = value if isinstance(value, str) else jsonlib.dumps(value, ensure_ascii=False)
            yield name, text if len(text) <= MAX_VALUE else f"{text[:MAX_VALUE]}..."


def _related_rows(related: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    for each in related["items"]:
        yield each["key"], each["name"] or "", each["state"] or ""
    if more := related["count"] - len(related["items"]):
        yield f"and {more} more", "", ""


def _event_row(event: dict[str, Any], own_key: str) -> tuple[str, ...]:
    source = "" if event["source"] in (None, own_key) else f"{event['source']}: "
    # What has the resource's own id is known by its kind.
    source = source.replace(f"/{own_key.partition('/')[2]}: ", ": ")
    times = f" ({event['count']} times)" if event["count"] > 1 else ""
    return _time(event["time"]), event["type"], f"{source}{event['text']}{times}"


def _section(heading: str, rows: Iterable[tuple[str, ...]]) -> list[str]:
    lines = _table(rows)
    return ["", heading, *lines] if lines else []


def _table(rows: Iterable[tuple[str, ...]]) -> list[str]:
    return [f"  {line}" for line in aligned(rows)]


def _title(resource: dict[str, Any]) -> str:
    return f"{resource['kind']} {resource['name'] or resource['id']}"


def _time(text: str) -> str:
    return f"{datetime.fromisoformat(text).astimezone():%Y-%m-%d %H:%M:%S}"
