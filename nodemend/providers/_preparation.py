"""What an effect does before its one request: reading, logging in, or clearing the way."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from nodemend._errors import UnavailableError
from nodemend.providers._errors import NotNowError


@contextmanager
def preparation(seconds: float) -> Iterator[None]:
    """A failure in it leaves no call in doubt. If it takes longer than `seconds`, the request must not follow."""
    until = time.monotonic() + seconds
    try:
        yield
    except UnavailableError as error:
        raise NotNowError(str(error)) from None
    if time.monotonic() >= until:
        raise NotNowError("preparing the call left too little of call_timeout")
