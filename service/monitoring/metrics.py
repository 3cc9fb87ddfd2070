"""Drift and performance as Prometheus metrics, from each version's last check."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from service.monitoring.alarms import CheckResult
from service.store.monitoring import BUFFERS
from service.store.store import Store


def monitor_metrics(store: Store) -> Iterator[Metric]:
    def gauge(name: str, about: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"fitserve_{name}", about, labels=["model", "version", *labels])

    distance = gauge("drift_distance", "How far an input is from its reference.", "column")
    drifted = gauge("drifted", "Whether an input has drifted.", "column")
    real = gauge("performance", "A metric on the latest week that has outcomes.", "metric")
    estimated = gauge("estimated_performance", "A metric as probabilities imply it.", "metric")
    dropped = gauge("performance_dropped", "Whether the loss is clearly above the training's.")
    for name, version, stored in store.monitoring.statuses():
        status, labels = CheckResult.model_validate(stored), [name, str(version)]
        if status.has_recent_traffic:
            for column, value in status.distances.items():
                distance.add_metric([*labels, column], value)
                drifted.add_metric([*labels, column], column in status.drifted)
        if status.performance:
            dropped.add_metric(labels, status.dropped)
        implied = status.estimated if status.has_recent_traffic else None
        for family, figures in ((real, status.performance), (estimated, implied)):
            for metric, value in (figures or {}).items():
                if value is not None:
                    family.add_metric([*labels, metric], value)
    lost = CounterMetricFamily(
        "fitserve_unrecorded_rows", "Rows that a buffer dropped.", labels=["model", "buffer"]
    )
    for buffer in BUFFERS:
        for name, rows in store.monitoring.dropped(buffer).items():
            lost.add_metric([name, buffer], rows)
    yield from (distance, drifted, real, estimated, dropped, lost)
