"""EKS's bearer token: a presigned GetCallerIdentity URL, which is verified and never fetched."""

import base64
from datetime import timedelta
from urllib.parse import urlsplit

from marram.wire.errors import AwsError
from marram.wire.sigv4 import (
    Credentials,
    HttpRequest,
    form_pairs,
    host_of,
    presign,
    read_signature,
)

PREFIX = "k8s-aws-v1."
CLUSTER_HEADER = "x-k8s-aws-id"
MAX_TOKEN_BYTES = 4096
TOKEN_LIFETIME = timedelta(minutes=15)
"""How long a token lasts, whatever its X-Amz-Expires says."""


def make_token(credentials: Credentials, cluster_name: str, region: str) -> str:
    url = presign(
        credentials,
        f"https://sts.{region}.amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15",
        region=region,
        service="sts",
        headers={CLUSTER_HEADER: cluster_name},
        expires=60,
    )
    return PREFIX + base64.urlsafe_b64encode(url.encode()).decode().rstrip("=")


def read_token(token: str, cluster_name: str) -> HttpRequest:
    """The request that the token stands for. It verifies only if it was signed for this cluster."""
    if not token.startswith(PREFIX):
        raise _invalid(f"does not start with {PREFIX}")
    if len(token) > MAX_TOKEN_BYTES:
        raise _invalid(f"is longer than {MAX_TOKEN_BYTES} bytes")
    try:
        url = base64.urlsafe_b64decode(token.removeprefix(PREFIX) + "==").decode("ascii")
        parts = urlsplit(url)
    except ValueError:
        raise _invalid("is not a URL in base64") from None
    headers = {"host": host_of(url), CLUSTER_HEADER: cluster_name}
    request = HttpRequest("GET", parts.path or "/", parts.query, headers, b"")
    signature = read_signature(request)
    actions = [value for name, value in form_pairs(parts.query) if name == "Action"]
    if signature.service != "sts" or actions != ["GetCallerIdentity"]:
        raise _invalid("is not a call to sts:GetCallerIdentity")
    if CLUSTER_HEADER not in signature.signed_headers:
        raise _invalid(f"does not sign the header {CLUSTER_HEADER}")
    return request


def _invalid(cause: str) -> AwsError:
    return AwsError("InvalidClientTokenId", f"The token {cause}.", 403)
