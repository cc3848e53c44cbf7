"""Prints docs/operations.md from the declarations: `python -m marram.api.coverage`."""

from collections.abc import Iterable
from itertools import groupby

from marram.api.dispatch import load_operations
from marram.api.operation import OPERATIONS

INTRODUCTION = """\
# Operations

Marram implements these operations, and refuses the rest by name. An honoured parameter does what
it does on AWS. One that is recorded only is stored, and has no other effect. A dotted name is part
of a structure. `DryRun`, idempotency tokens and paging work wherever AWS has them, and
[api.md](api.md) says what happens to any other parameter.

`python -m marram.api.coverage > docs/operations.md` writes this page from the source.
"""


def coverage_page() -> str:
    load_operations()
    lines = [INTRODUCTION.rstrip()]
    for service, keys in groupby(sorted(OPERATIONS), lambda key: key[0]):
        lines += ["", f"## {service}", "", "| operation | honoured | recorded only |"]
        lines.append("|---|---|---|")
        for operation in (OPERATIONS[key] for key in keys):
            cells = (operation.name, _listed(operation.honours), _listed(operation.recorded))
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def _listed(paths: Iterable[str]) -> str:
    return ", ".join(f"`{path}`" for path in sorted(paths))


if __name__ == "__main__":
    print(coverage_page(), end="")
