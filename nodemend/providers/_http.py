"""HTTP to far ends: bounded in time and size, with no redirect, no second try of a POST, and by default no proxy."""

import asyncio
import ssl
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import aiohttp

from nodemend._errors import UnavailableError
from nodemend._text import printable, shorten
from nodemend.providers import _files
from nodemend.providers._errors import CertificateError, NotNowError, SetupError

_REPLY_BYTES = 1 << 20
_CONNECT_SHARE = 0.8  # of the time that is left, so that a connection which never opens is known to have sent nothing


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes


def quoted(text: str, secrets: Iterable[str] = ()) -> str:
    """A far end's words, fit for a message. It may have repeated what it was sent."""
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
    return shorten(printable(" ".join(text.split())), 200)


def tls_context(ca_file: Path | None, *, insecure: bool = False) -> ssl.SSLContext:
    """Without a `ca_file` it trusts the system's authorities."""
    try:
        return _context(_files.read_bytes(ca_file, "ca_file", _files.CA_BYTES) if ca_file else None, insecure)
    except (ssl.SSLError, ValueError):
        raise SetupError(f"ca_file {ca_file} holds no certificate in PEM form") from None


@lru_cache(16)
def _context(authorities: bytes | None, insecure: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # the default one refuses many a BMC's own certificate
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_ciphers("DEFAULT:@SECLEVEL=1")  # an old BMC may have only RSA key exchange, or short DH keys
    elif authorities is None:
        context.load_default_certs()
    else:
        context.load_verify_locations(cadata=authorities.decode("ascii", errors="ignore"))
    return context


class Session:
    """Requests that share a connection and `seconds` in all.

    `request` raises NotNowError or CertificateError if nothing was sent, and UnavailableError if that is in doubt.
    """

    def __init__(self, seconds: float, tls: ssl.SSLContext, *, proxies: bool = False) -> None:
        """`proxies` heeds HTTPS_PROXY and NO_PROXY."""
        self._proxies = proxies
        self._seconds, self._until, self._tls = seconds, time.monotonic() + seconds, tls
        self._runner = asyncio.Runner()

    def __enter__(self) -> Self:
        self._session = self._runner.run(self._open())
        return self

    def __exit__(self, *_: object) -> None:
        with self._runner:
            self._runner.run(self._session.close())

    def request(self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None) -> Reply:
        if (left := self._until - time.monotonic()) <= 0:
            raise NotNowError(f"it has not answered within {self._seconds:.0f}s")
        try:
            return self._runner.run(self._exchange(method, url, headers, body, left))
        except aiohttp.ClientConnectorCertificateError as error:
            why = getattr(error.certificate_error, "verify_message", "") or error.certificate_error
            raise CertificateError(f"its certificate is not trusted: {why}") from None
        except aiohttp.ClientConnectorError as error:
            raise NotNowError(f"cannot connect to {error.host}:{error.port}: {quoted(str(error.os_error))}") from None
        except aiohttp.ConnectionTimeoutError:
            raise NotNowError(f"no connection opened within {left * _CONNECT_SHARE:.0f}s") from None
        except TimeoutError:
            raise UnavailableError(f"it has not answered within {self._seconds:.0f}s") from None
        except aiohttp.ClientError as error:  # its text may quote the reply, and that our headers
            hint = "; if it speaks https, say so in its address" if url.startswith("http:") and method == "GET" else ""
            raise UnavailableError(f"its answer broke off, or is not HTTP ({type(error).__name__}){hint}") from None

    async def _open(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            trust_env=self._proxies,
            headers={"User-Agent": "nodemend", "Accept": "application/json", "Accept-Encoding": "identity"},
        )

    async def _exchange(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, seconds: float
    ) -> Reply:
        limits = aiohttp.ClientTimeout(total=seconds, connect=seconds * _CONNECT_SHARE, ceil_threshold=float("inf"))
        asked = self._session.request(method, url, headers=headers, data=body, timeout=limits, allow_redirects=False)
        async with asked as response:
            data = bytearray()
            async for chunk in response.content.iter_any():
                data += chunk
                if len(data) > _REPLY_BYTES:
                    raise UnavailableError(f"its answer is larger than {_REPLY_BYTES >> 20} MiB")
            return Reply(response.status, response.headers, bytes(data))
