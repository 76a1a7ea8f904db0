"""Requests to AWS: each is sent once, and its failure says whether it may have landed."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from nodemend._errors import NodemendError, UnavailableError
from nodemend._text import colon
from nodemend.providers._errors import (
    CertificateError,
    LoginError,
    NoAddressError,
    NotNowError,
    ProviderError,
    SetupError,
)
from nodemend.providers._http import quoted
from nodemend.providers._preparation import preparation

try:
    import boto3
    import botocore.session
    from botocore import exceptions
    from botocore.config import Config
    from botocore.parsers import ResponseParserError
except ImportError:
    raise ImportError("it needs boto3, from the extra nodemend[aws]: in a checkout, `pip install '.[aws]'`") from None

_CONNECT_SHARE, _READ_SHARE = 0.25, 0.5  # of call_timeout; the rest is for getting credentials

_LOGIN_REFUSED = {
    "AccessDenied",
    "AccessDeniedException",
    "AuthFailure",
    "Blocked",
    "ExpiredToken",
    "ExpiredTokenException",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "InvalidIdentityToken",
    "MissingAuthenticationToken",
    "OptInRequired",
    "PendingVerification",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnauthorizedOperation",
}
# Several of these come with a status of 500 or 503, which otherwise leaves a request in doubt.
_NOT_NOW = {
    "IncorrectInstanceState",
    "IncorrectState",
    "InstanceLimitExceeded",
    "InsufficientCapacity",
    "InsufficientCapacityOnHost",
    "InsufficientHostCapacity",
    "InsufficientInstanceCapacity",
    "InsufficientReservedInstanceCapacity",
    "RequestLimitExceeded",
    "ReservationCapacityExceeded",
    "ResourceContention",
    "ScalingActivityInProgress",
    "Throttling",
    "ThrottlingException",
    "VcpuLimitExceeded",
}
_NO_INSTANCE = {"InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed"}
_NOT_CONNECTED = (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError, exceptions.ProxyConnectionError)


class Aws:
    def __init__(self, endpoint_url: str | None, timeout: float) -> None:
        self._endpoint_url, self._timeout = endpoint_url, timeout
        self._clients: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()  # threads may share a client, but not a session

    def region_of(self, zone: str) -> str | None:
        """A region becomes part of a host name, so a zone can only choose among those that boto3 knows."""
        with self._lock, _configuration():
            named = [region for region in self._regions if zone.startswith(region)]
            return max(named, key=len, default=self._session.region_name)

    def read(self, service: str, region: str, operation: str, **arguments: object) -> dict[str, Any]:
        secrets = self._log_in()
        return _send(self._client(service, region), operation, arguments, secrets)

    def change(self, service: str, region: str, operation: str, seconds: float, **arguments: object) -> None:
        """Renewing credentials takes requests of its own. They must not push this one past its intent."""
        with preparation(seconds - self._timeout * _CONNECT_SHARE):
            secrets = self._log_in()
            client = self._client(service, region)
        _send(client, operation, arguments, secrets)

    @cached_property
    def _session(self) -> boto3.Session:
        core = botocore.session.get_session()
        config = Config(
            retries={"mode": "standard", "total_max_attempts": 1},
            connect_timeout=self._timeout * _CONNECT_SHARE,
            read_timeout=self._timeout * _READ_SHARE,
            user_agent_extra="nodemend",
        )
        core.set_default_client_config(config)  # and so for the clients that fetch credentials too
        return boto3.Session(botocore_session=core)

    @cached_property
    def _regions(self) -> list[str]:
        partitions = self._session.get_available_partitions()
        return [region for one in partitions for region in self._session.get_available_regions("ec2", one)]

    def _client(self, service: Any, region: str) -> Any:
        with self._lock, _configuration():
            if (service, region) not in self._clients:
                self._clients[service, region] = self._session.client(service, region, endpoint_url=self._endpoint_url)
            return self._clients[service, region]

    def _log_in(self) -> list[str]:
        """Returns what no message may hold."""
        try:
            with self._lock:
                credentials = self._session.get_credentials()
            if credentials is None:
                raise LoginError("there are no AWS credentials; give the workers' service account an IAM role")
            return [part for part in credentials.get_frozen_credentials() if part]
        except exceptions.ClientError as error:
            refusal = _refusal(error, ())
            kind = LoginError if isinstance(refusal, ProviderError) else NotNowError
            raise kind(f"cannot get AWS credentials: {refusal}") from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.CredentialRetrievalError) as error:
            raise NotNowError(f"cannot get AWS credentials ({type(error).__name__})") from None
        except (exceptions.BotoCoreError, OSError) as error:
            raise LoginError(f"cannot get AWS credentials: {quoted(str(error))}") from None


@contextmanager
def _configuration() -> Iterator[None]:
    try:
        yield
    except exceptions.BotoCoreError as error:
        raise SetupError(f"boto3's configuration cannot be used: {quoted(str(error))}") from None


def _send(client: Any, operation: str, arguments: dict[str, object], secrets: Collection[str]) -> dict[str, Any]:
    endpoint = client.meta.endpoint_url
    try:
        return dict(getattr(client, operation)(**arguments))
    except exceptions.ClientError as error:
        raise _refusal(error, secrets) from None
    except _NOT_CONNECTED:
        raise NotNowError(f"cannot connect to {endpoint}") from None
    except exceptions.ReadTimeoutError:
        raise UnavailableError(f"{endpoint} has not answered in time") from None
    except (exceptions.BotoCoreError, ResponseParserError) as error:  # its text may quote the reply
        if isinstance(error, exceptions.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise CertificateError(f"the certificate of {endpoint} is not trusted; set AWS_CA_BUNDLE") from None
        raise UnavailableError(
            f"the answer of {endpoint} broke off, or is not AWS's ({type(error).__name__})"
        ) from None


def _refusal(error: exceptions.ClientError, secrets: Collection[str]) -> NodemendError:
    details, status = error.response.get("Error", {}), error.response["ResponseMetadata"]["HTTPStatusCode"]
    code = details.get("Code") or str(status)
    text = f"{error.operation_name} got {quoted(colon(code, details.get('Message', '')), secrets)}"
    if code in _NOT_NOW or status == 429:
        return NotNowError(text)
    if code in _LOGIN_REFUSED or status in (401, 403):
        return LoginError(text)
    if code in _NO_INSTANCE:
        return NoAddressError(f"{text}; check the region, and the account of the credentials")
    if 400 <= status < 500:
        return ProviderError(text)
    return UnavailableError(text)
