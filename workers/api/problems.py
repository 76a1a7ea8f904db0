"""Each way of saying no, with its status, its code and its word in the audit."""

from typing import NamedTuple

import msgspec
from starlette.responses import Response

from nodemend._client.wire import Problem
from nodemend._errors import (
    ForbiddenError,
    InvalidInputError,
    NodemendError,
    OverloadedError,
    RefusedError,
    TooLargeError,
)


class UnauthenticatedError(ForbiddenError):
    pass


class NotFoundError(InvalidInputError):
    pass


class MalformedError(InvalidInputError):
    """The body is not even JSON."""


class RateLimitedError(OverloadedError):
    def __init__(self, text: str, seconds: int = 1) -> None:
        super().__init__(text)
        self.seconds = seconds


class Kind(NamedTuple):
    status: int
    code: str
    answer: str  # empty if it is not audited
    meaning: str


# The first that fits.
KINDS: dict[type[NodemendError], Kind] = {
    MalformedError: Kind(400, "invalid", "invalid", "The body is not JSON."),
    UnauthenticatedError: Kind(401, "unauthenticated", "unauthenticated", "The API server does not take the token."),
    ForbiddenError: Kind(403, "forbidden", "forbidden", "The caller lacks a verb. Nothing was done."),
    NotFoundError: Kind(404, "invalid", "", "There is no such thing."),
    RefusedError: Kind(409, "refused", "refused", "The controller has declined it."),
    TooLargeError: Kind(413, "invalid", "invalid", "The body is past a limit."),
    InvalidInputError: Kind(422, "invalid", "invalid", "A field is wrong; the error names it."),
    RateLimitedError: Kind(429, "rate_limited", "", "The caller asks too much. Nothing was done."),
    OverloadedError: Kind(503, "overloaded", "unavailable", ""),
    NodemendError: Kind(503, "unavailable", "unavailable", "Something that it needs is out of reach, or full."),
}


def kind_of(error: NodemendError) -> Kind:
    return next(kind for error_type, kind in KINDS.items() if isinstance(error, error_type))


def response_for(error: NodemendError) -> Response:
    kind, headers = kind_of(error), {}
    if isinstance(error, UnauthenticatedError):
        headers["WWW-Authenticate"] = "Bearer"
    if isinstance(error, RateLimitedError):
        headers["Retry-After"] = str(error.seconds)
    return problem(kind.status, kind.code, str(error), headers)


def problem(status: int, code: str, text: str, headers: dict[str, str] | None = None) -> Response:
    sendable = text.encode(errors="backslashreplace").decode()
    return Response(msgspec.json.encode(Problem(sendable, code)), status, headers, "application/json")
