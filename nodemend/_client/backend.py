"""What `Client` needs of the engine. `session.py` gets it through Redis, and `remote.py` through the API."""

import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from nodemend import _arguments as arguments
from nodemend._arguments import OUTAGE_SECONDS
from nodemend._client.results import Engine, Fault, HeardEvent, Run
from nodemend._errors import RefusedError, UnavailableError, WaitTimeoutError
from nodemend._records.health_events import HealthEvent
from nodemend._records.history import AuditEntry, Gap, Report
from nodemend._records.intake import Command, Request
from nodemend._records.questions import Question
from nodemend._records.reports import Fleet, Preview, Roll

LOOK_SECONDS = 0.1  # at many runs, which change too often to follow one by one


class Accepted(NamedTuple):
    batch: str
    runs: list[Run]


class Backend(ABC):
    """Its arguments have been checked."""

    @abstractmethod
    def submit(self, requests: Sequence[Request], request_id: str) -> Accepted:
        """All of them or none. If they were accepted before under `request_id`, their runs as they are now."""

    @abstractmethod
    def preview(self, nodes: list[str], request: Request) -> list[Preview]: ...

    @abstractmethod
    def select(self, selector: str) -> list[str]: ...

    @abstractmethod
    def order(self, commands: Sequence[Command]) -> object:
        """Returns once they are answered, whatever the answers are."""

    @abstractmethod
    def steer(self, commands: Sequence[Command]) -> list[Run | RefusedError]:
        """They differ only in their nodes."""

    @abstractmethod
    def publish(self, events: list[HealthEvent]) -> None: ...

    @abstractmethod
    def live(self, batch: str | None = None) -> list[Run]:
        """Oldest first."""

    @abstractmethod
    def current(self, runs: Sequence[Run]) -> list[Run]: ...

    @abstractmethod
    def latest(self, node: str) -> Run | None: ...

    @abstractmethod
    def faults(self, node: str) -> list[Fault]: ...

    @abstractmethod
    def events(self, node: str) -> list[HeardEvent]: ...

    @abstractmethod
    def roll(self, batch: str) -> Roll | None: ...

    @abstractmethod
    def fleet(self) -> Fleet | None: ...

    @abstractmethod
    def engine(self) -> Engine: ...

    @abstractmethod
    def history(self, question: Question) -> list[Run]:
        """Here and in `audit`, the question's limit is of all pages together."""

    @abstractmethod
    def audit(self, question: Question) -> list[AuditEntry]: ...

    @abstractmethod
    def gaps(self, question: Question) -> list[Gap]: ...

    @abstractmethod
    def report(self, question: Question) -> Report: ...

    @abstractmethod
    def changes(self, node: str | None, deadline: float) -> Generator[None, None, None]:
        """Yields at once, whenever a run may have changed, and every second in case a message was lost."""

    @abstractmethod
    def close(self) -> None: ...

    def follow(self, runs: Sequence[Run], timeout: float | None) -> Iterator[list[Run]]:
        """The runs now and after each change, until none is under way."""
        return self._follow(runs, arguments.timeout(timeout))

    def _follow(self, runs: Sequence[Run], timeout: float) -> Iterator[list[Run]]:
        """Outlasts a restart of Redis, after which the controller posts every run again from its Node."""
        reached, shown = time.monotonic(), None
        deadline = reached + timeout
        while True:
            try:
                with closing(self.changes(runs[0].node if len(runs) == 1 else None, deadline)) as changes:
                    for _ in changes:
                        runs, reached = self.current(runs), time.monotonic()
                        if runs != shown:
                            yield (shown := runs)
                        if not any(run.under_way for run in runs):
                            return
                late = next(run for run in runs if run.under_way)
                raise WaitTimeoutError(f"still {late.state} after {timeout}s: {late.message}")
            except UnavailableError:
                if time.monotonic() >= min(reached + OUTAGE_SECONDS, deadline):
                    raise
                time.sleep(2 * LOOK_SECONDS)


def still_known(runs: Sequence[Run], found: Sequence[Run | None]) -> list[Run]:
    """One that has ended changes no more, so it need not be found."""
    for run, now in zip(runs, found, strict=True):
        if now is None and not run.ended:
            raise UnavailableError(f"{run.node}: Redis lacks run {run.id}; it has lost data, or the run is old")
    return [now or run for run, now in zip(runs, found, strict=True)]
