"""How a provider says that something did not happen. After any other exception, a call may have landed."""

from nodemend._errors import NodemendError


class ProviderError(NodemendError):
    """The step is refused, or cannot work. The run goes on to its next step, or fails with this message."""


class NoAddressError(ProviderError):
    """The settings, or the far end's records, have no machine for this Node."""


class LoginError(ProviderError):
    """The far end refused the credentials. Far ends lock accounts, so the step is passed over and not retried."""


class CertificateError(LoginError):
    """The far end's certificate is not trusted, so no credentials were sent."""


class WrongMachineError(ProviderError):
    """What was reached is not this Node's machine, or may not be. The run fails, and takes no further step."""


class SetupError(ProviderError):
    """A file or program that the settings name cannot be used. The run fails, and takes no further step."""


class NotNowError(NodemendError):
    """The call is known not to have landed, and may work later: a refused connection, or a far end that is busy."""


class StateConflictError(NotNowError):
    """The far end took the call, and refused it because of the machine's state. That may be the one asked for."""


class LoginOrOutageError(LoginError):
    """The far end's silence may be a refused login, or an outage."""


class InventoryError(SetupError):
    """An inventory was read, and has a mistake."""
