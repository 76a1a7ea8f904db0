"""The exceptions that a caller or an operator meets. Each carries a finished sentence."""


class NodemendError(Exception):
    """The base of every error that nodemend raises on purpose."""


class InvalidInputError(NodemendError, ValueError):
    """An argument, a file or a setting is malformed. Nothing was queued."""


class UnavailableError(NodemendError):
    """Redis, the API server or the controller is out of reach."""


class TooLargeError(InvalidInputError):
    """Input is past a limit on its size."""


class OverloadedError(UnavailableError):
    """Events are refused for now, because a backlog or a node's set of open faults is full. None was stored."""


class WrongClusterError(NodemendError):
    """This Redis serves another cluster."""


class RefusedError(NodemendError):
    """The controller declined a command, such as `retry` on a run that is still going."""


class ForbiddenError(RefusedError):
    """The API does not take the token, or its user lacks a verb. Nothing was done."""


class WaitTimeoutError(NodemendError, TimeoutError):
    """The caller's patience ran out. The run goes on."""
