"""URLs, and above all Redis's. One may hold a password, and so is never quoted."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

REDIS_PORT = 6379

_OPTIONS = {
    "db": "[0-9]+",
    "username": ".+",
    "password": ".+",
    "ssl_ca_certs": ".+",
    "ssl_certfile": ".+",
    "ssl_keyfile": ".+",
    "ssl_cert_reqs": "required|optional|none",
    "standby": ".*",  # `standby_address` checks it
}
_SENTINEL_OPTIONS = {"sentinel_username": "username", "sentinel_password": "password"}
_SENTINEL_SCHEMES = ("redis+sentinel:", "rediss+sentinel:")
_SENTINEL_PORT = 26379
# urlsplit takes only one host.
_SENTINEL_URL = re.compile(
    r"(?P<scheme>rediss?)\+sentinel://(?P<login>[^/?#]*@)?(?P<hosts>[^/?#@]+)"
    r"/(?P<service>[^/?#@\s]+)(?P<db>/[0-9]*)?/?(\?(?P<query>[^#]*))?",
    re.IGNORECASE,
)
_HOST = re.compile(r"([\w-]+(\.[\w-]+)*\.?|\[[^\]]+\])(:[0-9]+)?")
_SENTINEL_FORM = "redis+sentinel://[:password@]host[:port][,host[:port]...]/service[/db]"


class SentinelUrl(NamedTuple):
    sentinels: list[tuple[str, int]]
    service: str
    sentinel_login: dict[str, str]
    rest: str  # a redis:// or rediss:// URL with all else. Its host is the first Sentinel's, and only a placeholder


def redis_url(text: str) -> str:
    text = text.strip()
    sentinel = sentinel_url(text)
    _check(sentinel.rest if sentinel else text)
    standby_address(text)
    return text


def sentinel_url(text: str) -> SentinelUrl | None:
    """None for a URL of another scheme."""
    if not text.lower().startswith(_SENTINEL_SCHEMES):
        return None
    try:
        return _split(text)
    except ValueError:
        raise ValueError(
            f"not a Sentinel URL; write {_SENTINEL_FORM}, with an IPv6 host in brackets, "
            "and special characters in the password percent-encoded"
        ) from None


def standby_address(text: str) -> tuple[str, int] | None:
    """None for a URL without the option."""
    query = text.partition("#")[0].partition("?")[2]
    given = [value for key, value in parse_qsl(query, keep_blank_values=True) if key == "standby"]
    if not given:
        return None
    if not text.lower().startswith(("redis:", "rediss:")):
        raise ValueError("the URL's option standby needs redis:// or rediss://")
    try:
        (only,) = given
        return _address(only, REDIS_PORT)
    except ValueError:
        raise ValueError(
            "the URL's option standby must be one host[:port], with an IPv6 host in brackets; "
            "the password and the database are the main Redis's"
        ) from None


def is_http_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(usable) and text.isprintable() and " " not in text


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _split(text: str) -> SentinelUrl:
    parts = _SENTINEL_URL.fullmatch(text)
    if parts is None:
        raise ValueError
    sentinels = [_address(host, _SENTINEL_PORT) for host in parts["hosts"].split(",")]
    options = dict(parse_qsl(parts["query"] or "", keep_blank_values=True))
    login = {name: options.pop(key) for key, name in _SENTINEL_OPTIONS.items() if key in options}
    rest = f"{parts['scheme'].lower()}://{parts['login'] or ''}{host_and_port(*sentinels[0])}{parts['db'] or ''}"
    return SentinelUrl(sentinels, unquote(parts["service"]), login, f"{rest}?{urlencode(options)}")


def _address(text: str, default_port: int) -> tuple[str, int]:
    parts = urlsplit(f"//{text}")
    if not (_HOST.fullmatch(text) and parts.hostname) or parts.port == 0:
        raise ValueError
    return parts.hostname, parts.port or default_port


def _check(text: str) -> None:
    try:
        parts = urlsplit(text)
        on_tcp = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
        valid = (on_tcp and (parts.path.strip("/") or "0").isdigit()) or (parts.scheme == "unix" and parts.path)
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(
            f"not a Redis URL; write redis://[:password@]host[:port][/db], rediss://..., {_SENTINEL_FORM} "
            "or unix:///path, with special characters in the password percent-encoded"
        )
    for key, value in parse_qsl(parts.query, keep_blank_values=True):
        if key not in _OPTIONS or (key.startswith("ssl_") and parts.scheme != "rediss"):
            raise ValueError(
                f"the URL has an option that is not one of {', '.join(_OPTIONS | _SENTINEL_OPTIONS)} "
                "(ssl_* need rediss:// or rediss+sentinel://, and sentinel_* a Sentinel URL)"
            )
        if not re.fullmatch(_OPTIONS[key], value):
            raise ValueError(f"the URL's option {key} must match {_OPTIONS[key]}")
