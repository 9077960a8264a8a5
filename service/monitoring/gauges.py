"""Monitoring reports as Prometheus gauges. They count drifting findings, and never name one.

Every worker and replica shows the same report, so take `max` over instances, not `sum`. It is
renewed every `AMINET_MONITORING_SECONDS`. Past 20,000 `records` the wait grows in proportion, up to
about five times.

`/metrics` describes each gauge, and sums the counters over a server's workers.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from service.db.feed import Count
from service.monitoring.report import Comparison, Drift, Figures, Performance, Traffic, TrafficCheck

MEANINGS = {
    "monitoring_timestamp_seconds": "When the model's report was computed.",
    "traffic_alarm": "By check: 1 while it fails.",
    "refusal_alarm": "By cause: 1 while too many are refused. With no model, the service's own.",
    "unscored_last_hour": "By cause: patients who got no risk. With no model, the service's own.",
    "traffic_refused": "Requests that were refused in the last 24 hours.",
    "last_scored_timestamp_seconds": "When the model last scored a patient.",
    "drift_patients": "Patients in the drift window.",
    "drift_status": "By check: 1 drift, 0 stable, -1 too little data.",
    "drift_findings": "Findings that have drifted.",
    "performance_status": "1 degraded, 0 fine, -1 too little data.",
    "performance_alarm": "By check: 1 while it fails.",
    "live_performance": "Each figure, and the ends of its 95% interval.",
    "training_performance": "Each figure, from the version's report.",
    "live_predictions": "Predictions in the window that are past their horizon.",
    "live_predictions_waiting": "Predictions that are still within their horizon.",
    "live_outcomes": "Predictions past their horizon that have an outcome.",
    "live_outcomes_censored": "Measured visits whose follow-up ended before their horizon.",
    "live_outcomes_not_counted": "Reports that are dated at or before their prediction.",
    "live_outcomes_known_ratio": "The share of predictions past their horizon that have one.",
    "shadow_faulty": "1 while the shadow cannot be loaded or run.",
    "shadow_scored": "Recent predictions that the shadow scored too.",
    "shadow_refused": "Recent predictions that the shadow could not score.",
    "shadow_agreement_ratio": "The share on which both give the same flag or class.",
    "shadow_lead": "The shadow's AUC or accuracy less the active version's, with its interval.",
}
_STATUS = {"drift": 1, "degraded": 1, "stable": 0, "ok": 0, "too_little_data": -1}
Sample = tuple[str, dict[str, str], float | None]


def render(
    reports: Sequence[Figures], traffic: Mapping[tuple[str, str], Traffic], feed: Sequence[Count]
) -> bytes:
    """`traffic` is by model and version."""
    return generate_latest(_Gauges(reports, traffic)) + generate_latest(_Feed(feed))


class _Feed(Collector):
    def __init__(self, counts: Sequence[Count]) -> None:
        self._counts = counts

    def collect(self) -> Iterator[Metric]:
        labels = ["stream", "outcome"]
        messages = CounterMetricFamily("aminet_feed_messages", "HL7 messages.", labels=labels)
        last = GaugeMetricFamily(
            "aminet_feed_last_timestamp_seconds", "When one last came over the line.", labels=labels
        )
        for stream, outcome, count, last_at in self._counts:
            messages.add_metric([stream, outcome], count)
            if last_at:
                last.add_metric([stream, outcome], last_at.timestamp())
        yield from (messages, last)


class _Gauges(Collector):
    """Built afresh at each scrape, so that a retired version leaves no series behind."""

    def __init__(
        self, reports: Sequence[Figures], traffic: Mapping[tuple[str, str], Traffic]
    ) -> None:
        self._reports, self._traffic = reports, traffic

    def collect(self) -> Iterator[GaugeMetricFamily]:
        families = {name: GaugeMetricFamily(f"aminet_{name}", m) for name, m in MEANINGS.items()}
        sources = [((report.model, report.version), _samples(report)) for report in self._reports]
        sources += [(whose, _traffic(each)) for whose, each in self._traffic.items()]
        series: dict[tuple[str, frozenset[tuple[str, str]]], float | None] = {}
        # Keyed, as every model repeats the service's own refusals.
        for (model, version), samples in sources:
            for name, labels, value in samples:
                whose = {"model": model, "version": version}
                series[name, frozenset((whose | labels).items())] = value
        for (name, pairs), value in series.items():
            if value is not None:
                families[name].add_sample(f"aminet_{name}", dict(pairs), value)
        yield from families.values()


def _samples(report: Figures) -> Iterator[Sample]:
    yield "monitoring_timestamp_seconds", {}, report.computed_at.timestamp()
    yield from _drift(report.drift)
    yield "performance_status", {}, _STATUS[report.performance.status]
    for check in ("discrimination", "calibration"):
        failing = any(alarm.check == check for alarm in report.performance.alarms)
        yield "performance_alarm", {"check": check}, failing
    for each in (report.performance, *report.other_versions):
        yield from _performance(each)
    if report.shadow:
        yield from _shadow(report.shadow)


def _traffic(traffic: Traffic) -> Iterator[Sample]:
    for check in get_args(TrafficCheck):
        if check == "unassigned":
            is_failing = any(row.is_alarming and not row.model for row in traffic.unscored)
            yield "traffic_alarm", {"check": check, "model": "", "version": ""}, is_failing
        else:
            yield "traffic_alarm", {"check": check}, any(a.check == check for a in traffic.alarms)
    for row in traffic.unscored:
        whose = {} if row.model else {"model": "", "version": ""}
        yield "unscored_last_hour", whose | {"cause": row.cause}, row.in_last_hour
        words = {"cause": row.cause, "why": row.why, "action": row.action}
        yield "refusal_alarm", whose | words, row.is_alarming
    yield "traffic_refused", {}, traffic.refused
    if traffic.last_scored_at:
        yield "last_scored_timestamp_seconds", {}, traffic.last_scored_at.timestamp()


def _drift(drift: Drift) -> Iterator[Sample]:
    yield "drift_patients", {}, drift.patients
    yield "drift_findings", {}, sum(finding.status == "drift" for finding in drift.findings)
    for check, status in drift.checks.items():
        yield "drift_status", {"check": check}, _STATUS[status]


def _performance(performance: Performance) -> Iterator[Sample]:
    version = {"version": performance.version}
    yield "live_predictions", version, performance.predictions
    yield "live_predictions_waiting", version, performance.waiting
    yield "live_outcomes", version, performance.outcomes
    yield "live_outcomes_censored", version, performance.censored
    yield "live_outcomes_not_counted", version, performance.not_counted
    yield "live_outcomes_known_ratio", version, performance.outcomes_known
    for figure, value in performance.training.items():
        yield "training_performance", version | {"figure": figure}, value
    for figure, (low, high) in performance.intervals.items():
        bounds = {"estimate": getattr(performance, figure), "low": low, "high": high}
        for bound, value in bounds.items():
            yield "live_performance", version | {"figure": figure, "bound": bound}, value


def _shadow(shadow: Comparison) -> Iterator[Sample]:
    version = {"version": shadow.version}
    yield "shadow_faulty", version, shadow.status == "faulty"
    yield "shadow_scored", version, shadow.scored
    yield "shadow_refused", version, shadow.refused
    yield "shadow_agreement_ratio", version, shadow.agreement
    if shadow.lead_interval:
        values = shadow.lead, *shadow.lead_interval
        for bound, value in zip(("estimate", "low", "high"), values, strict=True):
            yield "shadow_lead", version | {"bound": bound}, value
