"""Several requests that were made together."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from nodemend._client.asking import commands_for
from nodemend._client.backend import Backend
from nodemend._client.results import Run


@dataclass(frozen=True, kw_only=True)
class Batch:
    """A batch at one moment. It lives in the engine, and goes on whatever becomes of this program."""

    id: str
    runs: tuple[Run, ...]
    _backend: Backend = field(repr=False, compare=False)

    @property
    def counts(self) -> dict[str, int]:
        """The number of runs in each state."""
        return dict(Counter(run.state for run in self.runs))

    def refresh(self) -> "Batch":
        return replace(self, runs=tuple(self._backend.current(self.runs)))

    def watch(self, timeout: float | None = None) -> Iterator["Batch"]:
        """The batch now and as it changes, until no run is under way."""
        return (replace(self, runs=tuple(runs)) for runs in self._backend.follow(self.runs, timeout))

    def wait(self, timeout: float | None = None) -> "Batch":
        """The batch once no run is under way. Raises WaitTimeoutError after `timeout` seconds; the batch goes on."""
        for last in self.watch(timeout):  # noqa: B007  (one at a time: a large batch changes often)
            pass
        return last

    def cancel(self, *, reason: str = "") -> "Batch":
        """Take back what has not started. A node that had a run before the batch has that one again."""
        queued = [run.node for run in self.refresh().runs if run.state == "queued"]
        self._backend.order(commands_for("cancel", queued, reason, batch=self.id))
        return self.refresh()
