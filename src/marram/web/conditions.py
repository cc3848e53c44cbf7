"""The condition keys that every request has."""

from marram.cloud.record import now
from marram.web.http import Request


def global_context(request: Request, region: str) -> dict[str, list[str]]:
    time = now()
    context = {
        "aws:SourceIp": request.client,
        "aws:CurrentTime": time.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "aws:EpochTime": str(int(time.timestamp())),
        "aws:SecureTransport": "true" if request.secure else "false",
        "aws:RequestedRegion": region,
        "aws:UserAgent": request.headers.get("user-agent"),
    }
    return {key: [value] for key, value in context.items() if value}
