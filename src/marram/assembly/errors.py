"""Why a cluster cannot be made or removed."""

from marram.errors import UserError


class AssemblyError(UserError):
    """The console shows one as a refusal."""
