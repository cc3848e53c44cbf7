"""Why a cluster cannot be made or removed."""


class AssemblyError(Exception):
    """Its message names the cause, and says what to do."""
