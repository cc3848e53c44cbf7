"""One request about one repository."""

from collections.abc import Mapping
from dataclasses import dataclass

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.ecr.records import Repository
from marram.cloud.transaction import Transaction
from marram.images.references import DIGEST
from marram.web.http import Request
from marram.web.registry.entrances import Entrance
from marram.wire.errors import AwsError, shown

DIGEST_HEADER = "docker-content-digest"


@dataclass(frozen=True)
class Exchange:
    database: Database
    blobs: Blobs
    request: Request
    query: Mapping[str, str]
    entrance: Entrance
    name: str
    reference: str
    """The last part of the path: a tag, a digest or an upload's id."""

    def repository(self, tx: Transaction, action: str) -> Repository:
        return self.entrance.repository(tx, self.name, action)

    def location(self, *parts: str) -> str:
        return "/".join(("/v2", self.name, *parts))


def checked_digest(text: str) -> str:
    if not DIGEST.fullmatch(text):
        message = f"The digest {shown(text)} must be sha256: and 64 lower-case hexadecimal digits."
        raise AwsError("DIGEST_INVALID", message, 400)
    return text
