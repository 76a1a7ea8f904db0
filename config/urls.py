"""The Redis URL, which may hold a password and so is never quoted."""

import re
from urllib.parse import parse_qsl, urlsplit

_OPTIONS = {
    "db": "[0-9]+",
    "username": ".+",
    "password": ".+",
    "ssl_ca_certs": ".+",
    "ssl_certfile": ".+",
    "ssl_keyfile": ".+",
    "ssl_cert_reqs": "required|optional|none",
}


def redis_url(text: str) -> str:
    try:
        parts = urlsplit(text.strip())
        on_tcp = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
        valid = (on_tcp and (parts.path.strip("/") or "0").isdigit()) or (parts.scheme == "unix" and parts.path)
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(
            "not a Redis URL; write redis://[:password@]host[:port][/db], rediss://... or unix:///path, "
            "with special characters in the password percent-encoded"
        )
    for key, value in parse_qsl(parts.query, keep_blank_values=True):
        if key not in _OPTIONS or (key.startswith("ssl_") and parts.scheme != "rediss"):
            raise ValueError(f"the URL has an option that is not one of {', '.join(_OPTIONS)} (ssl_* need rediss://)")
        if not re.fullmatch(_OPTIONS[key], value):
            raise ValueError(f"the URL's option {key} must match {_OPTIONS[key]}")
    return text.strip()
