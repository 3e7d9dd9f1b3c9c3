"""prometheus-client metrics with a series limit and a `service` label.

A label value is a constant of this code base: never a variable's value or a user-defined name.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

import prometheus_client
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

type LabelValues = tuple[str | int, ...]

# For each metric. Further label values are aggregated in one series labelled "other".
MAX_SERIES = 2000
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120, 600)
# Prometheus 2 treats le="1" and le="1.0" as different series.
_BUCKET_LABELS = (*map(str, _BUCKETS), "+Inf")

# By metric name. Unlike in a `CollectorRegistry`, registering a name again replaces its collector.
_collectors: dict[str, Collector] = {}


class _LimitedMetric(Collector):
    """Each series is a list of numbers. The library's own series lock on every update."""

    def __init__(
        self, name: str, description: str, label_names: tuple[str, ...], size: int
    ) -> None:
        self._name = name
        self._description = description
        self._label_names = label_names
        self._size = size
        self._series: dict[LabelValues, list[float]] = {}
        _collectors[name] = self
        if not label_names:
            self._add_series(())

    def _add_series(self, label_values: LabelValues) -> list[float]:
        if len(self._series) >= MAX_SERIES:
            label_values = ("other",) * len(label_values)
        return self._series.setdefault(label_values, [0] * self._size)


class Counter(_LimitedMetric):
    def __init__(self, name: str, description: str, *label_names: str) -> None:
        super().__init__(name, description, label_names, size=1)

    def add(self, label_values: LabelValues, amount: float = 1) -> None:
        series = self._series.get(label_values) or self._add_series(label_values)
        # A model server can report a negative token count.
        series[0] += max(amount, 0)

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(self._name, self._description, labels=self._label_names)
        for label_values, (value,) in self._series.items():
            family.add_metric(list(map(str, label_values)), value)
        yield family


class Histogram(_LimitedMetric):
    """A histogram of durations in seconds. A series has the count of each bucket, then the sum."""

    def __init__(self, name: str, description: str, *label_names: str) -> None:
        super().__init__(name, description, label_names, size=len(_BUCKET_LABELS) + 1)

    def observe(self, label_values: LabelValues, seconds: float) -> None:
        series = self._series.get(label_values) or self._add_series(label_values)
        series[bisect_left(_BUCKETS, seconds)] += 1
        series[-1] += seconds

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily(self._name, self._description, labels=self._label_names)
        for label_values, (*counts, total_seconds) in self._series.items():
            buckets = list(zip(_BUCKET_LABELS, accumulate(counts), strict=True))
            family.add_metric(list(map(str, label_values)), buckets, total_seconds)
        yield family


class _CallbackCollector(NamedTuple):
    name: str
    description: str
    read_value: Callable[[], float]

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily if self.name.endswith("_total") else GaugeMetricFamily
        yield family(self.name, self.description, value=self.read_value())


def register_gauge(name: str, description: str, read_value: Callable[[], float]) -> None:
    """Call `read_value` at each scrape. A `name` that ends in `_total` is exposed as a counter."""
    _collectors[name] = _CallbackCollector(name, description, read_value)


class _ServiceCollector(NamedTuple):
    service: str

    def collect(self) -> Iterator[Metric]:
        for collector in _collectors.values():
            for metric in collector.collect():
                metric.samples = [
                    sample._replace(labels=sample.labels | {"service": self.service})
                    for sample in metric.samples
                ]
                yield metric


def render_metrics(service: str) -> str:
    """Return every metric in the Prometheus text format."""
    return prometheus_client.generate_latest(_ServiceCollector(service)).decode()
