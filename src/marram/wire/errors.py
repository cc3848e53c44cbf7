"""The one exception that becomes an AWS error response."""


class AwsError(Exception):
    """A refusal, with AWS's code and a message that names the object, the value and the cause.

    Without a `status`, the service's model decides it, and 400 is the default.
    """

    def __init__(self, code: str, message: str, status: int | None = None) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
        self.status = status


def shown(value: object) -> str:
    """A user's value as a message quotes it: escaped, and cut short."""
    text = repr(value)
    return text if len(text) <= 200 else text[:200] + "..."


def printable(text: str) -> str:
    """With an escape for each character that could move a terminal's cursor or hide text."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
