"""The Redis URL, which may hold a password and so is never quoted."""

from urllib.parse import urlsplit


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
    return text.strip()
