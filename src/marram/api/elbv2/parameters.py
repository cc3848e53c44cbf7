"""Checks that load balancing makes although its model does not declare them."""

from collections.abc import Sequence
from typing import Any

from marram.api.operation import Shape
from marram.wire.errors import AwsError, shown


def one_of(request: Shape, *members: str, required: bool = False) -> str | None:
    """Which of these members, which exclude each other, the request has."""
    given = [member for member in members if request.get(member)]
    if len(given) > 1 or (required and not given):
        amount = "exactly" if required else "at most"
        raise AwsError("ValidationError", f"Specify {amount} one of {', '.join(members)}.")
    return given[0] if given else None


def needed(request: Shape, member: str) -> Any:
    """A member that the model leaves optional only for the sake of what Marram lacks."""
    if request.get(member) in (None, "", []):
        raise AwsError("ValidationError", f"The request must contain the parameter {member}.")
    return request[member]


def refuse_value(request: Shape, member: str, supported: Sequence[str]) -> None:
    if request.get(member, supported[0]) not in supported:
        raise AwsError(
            "UnsupportedParameter",
            f"Marram does not support the {member} {shown(request[member])}, "
            f"only {', '.join(supported)}.",
        )
