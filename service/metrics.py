"""Prometheus metrics. Labels hold routes, codes and model names, and never a caller's text."""

import os
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.process_collector import ProcessCollector

from aminet.findings.prediction import Prediction, Reason
from aminet.model.checks import WARNING_CODES

SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
PROBABILITIES = (0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
_OfWorkers = Literal["mostrecent", "livemin", "livemax"]


def _is_alive(pid: int) -> bool:
    try:
        return os.name != "posix" or bool(os.getpgid(pid) + 1)
    except ProcessLookupError:
        return False


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"aminet_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str, *labels: str, of: _OfWorkers = "mostrecent") -> Gauge:
            # Refreshed at every poll. A fault in any worker shows, for as long as that lives.
            return Gauge(f"aminet_{name}", meaning, labels, registry=registry, multiprocess_mode=of)

        def histogram(name: str, meaning: str, buckets: Sequence[float], *labels: str) -> Histogram:
            return Histogram(f"aminet_{name}", meaning, labels, registry=registry, buckets=buckets)

        version = ("model", "version")
        requests = counter("http_requests", "Requests answered.", "route", "method", "status")
        latency = histogram("http_request_seconds", "Time to answer.", SECONDS, "route")
        self.errors = counter("http_errors", "Refusals and failures.", "route", "code")
        predictions = counter("predictions", "Predictions logged.", *version)
        probability = histogram(
            "prediction_probability", "Probabilities given.", PROBABILITIES, *version
        )
        flagged = counter("predictions_flagged", "Predictions over the threshold.", *version)
        unknown = counter("unknown_findings", "Findings not scored.", *version, "reason")
        warnings = counter("prediction_warnings", "Warnings given.", *version, "code")
        self.write_seconds = histogram("database_write_seconds", "Time to commit.", SECONDS)
        self.database_errors = counter("database_errors", "Failed or overdue calls.", "cause")
        for cause in ("TimeoutError", "OperationalError"):  # A stall, and a lost connection.
            self.database_errors.labels(cause)
        self.database_up = gauge("database_up", "1 while predictions can be logged.", of="livemin")
        self.waiting = gauge("predictions_waiting", "Patients being scored or logged in a worker.")
        self.model_active = gauge("model_active", "1 for the version being served.", *version)
        self.model_faulty = gauge(
            "model_faulty", "1 while the active version fails.", "model", of="livemax"
        )
        self.models_folder_up = gauge(
            "models_folder_up", "0 while the loaded models' folder is gone.", of="livemin"
        )
        self.issuer_up = gauge(
            "issuer_up", "0 while the OIDC issuer's keys cannot be fetched.", of="livemin"
        )
        self.run_succeeded = gauge(
            "run_last_success_timestamp_seconds", "A run's last good cycle, or 0.", "model"
        )
        self.model_load_failures = counter("model_load_failures", "Versions refused.", "model")

        # `labels` takes a lock and builds a key, which shows at thousands of requests a second.
        self._requests, self._latency = cache(requests.labels), cache(latency.labels)
        self._predictions, self._probability = cache(predictions.labels), cache(probability.labels)
        self._flagged, self._unknown = cache(flagged.labels), cache(unknown.labels)
        self._warnings = cache(warnings.labels)

    def start_route(
        self, route: str, method: str, statuses: Iterable[int], codes: Iterable[str]
    ) -> None:
        """Series start at 0, since `increase()` does not see what a new one begins with."""
        self._latency(route)
        for status in statuses:
            self._requests(route, method, status)
        for code in codes:
            self.errors.labels(route, code)

    def start_version(self, model: str, version: str) -> None:
        for series in (self._predictions, self._probability, self._flagged):
            series(model, version)
        for reason in get_args(Reason):
            self._unknown(model, version, reason)
        for code in WARNING_CODES:
            self._warnings(model, version, code)

    def count_request(self, route: str, method: str, status: int, seconds: float) -> None:
        self._requests(route, method, status).inc()
        self._latency(route).observe(seconds)

    def count_prediction(self, answer: Prediction) -> None:
        version = answer["model"], answer["version"]
        self._predictions(*version).inc()
        self._probability(*version).observe(answer["probability"])
        if answer["flagged"]:
            self._flagged(*version).inc()
        if answer["unknown"]:
            reasons = [entry["reason"] for entry in answer["unknown"]]
            for reason in set(reasons):
                self._unknown(*version, reason).inc(reasons.count(reason))
        for warning in answer["warnings"]:
            self._warnings(*version, warning["code"]).inc()

    def render(self) -> bytes:
        if not (folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR")):
            return generate_latest(self._registry)
        for file in Path(folder).glob("gauge_live*.db"):
            if not _is_alive(int(file.stem.rpartition("_")[2])):
                file.unlink(missing_ok=True)
        every_worker = CollectorRegistry()
        MultiProcessCollector(every_worker)  # type: ignore[no-untyped-call]
        return generate_latest(every_worker)
