"""The condition keys that every request has."""

from datetime import UTC, datetime
from functools import lru_cache

from marram.cloud.record import iso_time, now
from marram.web.http import Request


def global_context(request: Request, region: str) -> dict[str, list[str]]:
    epoch = int(now().timestamp())
    context = {
        "aws:SourceIp": request.client,
        "aws:CurrentTime": _written(epoch),
        "aws:EpochTime": str(epoch),
        "aws:SecureTransport": "true" if request.secure else "false",
        "aws:RequestedRegion": region,
        "aws:UserAgent": request.headers.get("user-agent"),
    }
    return {key: [value] for key, value in context.items() if value}


@lru_cache(maxsize=1)
def _written(epoch: int) -> str:
    return iso_time(datetime.fromtimestamp(epoch, UTC))
