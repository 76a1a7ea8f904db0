"""Where a request comes from."""

from urllib.parse import urlsplit

from starlette.requests import Request

from nodemend._errors import ForbiddenError
from nodemend.config.listeners import on_loopback

_OF_A_PROXY = ("Forwarded", "X-Forwarded-For", "X-Real-IP")


def require_own_site(request: Request) -> None:
    """A proxy that sets the bearer does so for whatever a browser sends, also at another site's bidding.

    Browsers send Sec-Fetch-Site over TLS and to loopback, and Origin everywhere. Other clients send neither.
    """
    headers = request.headers
    if "Sec-Fetch-Site" in headers:
        is_own = headers["Sec-Fetch-Site"] in ("same-origin", "none")
    elif "Origin" in headers:
        is_own = headers["Origin"].partition("://")[2] == headers.get("Host")
    else:
        is_own = True
    if not is_own:
        raise ForbiddenError("this request comes from another site's page, and only the console's own may send one")


def is_local(request: Request) -> bool:
    """From this machine, and not through a proxy on it."""
    if request.client is None or any(name in request.headers for name in _OF_A_PROXY):
        return False
    try:
        named = urlsplit(f"//{request.headers.get('Host', '')}").hostname
    except ValueError:
        return False
    return on_loopback(request.client.host) and on_loopback(named or "")
