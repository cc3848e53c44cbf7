"""`ignoreDifferences`: a field that is ignored is wanted just as it is in the cluster."""

import asyncio
import copy
import json
import os
import subprocess
from collections.abc import Iterator
from typing import Any

from marram.gitops.applications import Application
from marram.gitops.errors import RenderError
from marram.gitops.sync.tracking import Ref
from marram.kube.objects import Object
from marram.kube.ownership import is_item

JQ_SECONDS = 10
JQ_MEMORY = 256 << 20

Steps = tuple[str | int, ...]


async def with_ignored_fields(app: Application, desired: Object, live: Object) -> Object:
    """`desired`, with `live`'s value, or its lack of one, in each ignored field."""
    ref = Ref.of(desired)
    rules = [
        rule
        for rule in app.ignore_differences
        if rule.covers(ref.group, ref.kind, ref.namespace, ref.name)
    ]
    if not rules:
        return desired
    pointers = [each for rule in rules for each in rule.json_pointers]
    expressions = [each for rule in rules for each in rule.jq_path_expressions]
    managers = [each for rule in rules for each in rule.managed_fields_managers]
    entries = live["metadata"].get("managedFields", ())
    field_sets = [each["fieldsV1"] for each in entries if each["manager"] in managers]

    async def ignored_in(object: Object) -> list[Steps]:
        found = [_pointed_at(object, each) for each in pointers]
        found += [steps for each in field_sets for steps in _managed(object, each)]
        for each in expressions:
            found += await asyncio.to_thread(_selected, object, each)
        present = {steps for steps in found if steps and _has(object, steps)}
        outermost = (s for s in present if not any(s[:n] in present for n in range(len(s))))
        return sorted(outermost)

    result = copy.deepcopy(desired)
    for steps in reversed(await ignored_in(desired)):
        del _at(result, steps[:-1])[steps[-1]]
    for steps in await ignored_in(live):
        _insert(result, steps, _at(live, steps))
    return result


def _at(value: Any, steps: tuple[Any, ...]) -> Any:
    for step in steps:
        if type(value) is not (list if isinstance(step, int) else dict):
            raise LookupError(step)
        value = value[step]
    return value


def _has(value: Any, steps: Steps) -> bool:
    try:
        _at(value, steps)
    except LookupError:
        return False
    return True


def _insert(object: Object, steps: Steps, value: Any) -> None:
    """Mappings on the way are made. An item of a list that is not wanted stays unwanted."""
    if len(steps) > 1 and not (_has(object, steps[:-1]) and _at(object, steps[:-1]) is not None):
        if isinstance(steps[-2], int):
            return
        _insert(object, steps[:-1], [] if isinstance(steps[-1], int) else {})
    parent = _at(object, steps[:-1]) if _has(object, steps[:-1]) else None
    if isinstance(parent, list) and isinstance(steps[-1], int):
        parent.insert(steps[-1], value)
    elif isinstance(parent, dict):
        parent[steps[-1]] = value


def _pointed_at(object: Object, pointer: str) -> Steps:
    steps: Steps = ()
    for token in pointer.split("/")[1:]:
        in_list = _has(object, steps) and isinstance(_at(object, steps), list)
        name = token.replace("~1", "/").replace("~0", "~")
        steps = (*steps, int(token) if in_list and token.isdecimal() else name)
    return steps


def _managed(value: Any, fields: Object, above: Steps = ()) -> Iterator[Steps]:
    """A field set has `f:NAME` for a field, and `k:KEYS` or `v:VALUE` for an item of a list."""
    for step, inner in fields.items():
        form, _, name = step.partition(":")
        places: list[Any] = []
        if form == "f" and isinstance(value, dict) and name in value:
            places = [name]
        elif form in ("k", "v") and isinstance(value, list):
            key = json.loads(name)
            places = [index for index, item in enumerate(value) if is_item(item, key)]
        for place in places:
            if not inner or (form == "k" and "." in inner):
                yield (*above, place)
            else:
                yield from _managed(value[place], inner, (*above, place))


def _selected(object: Object, expression: str) -> list[Steps]:
    # As in Argo CD, an expression that does not fit this object selects nothing more in it.
    program = f"[try path({expression}\n)]"
    try:
        result = subprocess.run(
            ["/usr/bin/prlimit", f"--data={JQ_MEMORY}", "--core=0", "jq", "-c", program],
            input=json.dumps(object),
            env={"PATH": os.environ["PATH"]},
            capture_output=True,
            text=True,
            timeout=JQ_SECONDS,
            check=True,
        )
    except subprocess.TimeoutExpired:
        raise RenderError(f"The jq expression {expression!r} took over {JQ_SECONDS} s.") from None
    except subprocess.CalledProcessError as error:
        cause = " ".join(error.stderr.split())[:300]
        raise RenderError(f"The jq expression {expression!r} failed: {cause}") from None
    paths = json.loads(result.stdout)
    return [tuple(each) for each in paths if all(isinstance(step, str | int) for step in each)]
