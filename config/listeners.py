"""Where nodemend listens, and what it requires to do so off loopback."""

from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from nodemend._errors import InvalidInputError
from nodemend.config.fields import Port, Secret
from nodemend.config.sections import Check, Section
from nodemend.config.urls import host_and_port, is_http_url


def on_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _both_or_neither(cert: Path | None, key: Path | None) -> Iterator[str]:
    if (cert is None) != (key is None):
        yield "give both tls_cert and tls_key, or neither"


class Http(Section):
    host: str = Field("127.0.0.1", description="The address on which the controller listens.")
    port: Port = Field(8470, description="Its port.")
    token: Secret | None = Field(None, description="The bearer token that publishers send, by HTTP and TCP gRPC.")
    tls_cert: Path | None = Field(None, description="A PEM certificate chain, for HTTP and TCP gRPC.")
    tls_key: Path | None = Field(None, description="Its private key.")

    @field_validator("token")
    @classmethod
    def _sendable(cls, token: SecretStr | None) -> SecretStr | None:
        text = token.get_secret_value().strip() if token else ""  # one made from a file often ends in a newline
        if not (text.isascii() and text.isprintable()):
            raise ValueError("must be printable ASCII, since it travels in a header")
        return SecretStr(text) if text else None

    def checks(self) -> list[Check]:
        return [lambda: _both_or_neither(self.tls_cert, self.tls_key)]


class Api(Section):
    enabled: bool = Field(True, description="Whether `up` starts the API, and `doctor` and the alerts expect one.")
    host: str = Field("127.0.0.1", description="The address on which the API listens.")
    port: Port = Field(8480, description="Its port.")
    tls_cert: Path | None = Field(None, description="A PEM certificate chain.")
    tls_key: Path | None = Field(None, description="Its private key.")
    tls_proxy: bool = Field(False, description="A proxy in front of the API provides TLS.")
    requests_per_second: int = Field(100, ge=1, description="The most that each caller may ask, over 10 seconds.")
    banner: str = Field("", max_length=300, description="A line at the top of the console, such as the cluster's name.")

    @property
    def is_local(self) -> bool:
        return on_loopback(self.host) and not self.tls_proxy

    def checks(self) -> list[Check]:
        return [lambda: _both_or_neither(self.tls_cert, self.tls_key)]


class Grpc(Section):
    address: str | None = Field(None, description="host:port or unix:///path, for NVSentinel's gRPC method.")

    @field_validator("address")
    @classmethod
    def _address(cls, address: str | None) -> str | None:
        try:
            valid = (
                not address
                or address.startswith("unix:///")
                or ((tcp := urlsplit(f"//{address}")).hostname and tcp.port)
            )
        except ValueError:
            valid = False
        if not valid:
            raise ValueError(f"{address!r} is not an address; write host:port or unix:///path")
        return address or None

    @property
    def host(self) -> str | None:
        """None unless it is TCP."""
        on_tcp = self.address and not self.address.startswith("unix:")
        return urlsplit(f"//{self.address}").hostname if on_tcp else None


class Flower(Section):
    enabled: bool = Field(True, description="Whether `up` starts Flower.")
    host: str = Field("127.0.0.1", description="The address on which Flower listens.")
    port: Port = Field(5555, description="Its port.")
    basic_auth: Secret | None = Field(None, description="user:password.")
    url: str | None = Field(None, description="Where the console's links lead. By default, to `host` and `port`.")

    @field_validator("url")
    @classmethod
    def _for_a_browser(cls, url: str | None) -> str | None:
        if not url:
            return None
        if not is_http_url(url := url.strip()) or set(url) & set("@?#"):
            raise ValueError("write it as https://host[:port][/path]; every user of the console sees it")
        return url.rstrip("/")

    @property
    def link(self) -> str | None:
        """One that listens everywhere is in a container, and most likely reached through a forwarded port."""
        if not (self.url or self.enabled):
            return None
        host = "127.0.0.1" if self.host in ("0.0.0.0", "::") else self.host
        return self.url or f"http://{host_and_port(host, self.port)}"

    @field_validator("basic_auth")
    @classmethod
    def _user_and_password(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret and not all(secret.get_secret_value().partition(":")):
            raise ValueError("write it as user:password")
        return secret or None


# Not validators: a worker shares the settings file, listens nowhere, and should not be given the secrets.


def require_token(http: Http, grpc: Grpc) -> None:
    for key, host in (("http.host", http.host), ("grpc.address", grpc.host)):
        if host is not None and not on_loopback(host) and not http.token:
            raise InvalidInputError(f"{key} is off loopback, and events can reboot machines; set http.token")


def require_tls(api: Api) -> None:
    if not (on_loopback(api.host) or api.tls_cert or api.tls_proxy):
        raise InvalidInputError(
            "api.host is off loopback, and callers send their Kubernetes tokens; set api.tls_cert and api.tls_key, "
            "or api.tls_proxy if a proxy provides TLS"
        )


def require_password(flower: Flower) -> None:
    if not on_loopback(flower.host) and not flower.basic_auth:
        raise InvalidInputError("flower.host is off loopback; set flower.basic_auth to user:password")
