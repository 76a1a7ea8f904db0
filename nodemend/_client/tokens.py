"""The token that a client shows the API."""

from collections.abc import Callable
from urllib.parse import urlsplit

from nodemend import _arguments as arguments
from nodemend._errors import InvalidInputError

_GET_ONE = (
    "get one with `kubectl create token ACCOUNT --audience nodemend`, for a service account that has a nodemend role, "
    "and put it in NODEMEND_TOKEN"
)


def source(token: str | None, server: str, context: str | None) -> Callable[[], str]:
    """Without a token, it is the kubeconfig's, which its plugin or its file may renew."""
    if token is not None and context:
        raise InvalidInputError(f"context: {context} would have no effect, since both a server and a token are given")
    if token is not None:
        sendable = _sendable(token)
        return lambda: sendable
    from nodemend._kube.client_config import load
    from nodemend._kube.credentials import Credentials
    from nodemend.config.listeners import on_loopback

    if (parts := urlsplit(server)).scheme != "https" and not on_loopback(parts.hostname or ""):
        raise InvalidInputError(
            "server: your kubeconfig's token would cross the network in the clear; use https://, or give a token "
            "in NODEMEND_TOKEN"
        )
    try:
        config = load(context, None)
    except InvalidInputError as error:
        raise InvalidInputError(f"no token is given in NODEMEND_TOKEN, and {error}") from None
    if config.context.user.as_user:
        raise InvalidInputError(f"{config.source} acts as another user, and its token does not; {_GET_ONE}")
    credentials = Credentials(config)

    def current() -> str:
        scheme, _, found = credentials.headers().get("Authorization", "").partition(" ")
        if scheme != "Bearer":
            why = "has no token, and a certificate or a password proves nothing to the API"
            raise InvalidInputError(f"the user in {config.source} {why}; {_GET_ONE}")
        return _sendable(found)

    return current


def _sendable(token: object) -> str:
    """No message quotes it."""
    text = arguments.checked("token", token, lambda given: given.removeprefix("\ufeff").strip())
    if not (text and text.isascii() and text.isprintable()) or " " in text:
        raise InvalidInputError("token: expected the token alone, on one line and without `Bearer`")
    return text
