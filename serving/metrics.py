"""The server's Prometheus metrics. No label takes its value from a request."""

import os
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.process_collector import ProcessCollector

_LATENCY_BUCKETS = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2, 10)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        # Cached, because a label lookup is slower than the increment.
        self.requests = cache(
            self._create_counter("requests", "Predict requests.", "status").labels
        )
        self.predictions = cache(
            self._create_counter("predictions", "Instances predicted.", "source").labels
        )
        self.unknown_ids = self._create_counter("unknown_ids", "Ids that were not recognised.")
        self.model_loads = self._create_counter(
            "model_loads", "Attempts to load a model.", "outcome"
        )
        self.request_seconds = Histogram(
            "partrec_request_seconds",
            "Request latency.",
            buckets=_LATENCY_BUCKETS,
            registry=self._registry,
        )
        self.trained_through = Gauge(
            "partrec_model_trained_through_seconds",
            "Unix time of the latest view in the served model's training data.",
            multiprocess_mode="min",
            registry=self._registry,
        )

    def render_text(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        combined_registry = CollectorRegistry()
        MultiProcessCollector(combined_registry)
        return generate_latest(combined_registry)

    def _create_counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"partrec_{name}", description, labels, registry=self._registry)
