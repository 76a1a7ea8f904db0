"""`/metrics`. Only the leader shows the values in Redis, so that a sum over controllers is right."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from nodemend._store import metrics
from nodemend.workers.controller.health import Health

Series = dict[tuple[str, ...], dict[str, float]]  # labels -> bucket or "sum" or "" -> value


class Metrics(Collector):
    def __init__(self, health: Health) -> None:
        self._health = health

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        stored: dict[str, Series] = defaultdict(lambda: defaultdict(dict))
        if self._health.leading and self._health.connections:
            for name, part, labels, value in metrics.values(self._health.connections.redis):
                stored[name][labels][part] = value
        for metric in metrics.ALL:
            yield (_histogram if metric.buckets else _counter)(metric, stored[metric.name])


def _counter(metric: metrics.Metric, series: Series) -> Metric:
    family = CounterMetricFamily(metric.name, metric.help, labels=metric.labels)
    for labels, parts in series.items():
        family.add_metric(labels, parts[""])
    return family


def _histogram(metric: metrics.Metric, series: Series) -> Metric:
    family = HistogramMetricFamily(metric.name, metric.help, labels=metric.labels)
    bounds = [*map(str, metric.buckets), "+Inf"]
    for labels, parts in series.items():
        counts = accumulate(parts.get(bound, 0) for bound in bounds)
        family.add_metric(labels, list(zip(bounds, counts, strict=True)), parts["sum"])
    return family
