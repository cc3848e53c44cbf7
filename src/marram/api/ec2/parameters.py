"""Checks that EC2 makes although its model does not declare them."""

from collections.abc import Mapping
from typing import Any

from marram.wire.errors import AwsError

Request = Mapping[str, Any]


def required(request: Request, member: str) -> Any:
    if request.get(member) in (None, "", []):
        raise AwsError("MissingParameter", f"The request must contain the parameter {member}.")
    return request[member]


def at_most_one(request: Request, *members: str) -> None:
    if len(given := [member for member in members if request.get(member)]) > 1:
        raise AwsError(
            "InvalidParameterCombination", f"{' and '.join(given)} cannot be given together."
        )


def require_attribute(request: Request, id_member: str) -> None:
    """A Modify call must name something to change."""
    if request.keys() <= {id_member, "DryRun"}:
        message = f"No attributes specified for {request.get(id_member)}."
        raise AwsError("InvalidParameterCombination", message)


def attribute_changes(request: Request, **fields: str) -> dict[str, Any]:
    """The record's fields to change, for a Modify call whose members look like `{"Value": x}`."""
    at_most_one(request, *fields.values())
    return {
        field: request[member]["Value"]
        for field, member in fields.items()
        if "Value" in request.get(member, {})
    }
