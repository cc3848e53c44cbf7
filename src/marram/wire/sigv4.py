"""Signature Version 4, in headers and in presigned URLs.

The body is always part of it, except under S3's own rules, which serve only for forwarding.

Nodes import this module, so it needs only the standard library.
"""

import hashlib
import hmac
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from urllib.parse import quote, unquote, urlsplit

from marram.wire.errors import AwsError, shown

ALGORITHM = "AWS4-HMAC-SHA256"
CLOCK_SKEW = timedelta(minutes=15)
MAX_EXPIRES_SECONDS = 7 * 24 * 3600
MAX_PARAMETERS = 10_000
TIME_FORMAT = "%Y%m%dT%H%M%SZ"

CREDENTIAL = re.compile(r"(\w{1,128})/(\d{8})/([\w-]{1,64})/([\w-]{1,64})/aws4_request", re.ASCII)
PLAIN_PATH = re.compile(r"/|(/[\w-]+)+", re.ASCII)
REGION = re.compile(r"[a-z]{2,4}(-[a-z]{2,12}){1,2}-[1-9]\d?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Credentials:
    access_key_id: str
    secret_access_key: str = field(repr=False)
    session_token: str | None = field(default=None, repr=False)


@dataclass(slots=True)
class HttpRequest:
    """`path` and `query` are still percent-encoded, and header names are in lower case."""

    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    body: bytes


@dataclass(slots=True)
class Signature:
    """What a request claims. None of it can be trusted before `verify`."""

    access_key_id: str
    session_token: str | None = field(repr=False)
    region: str
    service: str
    signed_at: datetime
    signed_headers: tuple[str, ...]
    expires: timedelta | None
    """Set for a presigned URL."""
    digest: str = field(repr=False)


def presign(
    credentials: Credentials,
    url: str,
    *,
    region: str,
    service: str,
    headers: Mapping[str, str],
    expires: int,
) -> str:
    """A URL for a GET that carries `headers`, valid for `expires` seconds."""
    parts = urlsplit(url)
    signed = {name.lower(): value for name, value in headers.items()} | {"host": host_of(url)}
    stamp = datetime.now(UTC).strftime(TIME_FORMAT)
    scope = _scope(stamp, region, service)
    pairs = [
        *form_pairs(parts.query),
        ("X-Amz-Algorithm", ALGORITHM),
        ("X-Amz-Credential", f"{credentials.access_key_id}/{scope}"),
        ("X-Amz-Date", stamp),
        ("X-Amz-Expires", str(expires)),
        ("X-Amz-SignedHeaders", ";".join(sorted(signed))),
    ]
    if credentials.session_token:
        pairs.append(("X-Amz-Security-Token", credentials.session_token))
    request = HttpRequest("GET", parts.path or "/", _canonical_query(pairs), signed, b"")
    digest = _sign(request, sorted(signed), stamp, scope, credentials.secret_access_key)
    return f"{parts.scheme}://{parts.netloc}{request.path}?{request.query}&X-Amz-Signature={digest}"


def signed_headers(
    credentials: Credentials, request: HttpRequest, region: str, service: str
) -> dict[str, str]:
    """The request's headers, which must have `host`, with those that sign it."""
    stamp = datetime.now(UTC).strftime(TIME_FORMAT)
    headers = {**request.headers, "x-amz-date": stamp}
    if credentials.session_token:
        headers["x-amz-security-token"] = credentials.session_token
    names, scope = sorted(headers), _scope(stamp, region, service)
    stamped = HttpRequest(request.method, request.path, request.query, headers, request.body)
    digest = _sign(stamped, names, stamp, scope, credentials.secret_access_key)
    claims = f"Credential={credentials.access_key_id}/{scope}, SignedHeaders={';'.join(names)}"
    return headers | {"authorization": f"{ALGORITHM} {claims}, Signature={digest}"}


def read_signature(request: HttpRequest) -> Signature:
    claims = _claims(request)
    if claims.get("Algorithm") != ALGORITHM:
        raise _incomplete(f"The algorithm must be {ALGORITHM}.")
    for name in ("Credential", "SignedHeaders", "Signature", "Date"):
        if not claims.get(name):
            raise _incomplete(f"The signature has no {name}.")
    credential = CREDENTIAL.fullmatch(claims["Credential"])
    if not credential:
        raise _incomplete("Credential must have the form KEY/DATE/REGION/SERVICE/aws4_request.")
    access_key_id, day, region, service = credential.groups()
    if not REGION.fullmatch(region):
        raise _mismatch(f"Credential should be scoped to a valid region, not {shown(region)}.")
    if not claims["Date"].startswith(day):
        raise _mismatch(f"The date in Credential, {day}, is not that of X-Amz-Date.")
    signed_headers = tuple(claims["SignedHeaders"].split(";"))
    if "host" not in signed_headers or len(set(signed_headers)) < len(signed_headers):
        raise _incomplete("SignedHeaders must name host, and no header twice.")
    return Signature(
        access_key_id,
        claims.get("Security-Token") or None,
        region,
        service,
        _signing_time(claims["Date"]),
        signed_headers,
        None if "authorization" in request.headers else _expiry(claims.get("Expires", "")),
        claims["Signature"],
    )


def claimed_service(request: HttpRequest) -> str | None:
    """The service in the credential scope, whatever else is wrong with the signature."""
    try:
        credential = CREDENTIAL.fullmatch(_claims(request).get("Credential", ""))
    except AwsError:
        return None
    return credential[4] if credential else None


def verify(
    request: HttpRequest,
    signature: Signature,
    secret: str,
    now: datetime,
    *,
    lifetime: timedelta | None = None,
) -> None:
    """Raise unless `secret` made the signature and it is current. `lifetime` overrides its own."""
    stamp = _stamp(signature.signed_at)
    scope = _scope(stamp, signature.region, signature.service)
    expected = _sign(request, signature.signed_headers, stamp, scope, secret)
    if not hmac.compare_digest(expected.encode(), signature.digest.encode()):
        raise _mismatch(
            "The request signature we calculated does not match the signature you provided. "
            f"Check the secret access key of {signature.access_key_id}."
        )
    age = now - signature.signed_at
    limit = lifetime or (CLOCK_SKEW if signature.expires is None else signature.expires)
    if not -CLOCK_SKEW <= age <= limit:
        fault = "expired" if age > limit else "not yet current"
        raise AwsError(
            "RequestExpired",
            f"Signature {fault}: it was made at {stamp} and lasts {limit.total_seconds():.0f} "
            f"seconds, and the time is now {now.strftime(TIME_FORMAT)}. Check the client's clock.",
        )


def host_of(url: str) -> str:
    """The Host header that a client sends for `url`."""
    parts = urlsplit(url)
    return parts.netloc.removesuffix(":443" if parts.scheme == "https" else ":80")


def form_pairs(text: str | bytes) -> list[tuple[str, str]]:
    """The names and values in a query string or a form."""
    if not text:
        return []
    try:
        fields = (text if isinstance(text, str) else text.decode()).split("&", MAX_PARAMETERS)
        if len(fields) > MAX_PARAMETERS:
            message = f"A request may have at most {MAX_PARAMETERS} parameters."
            raise AwsError("ValidationError", message)
        pairs = [field.replace("+", " ").partition("=") for field in fields if field]
        return [(unquote(n, errors="strict"), unquote(v, errors="strict")) for n, _, v in pairs]
    except UnicodeDecodeError:
        raise AwsError("MalformedQueryString", "A parameter is not valid UTF-8.") from None


def _claims(request: HttpRequest) -> dict[str, str]:
    """The signature's fields, named as in a presigned URL, less the `X-Amz-`."""
    if "authorization" in request.headers:
        algorithm, _, fields = request.headers["authorization"].partition(" ")
        claims = {}
        for part in fields.split(","):
            name, _, value = part.strip().partition("=")
            claims[name] = value
        claims["Algorithm"] = algorithm
        claims["Date"] = request.headers.get("x-amz-date", "")
        claims["Security-Token"] = request.headers.get("x-amz-security-token", "")
        return claims
    claims = {n[6:]: value for n, value in form_pairs(request.query) if n.startswith("X-Amz-")}
    if not claims:
        raise AwsError("MissingAuthenticationToken", "The request is not signed.", 403)
    return claims


@lru_cache(maxsize=256)
def _stamp(time: datetime) -> str:
    return time.strftime(TIME_FORMAT)


@lru_cache(maxsize=256)
def _signing_time(stamp: str) -> datetime:
    try:
        return datetime.strptime(stamp, TIME_FORMAT).replace(tzinfo=UTC)
    except ValueError:
        raise _incomplete(f"X-Amz-Date is {shown(stamp)}, not YYYYMMDDTHHMMSSZ.") from None


def _expiry(seconds: str) -> timedelta | None:
    if not seconds:
        return None
    if not re.fullmatch(r"[0-9]{1,6}", seconds) or int(seconds) > MAX_EXPIRES_SECONDS:
        raise _incomplete(f"X-Amz-Expires is {shown(seconds)}, not 0 to {MAX_EXPIRES_SECONDS}.")
    return timedelta(seconds=int(seconds))


def _scope(stamp: str, region: str, service: str) -> str:
    return f"{stamp[:8]}/{region}/{service}/aws4_request"


def _sign(request: HttpRequest, names: Sequence[str], stamp: str, scope: str, secret: str) -> str:
    is_s3 = scope.split("/")[2] == "s3"
    if query := request.query:
        query = _canonical_query(pair for pair in form_pairs(query) if pair[0] != "X-Amz-Signature")
    canonical = [
        request.method,
        request.path if is_s3 else _canonical_path(request.path),
        query,
        *[f"{name}:{' '.join(request.headers.get(name, '').split())}" for name in names],
        "",
        ";".join(names),
        _s3_payload(request) if is_s3 else hashlib.sha256(request.body).hexdigest(),
    ]
    hashed = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    signer = _signer(secret, scope).copy()
    signer.update(f"{ALGORITHM}\n{stamp}\n{scope}\n{hashed}".encode())
    return signer.hexdigest()


@lru_cache(maxsize=1024)
def _signer(secret: str, scope: str) -> hmac.HMAC:
    """Found by the secret itself, so it is of no use to one that was revoked."""
    key = f"AWS4{secret}".encode()
    for step in scope.split("/"):
        key = hmac.digest(key, step.encode(), "sha256")
    return hmac.new(key, digestmod="sha256")


def _s3_payload(request: HttpRequest) -> str:
    """What stands for the body: its hash, or a word that leaves it unsigned or signed in chunks."""
    claimed = request.headers.get("x-amz-content-sha256", "UNSIGNED-PAYLOAD")
    if claimed == "UNSIGNED-PAYLOAD" or claimed.startswith("STREAMING-"):
        return claimed
    return hashlib.sha256(request.body).hexdigest()


def _canonical_path(path: str) -> str:
    if PLAIN_PATH.fullmatch(path):
        return path
    segments: list[str] = []
    for segment in path.split("/"):
        if segment == "..":
            del segments[-1:]
        elif segment not in ("", "."):
            segments.append(segment)
    # Every service but S3 encodes the encoded path again.
    return quote("/" + "/".join(segments) + ("/" if segments and path.endswith("/") else ""))


def _canonical_query(pairs: Iterable[tuple[str, str]]) -> str:
    encoded = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in pairs)
    return "&".join(f"{name}={value}" for name, value in encoded)


def _incomplete(message: str) -> AwsError:
    return AwsError("IncompleteSignature", message)


def _mismatch(message: str) -> AwsError:
    return AwsError("SignatureDoesNotMatch", message, 403)
