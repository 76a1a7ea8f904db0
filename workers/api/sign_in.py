"""The link that signs the local user in to the console.

It has a code, which a browser exchanges once for a session's token. A session stands for the user of this process's
kubeconfig, as the API server names them, and RBAC is asked about that user as about any other. Neither secret is a
Kubernetes token. Both live in this process, not in Redis, so writing to Redis does not give anyone that name.
"""

import secrets
import threading
from pathlib import Path

import structlog
from cachetools import FIFOCache

from nodemend._kube.reviews import fingerprint
from nodemend.workers.api.problems import UnauthenticatedError

log = structlog.get_logger()

_CODE, _SESSION = "nodemend-link-", "nodemend-session-"
_SESSIONS_KEPT = 64
LINK_FILE = "console-link"  # in the cluster's state folder
SPENT = "this sign-in link has been used, or is from an earlier start; a new one has been printed where it was"
ENDED = "this session has ended; a new sign-in link has been printed where the last one was"


def is_code(token: str) -> bool:
    return token.startswith(_CODE)


def is_session(token: str) -> bool:
    return token.startswith(_SESSION)


class SignIn:
    """Until `offer`, it takes no code and has no session."""

    def __init__(self, folder: Path) -> None:
        self._file, self._address, self._code = folder / LINK_FILE, "", ""
        self._sessions: FIFOCache[bytes, None] = FIFOCache(_SESSIONS_KEPT)
        self._lock = threading.Lock()

    def offer(self, address: str) -> None:
        self._address, self._code = address, _CODE + secrets.token_urlsafe(24)
        link = f"{address}/#{self._code}"
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._file.with_suffix(".new")
        draft.touch(mode=0o600)
        draft.write_text(link)
        draft.replace(self._file)
        log.info(f"the console is at {link} (this link signs you in, once)")

    def require_code(self, token: str) -> None:
        if not (self._code and secrets.compare_digest(token, self._code)):
            raise UnauthenticatedError(SPENT)

    def require_session(self, token: str) -> None:
        if fingerprint(token) not in self._sessions:
            raise UnauthenticatedError(ENDED)

    def exchange(self, code: str) -> str:
        """Returns the session's token, and offers the next link."""
        with self._lock:
            self.require_code(code)
            self.offer(self._address)
            token = _SESSION + secrets.token_urlsafe(32)
            self._sessions[fingerprint(token)] = None
        return token

    def end(self, token: str) -> None:
        with self._lock:
            self._sessions.pop(fingerprint(token), None)

    def withdraw(self) -> None:
        if self._code:
            self._file.unlink(missing_ok=True)
