"""The API server as a provider sees it: plain JSON, and failures that say whether a write may have landed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from nodemend._kube.api import Api, ApiError, ConflictError, NotFoundError, NotSentError
from nodemend.providers import LoginError, NotNowError, ProviderError


@dataclass(frozen=True)
class ProviderApi:
    api: Api
    job_namespace: str

    def get(self, path: str, **query: str) -> dict[str, Any] | None:
        with _translated(), suppress(NotFoundError):
            return self.api.get(path, dict[str, Any], **query)
        return None

    def create(self, path: str, body: Mapping[str, Any]) -> None:
        with _translated(), suppress(ConflictError):
            self.api.request("POST", path, body)

    def patch(self, path: str, body: Mapping[str, Any]) -> None:
        with _translated():
            self.api.request("PATCH", path, body)

    def delete(self, path: str, options: Mapping[str, Any] | None = None) -> None:
        with _translated(), suppress(NotFoundError):
            self.api.request("DELETE", path, options)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if isinstance(error, NotSentError) or error.status in (401, 409, 429):
            raise NotNowError(str(error)) from None
        if error.status == 403:
            raise LoginError(str(error)) from None
        if 400 <= error.status < 500:
            raise ProviderError(str(error)) from None
        raise
