"""`/metrics`. Only the leader shows the values in Redis, so that a sum over controllers is right."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, product

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from nodemend._decisions.stages.table import BY_NAME
from nodemend._records.reports import Pool
from nodemend._store import heartbeats, history_service, intake, metrics, outbox, shared_clock, status_store
from nodemend._store.connection import Redis
from nodemend._values.actions import ACTIONS, OUTCOMES
from nodemend._values.codes import Code
from nodemend.config.pools import DEFAULT
from nodemend.config.settings import Settings
from nodemend.workers.controller.probes import Probes

_QUEUE_CODES = (
    Code.BUDGET_FULL,
    Code.GROUP_FULL,
    Code.POOL_FULL,
    Code.CONTROL_PLANE_BUSY,
    Code.BREAKER_OPEN,
    Code.PAUSED,
    Code.OUTSIDE_WINDOW,
)
_EXPECTED: dict[tuple[str, ...], list[tuple[str, ...]]] = {
    (): [()],
    ("stage",): [(stage,) for stage in BY_NAME],
    ("stage", "result"): list(product(BY_NAME, ("done", "timeout", "failed"))),
    ("result",): [("freed",), ("no_proof",)],
    ("status",): [(status,) for status in ("400", "401", "403", "413", "429")],
    ("action", "outcome"): list(product((*ACTIONS, "verify"), OUTCOMES)),
}
Series = dict[tuple[str, ...], dict[str, float]]  # labels -> bucket or "sum" or "" -> value


class Metrics(Collector):
    def __init__(self, probes: Probes, settings: Settings) -> None:
        self._probes, self._settings = probes, settings

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        leading, connections = self._probes.leading, self._probes.connections
        yield GaugeMetricFamily("nodemend_leader", "Whether this controller leads.", int(leading))
        if not (leading and connections):
            return
        stored: dict[str, Series] = defaultdict(lambda: defaultdict(dict))
        for name, part, labels, value in metrics.values(connections.redis):
            stored[name][labels][part] = value
        for metric in metrics.ALL:
            if metric.buckets:
                yield _histogram(metric, stored[metric.name])
            else:
                yield _counter(metric, stored[metric.name])
        yield from _gauges(connections.redis)
        yield from _backlogs(connections.redis, [receiver.name for receiver in self._settings.notify])
        yield from _history(connections.redis, self._settings)


def _gauges(redis: Redis) -> Iterator[Metric]:
    live, now = status_store.live(redis), shared_clock.now()
    runs = GaugeMetricFamily("nodemend_runs", "Runs that have not ended.", labels=["state"])
    for state in ("queued", "running", "held", "failed", "parked"):
        runs.add_metric([state], sum(status.state == state for status in live))
    yield runs
    ages = GaugeMetricFamily(
        "nodemend_queue_age_seconds", "The age of the oldest run that a limit holds.", labels=["code"]
    )
    oldest = {
        status.code: status.created for status in sorted(live, key=lambda s: -s.created) if status.state == "queued"
    }
    for code in sorted({*_QUEUE_CODES, *oldest}):
        ages.add_metric([code], max(now - oldest.get(code, now), 0))
    yield ages
    owed = sum(status.code == Code.POWER_ON_OWED for status in live)
    fenced = [(status.fence, status.state) for status in live if status.fence]
    left_off = sum(state != "running" and not fence.powered_on for fence, state in fenced)
    values: list[tuple[str, str, float]] = [
        ("nodes_fenced", "Nodes whose machines were proved off, and that are not back.", len(fenced)),
        ("machines_left_off", "Fenced machines that no running run will power on.", left_off),
        ("power_on_owed", "Machines that may be off past their step's deadline.", owed),
        ("workers", "Workers that consume.", len(heartbeats.workers(redis))),
        (
            "intake_backlog",
            "Entries of the intake stream that await the controller.",
            sum(map(redis.xlen, intake.streams())),
        ),
    ]
    if fleet := status_store.fleet(redis):
        values += [
            ("nodes_managed", "Nodes that are selected and not ignored.", fleet.managed),
            ("nodes_unhealthy", "Nodes that count toward the breaker.", fleet.unhealthy),
            ("nodes_quarantined", "Faulty nodes that are cordoned while they queue.", fleet.quarantined),
            ("budget_used", "Places in use.", len(fleet.places)),
            ("budget_lost", "Places of nodes that never returned to service.", [*fleet.places.values()].count("lost")),
            ("set_aside", "Watches, nodes and inputs that the engine goes on without.", len(fleet.set_aside)),
            ("budget_limit", "Places that budget.max_concurrent allows.", fleet.max_concurrent),
            ("breaker_limit", "Unhealthy nodes that budget.max_unhealthy allows.", fleet.max_unhealthy),
            ("breaker_open", "Whether the breaker is open.", fleet.breaker_open),
            ("paused", "Whether the engine is paused.", bool(fleet.paused)),
            ("window_open", "Whether the windows let a drain start.", fleet.window_opens is None),
            ("dry_run", "Whether dry_run is on.", fleet.dry_run),
            ("nodes_parked", "Nodes that the engine has parked.", fleet.parked),
            ("parked_limit", "Nodes that budget.max_parked lets it park.", fleet.max_parked),
        ]
        yield from _pool_gauges(fleet.pools)
    yield from (GaugeMetricFamily(f"nodemend_{name}", meaning, value) for name, meaning, value in values)


def _backlogs(redis: Redis, receivers: Sequence[str]) -> Iterator[Metric]:
    sizes = GaugeMetricFamily("nodemend_notifications_waiting", "Those in a receiver's queue.", labels=["receiver"])
    ages = GaugeMetricFamily(
        "nodemend_notification_age_seconds", "The age of the oldest in a receiver's queue.", labels=["receiver"]
    )
    for receiver in receivers:
        size, since = outbox.backlog(redis, receiver)
        sizes.add_metric([receiver], size)
        ages.add_metric([receiver], max(shared_clock.now() - since, 0) if since else 0)
    yield from (sizes, ages)


def _history(redis: Redis, settings: Settings) -> Iterator[Metric]:
    numbers = Counter(lemon.pool for lemon in history_service.lemons(redis))
    lemons = GaugeMetricFamily("nodemend_lemons", "Machines that keep failing.", labels=["pool"])
    for pool in dict.fromkeys((*(settings.pool_names() or [DEFAULT]), *numbers)):
        lemons.add_metric([pool], numbers[pool])
    yield lemons
    if (api := history_service.status(redis)) or settings.api.enabled:
        recording = api is not None and not api.problem
        yield GaugeMetricFamily("nodemend_history_recording", "Whether an API records the history.", recording)
        meaning = "When the history's latest gap of over a minute ended, or 0."
        yield GaugeMetricFamily("nodemend_history_gap_timestamp_seconds", meaning, api.last_gap if api else 0)


def _pool_gauges(pools: Sequence[Pool]) -> Iterator[Metric]:
    meanings = {
        "managed": ("nodes_managed", "A pool's nodes."),
        "unhealthy": ("nodes_unhealthy", "A pool's nodes that count toward its breaker."),
        "places": ("budget_used", "A pool's places in use."),
        "max_concurrent": ("budget_limit", "Places that a pool's own budget allows."),
        "breaker_open": ("breaker_open", "Whether a pool's own breaker is open."),
    }
    for field, (name, meaning) in meanings.items():
        family = GaugeMetricFamily(f"nodemend_pool_{name}", meaning, labels=["pool"])
        for pool in pools:
            if (value := getattr(pool, field)) is not None:
                family.add_metric([pool.name], value)
        yield family


def _counter(metric: metrics.Metric, series: Series) -> Metric:
    family = CounterMetricFamily(metric.name, metric.help, labels=metric.labels)
    # A series that first appears at 1 hides that increase from Prometheus, so those that alerts read start at 0.
    for labels in (*_EXPECTED.get(metric.labels, ()), *series):
        series.setdefault(labels, {"": 0})
    for labels, parts in series.items():
        family.add_metric(labels, parts[""])
    return family


def _histogram(metric: metrics.Metric, series: Series) -> Metric:
    family = HistogramMetricFamily(metric.name, metric.help, labels=metric.labels)
    bounds = [*map(str, metric.buckets), "+Inf"]
    for labels in _EXPECTED.get(metric.labels, ()):
        series.setdefault(labels, {"sum": 0})
    for labels, parts in series.items():
        counts = accumulate(parts.get(bound, 0) for bound in bounds)
        family.add_metric(labels, list(zip(bounds, counts, strict=True)), parts["sum"])
    return family
