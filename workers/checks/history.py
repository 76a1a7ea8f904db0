"""Whether an API is running, and records the history."""

import time
from collections.abc import Iterator

from nodemend._records.questions import OTHER_POOLS
from nodemend._store import history_service
from nodemend._store.connection import Redis
from nodemend._text import clock
from nodemend.config.settings import Settings
from nodemend.workers.checks.finding import Finding

_GAP_SHOWN_SECONDS = 86_400
_MEANWHILE = "Runs go on, and Redis keeps the latest changes until they can be recorded."


def findings(redis: Redis, settings: Settings) -> Iterator[Finding]:
    if (api := history_service.status(redis)) is None:
        if settings.api.enabled:
            fix = f"Start `nodemend api`, or set api.enabled to false. {_MEANWHILE}"
            yield Finding("api", "warning", "no API is running, so there is no report, audit or lasting history", fix)
        return
    if api.lacks:
        fix = "Grant them; the Helm chart's roles show what each part needs."
        yield Finding("api", "error", f"the API may not {', '.join(api.lacks)}", fix)
    elif api.other_pools:
        yield Finding("api", "error", OTHER_POOLS, "Restart it with the engine's settings.")
    else:
        yield Finding("api", "ok", f"an API listens on {api.address}")
    if api.problem:
        yield Finding("history", "error", api.problem, f"Mend the database or its disk. {_MEANWHILE}")
    elif time.time() - api.last_gap < _GAP_SHOWN_SECONDS:
        message = f"it has a gap until {clock(api.last_gap, time.time())}: {api.last_gap_why}"
        yield Finding("history", "warning", message, "Nothing fills it, and reports name it. This goes after a day.")
    else:
        yield Finding("history", "ok", f"it is being recorded in {api.database}")
