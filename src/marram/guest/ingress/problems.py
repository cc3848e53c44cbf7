"""Why an object cannot have what it asks for. Each becomes a Warning event on it."""


class Problem(Exception):
    """The object, or one that it names, must change. Nothing has been written."""

    reason = "FailedBuildModel"


class Missing(Problem):
    """AWS lacks something, and no event will say when that changes."""


class Refused(Problem):
    """A write was refused for what it said. Those before it have happened."""

    reason = "FailedDeployModel"

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code
