"""The error that a command shows with no traceback."""


class UserError(Exception):
    """Its message names the cause, and says what to do."""
