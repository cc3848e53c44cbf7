"""How EKS refuses a value."""

from collections.abc import Iterator
from contextlib import contextmanager

from marram.cloud.iam.authorization import AccessDenied
from marram.wire.errors import AwsError


def invalid_parameter(message: str) -> AwsError:
    return AwsError("InvalidParameterException", message)


@contextmanager
def as_invalid_parameter() -> Iterator[None]:
    """Give EKS's code to a refusal by another service's rules."""
    try:
        yield
    except AccessDenied:
        raise
    except AwsError as refusal:
        raise invalid_parameter(refusal.message) from None
