"""Reports, pages and exports of a large history, through the real API."""

import json
import random
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import urllib3
from msgspec.structs import replace
from sqlalchemy import Connection, insert, text

from benchmarks.api import account, get, timed
from benchmarks.figures import Figure
from benchmarks.rig import Rig
from nodemend._history import runs, tables
from nodemend._history.database import Database
from nodemend._kube.cluster import Cluster
from nodemend._records.journal import FAULT, PLANNED
from nodemend._records.status import Status
from nodemend._store import status_store
from tests.harness.postgres import Postgres

_YEAR, _MACHINES, _POOLS, _CAUSES = 365 * 86_400, 5000, 4, 30
_AT_ONCE = 10_000
_FOR_FAULTS = 0.6  # of the runs


def reports(stack: ExitStack) -> Iterator[Figure]:
    rig = Rig(stack)
    with rig.engine():
        real = status_store.find(rig.redis, rig.client.submit(rig.add_nodes(1, 1)[0], "reboot").wait(60).id)
    assert real is not None
    token, postgres = account(rig, "reader", ["get"], []), Postgres(stack)
    http = stack.enter_context(urllib3.PoolManager(headers={"Authorization": f"Bearer {token}"}, retries=False))
    for name, size in (("SQLite", 100_000), ("SQLite", 1_000_000), ("PostgreSQL", 100_000), ("PostgreSQL", 1_000_000)):
        file = rig.sandbox.folder / f"history-{size}.db"
        url = f"sqlite:///{file}" if name == "SQLite" else postgres.new_database()
        _fill(url, Cluster(rig.api).identity(), size, real)
        with rig.engine(history={"url": url}):
            yield from _measure(rig, http, f"{size:,} runs in {name}", size)
        file.unlink(missing_ok=True)


def _measure(rig: Rig, http: urllib3.PoolManager, what: str, size: int) -> Iterator[Figure]:
    def seconds(path: str, times: int) -> list[float]:
        return [timed(partial(get, http, f"{rig.api_url}/api/v1/{path}"))[0] for _ in range(times + 1)][1:]

    counted = json.loads(get(http, f"{rig.api_url}/api/v1/report?since=366d"))["total"]["runs"]
    if sum(counted.values()) != size + 1:  # the API has also recorded the real run
        raise RuntimeError(f"the report has {counted}")
    yield Figure(
        f"A report, with {what}",
        "s",
        {"a year": seconds("report?since=365d", 5), "a day": seconds("report?since=1d", 5)},
    )
    pages = {
        "the first": "",
        "half a year back": "until=180d",
        "one pool's": "pool=pool-1",
        "failed runs": "outcome=failed",
    }
    samples = {name: [took * 1000 for took in seconds(f"history?{query}", 21)] for name, query in pages.items()}
    yield Figure(f"A page of history, with {what}", "ms", samples)
    began = time.monotonic()
    export = http.request("GET", f"{rig.api_url}/api/v1/history?format=csv", preload_content=False)
    if (lines := sum(piece.count(b"\n") for piece in export.stream())) != size + 2:
        raise RuntimeError(f"the export has {lines} lines")
    yield Figure(f"Exporting {what} as CSV", "s", {"all": [time.monotonic() - began]})
    yield Figure(f"The API's memory after all that, with {what}", "MB", {"peak": [rig.api_megabytes()]})


def _fill(url: str, cluster: str, size: int, real: Status) -> None:
    """Rows as the recorder writes them, but in bulk. Every run is a copy of a real one, with its timeline."""
    began, dice = time.time() - _YEAR, random.Random(0)
    machines = [
        {"node_uid": f"uid-{n}", "machine": str(uuid.UUID(int=dice.getrandbits(128))), "pool": f"pool-{n % _POOLS}"}
        for n in range(_MACHINES)
    ]
    with closing(Database(url)) as database:
        database.migrate(cluster, began)
        with database.writing() as connection:
            members = [_span(tables.MEMBER, machine, began, tables.OPEN) for machine in machines]
            connection.execute(insert(tables.spans), members)
        for first in range(0, size, _AT_ONCE):
            with database.writing() as connection:
                starts = [began + (_YEAR - 3600) * number / size for number in range(first, first + _AT_ONCE)]
                _add_runs(connection, starts, machines, real, dice)
        if not database.file:
            with database.writing() as connection:
                connection.execute(text("ANALYZE"))  # as its autovacuum would have by now


def _add_runs(
    connection: Connection, starts: list[float], machines: list[dict[str, str]], real: Status, dice: random.Random
) -> None:
    rows: dict[Any, list[dict[str, Any]]] = {tables.runs: [], tables.spans: [], tables.faults: []}
    for start in starts:
        machine, end = dice.choice(machines), start + dice.uniform(300, 3000)
        state, run_id = "failed" if dice.random() < 0.02 else "succeeded", f"{dice.getrandbits(64):x}"
        own = {"id": run_id, "node": machine["node_uid"], "pool": machine["pool"], "state": state}
        rows[tables.runs].append(runs.row_for(replace(real, **own, created=start, ended=end)))
        if dice.random() > _FOR_FAULTS:
            rows[tables.spans].append(_span(PLANNED, machine, start, end))
            continue
        cause = f"SysLogsXIDError {dice.randrange(_CAUSES)}"
        repair = {"cause": cause, "cure": dice.choice(["restart by bmc", "verify"]), "attended": state == "failed"}
        rows[tables.spans] += [
            _span(FAULT, machine, start, end) | repair,
            _span(tables.FAULTY, machine, start, end - 60),
        ]
        rows[tables.faults].append(
            machine | {"key": run_id, "cause": cause, "what": cause, "began": start, "ended": end}
        )
    for table, values in rows.items():
        connection.execute(insert(table), values)


def _span(kind: str, machine: dict[str, str], began: float, ended: float) -> dict[str, Any]:
    times = {"began": began, "ended": ended, "since": began}
    plain = {"cause": "", "step": "", "attended": False, "cure": ""}
    return {**machine, **times, **plain, "kind": kind, "node": machine["node_uid"], "gpus": 8}
