"""Who made a request."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True)
class Caller:
    account: str
    arn: str
    """As GetCallerIdentity gives it: a user's, or `arn:aws:sts::...:assumed-role/ROLE/SESSION`."""
    user_id: str
    principal_arn: str
    """The user's or the role's own ARN, with its path."""
    principal_id: str
    """The id of the user's or the role's record."""
    access_key_id: str
    session_name: str | None = None
    session_issued: datetime | None = None
    source_instance_id: str | None = None
    """Set when the metadata service issued the credentials."""
    source_instance_arn: str | None = None
