"""Gathers what is wrong with a file, so that one message has it all."""

from collections.abc import Iterator
from contextlib import contextmanager

from botocore.exceptions import ClientError, ParamValidationError

from marram.assembly.errors import AssemblyError

_MOST_SHOWN = 50
_LONGEST = 600


class Faults:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def add(self, key: str, cause: str) -> None:
        line = f"{key}: {cause}"[:_LONGEST]
        self.lines.append(line if line.isprintable() else repr(line)[1:-1])

    @contextmanager
    def about(self, key: str) -> Iterator[None]:
        """A refusal in the block ends it, and is a fault of that key."""
        try:
            yield
        except ClientError as error:
            self.add(key, error.response["Error"]["Message"])
        except (AssemblyError, ParamValidationError) as error:
            self.add(key, " ".join(str(error).split()))

    def refuse_any(self, *advice: str) -> None:
        if lines := self.lines:
            more = [f"and {len(lines) - _MOST_SHOWN} more"] if len(lines) > _MOST_SHOWN else []
            listing = "".join(f"\n  {line}" for line in (*lines[:_MOST_SHOWN], *more))
            message = f"Nothing was made, because of these keys:{listing}"
            raise AssemblyError("\n".join([message, *advice]))


@contextmanager
def making(key: str) -> Iterator[None]:
    """Names the key whose part the API refuses, once others have been made."""
    try:
        yield
    except ClientError as error:
        raise AssemblyError(
            f"{key}: {error.operation_name} failed: {error.response['Error']['Message']}\n"
            "Mend the file and run this again, or undo it with `marram cluster delete`."
        ) from error
