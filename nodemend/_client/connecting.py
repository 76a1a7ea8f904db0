"""Chooses between Redis and the API, and finds either."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from nodemend import _arguments as arguments
from nodemend._client.backend import Backend
from nodemend._client.session import RedisBackend
from nodemend._errors import InvalidInputError
from nodemend._store import discovery, heartbeats
from nodemend.config import urls


def connect(
    redis_url: str | None, context: str | None, server: str | None, token: str | None, ca_file: str | Path | None
) -> Backend:
    if redis_url is not None and server is not None:
        raise InvalidInputError("give either the API's address (server) or Redis's (redis_url), and not both")
    if redis_url is None and server is None:
        server = os.environ.get("NODEMEND_SERVER") or None
    if server is not None:
        return _to_the_api(arguments.checked("server", server, _server_url), token, ca_file, context)
    if token is not None or ca_file is not None:
        raise InvalidInputError("token and ca_file are for the API; give `server`, or set NODEMEND_SERVER")
    return _to_redis(redis_url, context)


def _to_the_api(server: str, token: str | None, ca_file: str | Path | None, context: str | None) -> Backend:
    from nodemend._client import tokens
    from nodemend._client.remote import ApiBackend
    from nodemend._client.transport import Transport

    if token is None and (token := os.environ.get("NODEMEND_TOKEN")) == "":  # the command that made it has failed
        raise InvalidInputError(
            "NODEMEND_TOKEN is empty; put a token in it, or unset it to act as your kubeconfig's user"
        )
    trusted = ca_file or os.environ.get("NODEMEND_CA_FILE")
    if trusted and not Path(trusted).is_file():
        raise InvalidInputError(f"ca_file: there is no file {trusted}")
    return ApiBackend(Transport(server, tokens.source(token, server, context), Path(trusted) if trusted else None))


def _server_url(text: str) -> str:
    """No message quotes it, in case it holds a token."""
    parts = urlsplit(text := text.strip())
    if parts.scheme.startswith("redis"):
        raise ValueError("it takes the API's address; Redis's goes into redis_url, or NODEMEND_REDIS_URL")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or len(text.split()) > 1:
        raise ValueError("not a URL; write https://host:port, or http://127.0.0.1:8480 for one on this machine")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("it takes no login and no query; the token goes into NODEMEND_TOKEN")
    return text


def _to_redis(redis_url: str | None, context: str | None) -> RedisBackend:
    url = _configured_url() if redis_url is None else redis_url
    cluster = _cluster_of(context) if context else None
    session = RedisBackend(
        discovery.find(cluster) if url is None else arguments.checked("redis_url", url, urls.redis_url)
    )
    if cluster:
        with session.reaching():
            heartbeats.require_cluster(session.redis, cluster)
    return session


def _configured_url() -> str | None:
    if url := os.environ.get("NODEMEND_REDIS_URL"):
        return url
    if not os.environ.get("NODEMEND_CONFIG"):
        return None
    from nodemend.config.loading import load_settings

    secret = load_settings().redis_url
    return secret.get_secret_value() if secret else None


def _cluster_of(context: str) -> str:
    from nodemend._kube.cluster import Cluster

    return Cluster.connect(context).identity()
