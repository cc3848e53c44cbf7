"""Why a page, or a part of one, cannot be shown, or a form cannot be acted on."""

from collections.abc import Callable
from typing import TypeVar

from botocore.exceptions import ClientError

T = TypeVar("T")


class Refusal(ClientError):
    """A ClientError too, since the steps that make a cluster expect one."""

    def __init__(self, code: str, message: str, status: int = 400, operation: str = "") -> None:
        super().__init__({"Error": {"Code": code, "Message": message}}, operation)
        self.code = code
        self.message = message
        self.status = status

    @property
    def denied(self) -> bool:
        return self.status in (401, 403) or self.code.startswith("AccessDenied")


def attempt(read: Callable[[], T]) -> T | Refusal:
    """For one panel, whose refusal leaves the rest of the page."""
    try:
        return read()
    except Refusal as refusal:
        return refusal
