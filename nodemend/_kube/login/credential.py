"""What every way of logging in gives, how long it may take, and how it fails."""

import math
import os
from dataclasses import dataclass

from nodemend._kube.kubeconfig import KubeconfigError

_DEADLINE_SECONDS = 30
_TERMINAL_SECONDS = 300


class LoginError(KubeconfigError):
    """A plugin or an identity provider failed or hung. Unlike a mistake in the kubeconfig, that may pass."""


@dataclass(frozen=True, repr=False)
class KeyPair:
    """A client certificate and its key, as PEM."""

    certificate: bytes
    key: bytes


@dataclass(frozen=True, repr=False)
class Credential:
    authorization: str = ""  # the header's value
    key_pair: KeyPair | None = None
    renew_at: float = math.inf  # by the wall clock


def on_terminal() -> bool:
    return os.isatty(0) or os.isatty(2)


def deadline_seconds() -> float:
    """On a terminal a person may be logging in."""
    if on_terminal():
        return _TERMINAL_SECONDS
    return _DEADLINE_SECONDS
