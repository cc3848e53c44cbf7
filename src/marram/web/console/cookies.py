"""The browser's one cookie, and the CSRF token that goes with it.

Before sign-in the cookie is a random value that opens nothing, so that form has a token too.
"""

import hmac
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import Response

from marram.web.console.refusals import Refusal

COOKIE = "__Host-marram"
"""By its prefix no other host can set it, such as a user's load balancer in the same domain."""


def token_of(request: Request) -> str:
    return request.cookies.get(COOKIE, "")


def with_token(response: Response, token: str) -> Response:
    response.set_cookie(COOKIE, token, secure=True, httponly=True, samesite="lax")
    return response


def csrf_token(token: str) -> str:
    return hmac.new(token.encode(), b"csrf", "sha256").hexdigest()


async def posted_form(request: Request) -> dict[str, str]:
    """Refuses one that no page of the console gave to this browser."""
    form = dict(parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True))
    token, own = token_of(request), f"https://{request.headers.get('host')}"
    has_token = token and hmac.compare_digest(
        form.pop("csrf", "").encode(), csrf_token(token).encode()
    )
    if not has_token or request.headers.get("origin", own) != own:
        message = "This form is out of date, or is not the console's. Load its page again."
        raise Refusal("InvalidForm", message, 403)
    return form
