"""One conversation with a BMC's Redfish service: the login, where its links may lead, and what its answers mean.

The login is HTTP basic authentication. It opens no session, so a worker that dies leaves none behind.
"""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from nodemend._errors import UnavailableError
from nodemend._text import colon
from nodemend.providers import _http
from nodemend.providers._addresses import usual_port
from nodemend.providers._errors import (
    CertificateError,
    LoginError,
    NotNowError,
    ProviderError,
    SetupError,
    StateConflictError,
)
from nodemend.providers._inventory import Target

Json = dict[str, Any]

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 3
_LONGEST_LINK = 1000
_BUSY = (409, 429, 503)
# A 400 that is about the state which the machine is in, and not about the request.
_ABOUT_THE_STATE = re.compile(
    r"\balready\b.{0,40}\b(on|off|state)\b|\b(on|off) already\b"
    r"|\.(NoOperation|InvalidOperationForSystemState|ActionParameterValueConflict|ResourceInUse)\b",
    re.IGNORECASE,
)


class NotFoundError(ProviderError):
    pass


def part(document: Any, *keys: str) -> Any:
    """What is under these keys, or None. Firmware puts null, or anything else, where an object belongs."""
    for key in keys:
        if not isinstance(document, dict):
            return None
        document = document.get(key)
    return document


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: Any) -> str:
    return str(value).strip() if isinstance(value, str | int) else ""


class Service:
    """It takes and returns paths, and so can send nothing to another host, port or scheme than the address has."""

    def __init__(self, session: _http.Session, target: Target) -> None:
        assert target.address
        self._session, self._address, self._username = session, target.address, target.username
        self._headers, self._secrets = {"OData-Version": "4.0"}, []
        if target.username or target.password_file:
            if not (target.username and target.password_file) or ":" in target.username:
                raise SetupError("this Node's login needs a username, without a colon, and a password_file")
            password = target.password()
            token = base64.b64encode(f"{target.username}:{password}".encode()).decode()
            self._headers["Authorization"] = f"Basic {token}"
            self._secrets = [token.rstrip("="), password, quote(password, safe=""), quote(password)]

    @property
    def root(self) -> str:
        return f"{self._address.prefix}/redfish/v1/"

    def quoted(self, words: str) -> str:
        return _http.quoted(words, self._secrets)

    def path(self, link: str, base: str) -> str:
        """Where a link or a redirect leads from the path `base`."""
        address = self._address
        try:
            url = urlsplit(urljoin(address.origin + base, link))
            origin = (url.scheme, url.hostname, url.port or usual_port(url.scheme))
            path, query = quote(url.path, safe="/%:@+,=!$&'()*;"), quote(url.query, safe="/%:+,=$&")
        except ValueError:
            raise ProviderError("the BMC gave a link that is no URL") from None
        if origin != (address.scheme, address.host, address.port or usual_port(address.scheme)):
            raise ProviderError(
                "the BMC points to another host, port or scheme, where the login is never sent; "
                f"if that is the right place, make it the address: {self.quoted(link)}"
            )
        if path.startswith("/redfish/") and not path.startswith(self.root):  # a proxy has left the link as it was
            path = address.prefix + path
        if not path.startswith(f"{address.prefix}/") or ".." in unquote(path).split("/") or len(link) > _LONGEST_LINK:
            raise ProviderError(f"the BMC points outside its address: {self.quoted(link)}")
        return f"{path}?{query}" if query else path

    def get(self, path: str) -> tuple[str, Json]:
        """The path at which it was found, and the resource."""
        for _ in range(_MOST_REDIRECTS + 1):
            reply = self._request("GET", path)
            if reply.status not in _REDIRECTS:
                break
            path = self.path(reply.headers.get("Location", ""), path)
        else:
            raise ProviderError("the BMC redirects again and again; check the address")
        if reply.status != 200:
            raise self._failure(reply, f"the request for {self.quoted(path.removeprefix(self._address.prefix))}")
        document = _decoded(reply.body)
        if not isinstance(document, dict):
            raise UnavailableError("its answer is not Redfish's JSON; check that the address is a BMC's")
        return path, document

    def reset(self, path: str, reset_type: str) -> None:
        reply = self._request("POST", path, json.dumps({"ResetType": reset_type}).encode())
        if reply.status in (200, 202, 204):
            return
        if reply.status in (301, 307, 308):  # the other redirects may follow an effect
            raise ProviderError(f"the BMC redirected {reset_type}, which is never sent twice; check the address")
        said = " ".join(_messages(reply.body))
        if reply.status == 409 or (reply.status == 400 and _ABOUT_THE_STATE.search(said)):
            raise StateConflictError(self._answer(reply, reset_type))
        from_the_bmc = "Retry-After" in reply.headers or bool(said)
        if reply.status == 503 and reset_type == "GracefulRestart" and not from_the_bmc:
            raise UnavailableError(self._answer(reply, reset_type))  # a proxy's, which may have passed it on
        raise self._failure(reply, reset_type)

    def _request(self, method: str, path: str, body: bytes | None = None) -> _http.Reply:
        headers = self._headers
        if body:
            headers = headers | {"Content-Type": "application/json"}
        try:
            return self._session.request(method, self._address.origin + path, headers, body)
        except CertificateError as error:
            raise CertificateError(f"{error}; name its authority in ca_file, or check the one there") from None

    def _failure(self, reply: _http.Reply, asked: str) -> Exception:
        if reply.status in (401, 403) and not self._username:
            return LoginError(f"the BMC wants a login ({reply.status}); set username and password_file")
        if reply.status == 401:
            return LoginError(
                f"the BMC refused the login of {self._username} (401); "
                "check username and password_file, and that the account is not locked"
            )
        answer = self._answer(reply, asked)
        if reply.status == 403:
            return LoginError(f"{answer}; check that {self._username} may control the power, and is not locked")
        if reply.status in _BUSY:
            return NotNowError(answer)
        if reply.status in (404, 410):
            return NotFoundError(answer)
        if 400 <= reply.status < 500:
            return ProviderError(answer)
        return UnavailableError(answer)

    def _answer(self, reply: _http.Reply, asked: str) -> str:
        said = next(_messages(reply.body), "")
        return colon(f"the BMC answered {reply.status} to {asked}", self.quoted(said).rstrip("."))


def _decoded(body: bytes) -> Any:
    try:
        return json.loads(body.decode("utf-8-sig", errors="replace"), strict=False)
    except (ValueError, RecursionError):
        return None


def _messages(body: bytes) -> Iterator[str]:
    """What an error says, the most telling first."""
    document = _decoded(body)
    error = part(document, "error") or document
    details = part(error, "@Message.ExtendedInfo")
    said = [part(detail, key) for key in ("Message", "MessageId") for detail in items(details) or [details]]
    said += [part(error, "message"), part(error, "code"), error]
    return filter(None, map(text, said))
