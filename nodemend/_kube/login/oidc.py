"""The `oidc` auth-provider: the kubeconfig's ID token, or a new one for its refresh token.

Many issuers take a refresh token only once. So the new tokens are written back to the kubeconfig, as kubectl does,
where kubectl and our other processes find them. The Kubernetes client's version of this has no timeout, needs a client
secret, and does not verify the issuer unless the kubeconfig has a CA for it.
"""

import base64
import json
import os
import re
import tempfile
import time
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote_plus, urlencode

import msgspec
import structlog
from urllib3.util import make_headers

from nodemend._kube.kubeconfig import AuthProvider, ClusterEntry, KubeconfigError, file_or_data
from nodemend._kube.login.credential import Credential, LoginError, deadline_seconds
from nodemend._kube.transport import Transport, TransportError
from nodemend._kube.urls import server_url

log = structlog.get_logger()

T = TypeVar("T")

_EARLY_SECONDS = 10  # as kubectl


class _Claims(msgspec.Struct):
    exp: float = 0


class _Discovery(msgspec.Struct):
    token_endpoint: str


class _Tokens(msgspec.Struct):
    id_token: str
    refresh_token: str | None = None


class _RefusedError(LoginError):
    pass


class Oidc:
    """It outlasts a reload of the kubeconfig, since it holds the refresh token that a read-only file cannot."""

    def __init__(self) -> None:
        self._successors: dict[str, str] = {}  # from the file's refresh token to the latest one

    def log_in(self, provider: AuthProvider, file: Path | None) -> Credential:
        config = provider.config
        token = config.get("id-token", "")
        if _expiry(token) - _EARLY_SECONDS <= time.time():
            token = self._refresh(config, file)
        return Credential(f"Bearer {token}", renew_at=_expiry(token) - _EARLY_SECONDS)

    def _refresh(self, config: dict[str, str], file: Path | None) -> str:
        for key in ("idp-issuer-url", "client-id", "refresh-token"):
            if not config.get(key):
                raise KubeconfigError(f"the oidc auth-provider has no valid id-token, and no {key} to get one with")
        stored = config["refresh-token"]
        latest = self._successors.get(stored, stored)
        tokens = _redeem(config, latest)
        latest = tokens.refresh_token or latest
        self._successors = {stored: latest}
        if file:
            _write_back(file, config, {"id-token": tokens.id_token, "refresh-token": latest})
        return tokens.id_token


def _expiry(token: str) -> float:
    try:
        _, claims, _ = token.split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_Claims).exp
    except (ValueError, msgspec.DecodeError):
        return 0


def _redeem(config: dict[str, str], refresh_token: str) -> _Tokens:
    """An issuer wants the client's name in the header or in the form, and need not say which. kubectl tries both."""
    discovery = config["idp-issuer-url"].rstrip("/") + "/.well-known/openid-configuration"
    endpoint = _ask(config, discovery, _Discovery).token_endpoint
    client, secret = config["client-id"], config.get("client-secret", "")
    form = {"grant_type": "refresh_token", "refresh_token": refresh_token}
    try:
        return _ask(config, endpoint, _Tokens, form, f"{quote_plus(client)}:{quote_plus(secret)}")
    except _RefusedError:
        form["client_id"] = client
        if secret:
            form["client_secret"] = secret
        return _ask(config, endpoint, _Tokens, form)


def _ask(
    config: dict[str, str], url: str, kind: type[T], form: dict[str, str] | None = None, login: str | None = None
) -> T:
    key = "idp-certificate-authority"
    authority = file_or_data(key, config.get(key, ""), config.get(f"{key}-data", ""))
    parts = server_url(url)
    origin, target = f"{parts.scheme}://{parts.netloc}", parts._replace(scheme="", netloc="").geturl() or "/"
    transport = Transport(ClusterEntry(server=origin, certificate_authority_data=base64.b64encode(authority).decode()))
    method, body, headers = "GET", None, make_headers(user_agent="nodemend", basic_auth=login)
    if form:
        method, body = "POST", urlencode(form).encode()
        headers["Content-Type"] = "application/x-www-form-urlencoded"
    failure = f"the oidc issuer at {transport.address} gave no credentials"
    try:
        with transport.exchange(method, target, body, headers, deadline_seconds()) as response:
            status, data = response.status, response.read()
    except TransportError as error:
        raise LoginError(f"{failure}: {error}") from None
    if status != 200:
        raise _RefusedError(f"{failure}: it answered {status}")
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError as error:  # it names a place and a type, and no value
        raise LoginError(f"{failure}: {error}") from None
    except (msgspec.DecodeError, UnicodeError):
        raise LoginError(f"{failure}: its reply is not JSON") from None


def _write_back(file: Path, old: dict[str, str], new: dict[str, str]) -> None:
    """Changes only the tokens, and replaces the file in one step: a reader that found it empty would skip it."""
    try:
        file = file.resolve()
        text, status = file.read_bytes(), file.stat()
        for key, value in new.items():
            if old.get(key):
                text = _with_value(text, key, old[key], value)
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            copy = Path(folder) / file.name
            copy.write_bytes(text)
            copy.chmod(status.st_mode)
            os.chown(copy, status.st_uid, status.st_gid)
            copy.replace(file)
    except OSError as error:
        log.warning("cannot write the new oidc tokens to the kubeconfig", file=str(file), error=error.strerror)


def _with_value(text: bytes, key: str, old: str, new: str) -> bytes:
    """In YAML or JSON, with or without quotes."""
    entry = rf"""({key}["']?\s*:\s*)(["']?){re.escape(old)}\2(?![^\s,}}])"""
    return re.sub(entry.encode(), lambda match: match[1] + json.dumps(new).encode(), text)
