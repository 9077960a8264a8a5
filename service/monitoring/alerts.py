"""What a repeating study's live alerts cost and catch, by the training report's own rule."""

from collections.abc import Callable, Sequence
from datetime import timedelta

import numpy as np

from service.db.logged import Logged
from service.inference.findings.bags import Array
from service.inference.findings.vocabulary import FEWEST_PATIENTS
from service.inference.history.alerts import SECONDS_AN_HOUR, Timeline
from service.inference.network.manifest import Manifest
from service.monitoring import estimates
from service.monitoring.report import Interval
from service.origins import Origin
from service.outcomes.horizon import Horizon
from service.outcomes.visits import Labelled, patient_numbers, patient_of

RESAMPLES = 200
Estimate = tuple[float, Interval]


def alert_figures(labelled: Labelled, manifest: Manifest) -> dict[str, Estimate]:
    """By name, with 95% intervals over patients. One that rests on a few patients is left out."""
    study = manifest.study
    # A replay moves a stay's hours into one day. What was sent twice counts once.
    real = (row for row in sorted(labelled.watched) if row.origin != Origin.REPLAY)
    moments = {(patient_of(row), row.as_of): row for row in real}
    rows = [moments[key] for key in sorted(moments)]
    if not (rows and study.interval_days) or manifest.threshold is None:
        return {}
    hours, is_dated = _hours_to_event(rows, Horizon.of(manifest), study.interval_days)
    # Events are reported sooner than their absence, so an alert is judged only past its horizon.
    judged = {row.id for row, verdict in labelled.visits if verdict.outcome is not None}
    timeline = Timeline(
        patients=patient_numbers(rows),
        seconds=np.array([row.as_of.timestamp() for row in rows]).astype(np.int64),
        hours_to_event=hours,
        is_known=np.array([row.id in judged for row in rows]),
        interval_days=study.interval_days,
        snooze_hours=study.snooze_hours or 0,
    )
    raised = timeline.alerts(np.array([row.probability for row in rows]) >= manifest.threshold)
    every, settled = timeline.tally(raised), timeline.tally(raised, timeline.is_known)
    is_reviewed = _reviewed(timeline, raised, np.array([r.id in labelled.reviewed for r in rows]))
    reviewed = np.bincount(timeline.patients[raised], is_reviewed, len(every.days))
    found, patients = {}, len(every.days)
    if patients >= FEWEST_PATIENTS and (_is_enough(every.alerts) or not len(raised)):
        found["alert_rate"] = _bootstrap(every.alert_rate, patients)
    if _is_enough(every.events) and (_is_enough(every.caught) or not every.caught.any()):
        found["events_caught"] = _share(every.caught, every.events)
    if _is_enough(every.caught) and is_dated:
        lead, (low, high) = _bootstrap(every.lead_hours, patients)
        # An event with only a date is at its day's start, which may be before the alert.
        found["lead_hours"] = max(lead, 0), (max(low, 0), max(high, 0))
    if _is_enough(settled.true):
        found["alerts_per_true"] = _bootstrap(settled.alerts_per_true, patients)
    if _is_enough(every.alerts):
        found["alerts_reviewed"] = _share(reviewed, every.alerts)
    return found


def _hours_to_event(
    rows: Sequence[Logged], horizon: Horizon, interval_days: float
) -> tuple[Array, bool]:
    """(row,) NaN where there is no event within the horizon, and whether all events are dated.

    An undated one is put just after the last of a run of predictions that have it.
    """
    hours, is_dated, event_at = np.full(len(rows), np.nan), True, rows[-1].as_of
    for place in reversed(range(len(rows))):
        row = rows[place]
        if row.observed.outcome is not True or not horizon.weigh(row.observed, row).outcome:
            continue
        later = place + 1
        goes_on = later < len(rows) and patient_of(rows[later]) == patient_of(row)
        if row.observed.at or not goes_on or np.isnan(hours[later]):
            event_at = row.observed.at or row.as_of + timedelta(days=interval_days)
        is_dated &= row.observed.at is not None
        hours[place] = (event_at - row.as_of).total_seconds() / SECONDS_AN_HOUR
    return hours, is_dated


def _reviewed(timeline: Timeline, raised: Array, has_review: Array) -> Array:
    """(alert,) whether it, or a prediction during its snooze, has a review. The worklist shows a
    patient's latest prediction, which is soon a later one than the alert."""
    places = np.flatnonzero(has_review)
    if not len(places):
        return np.zeros(len(raised), bool)
    following = places[np.searchsorted(places, raised).clip(max=len(places) - 1)]
    waited = timeline.seconds[following] - timeline.seconds[raised]
    is_theirs = (following >= raised) & (timeline.patients[following] == timeline.patients[raised])
    return np.asarray(is_theirs & (waited < max(timeline.snooze_hours * SECONDS_AN_HOUR, 1)))


def _is_enough(by_patient: Array) -> bool:
    return bool(np.count_nonzero(by_patient) >= FEWEST_PATIENTS)


def _share(counts: Array, totals: Array) -> Estimate:
    """Of (patient,) counts. Wilson's interval has a width even at 0 and 1, unlike a bootstrap's."""
    figure = estimates.mean(counts / np.maximum(totals, 1), totals)._replace(among=totals > 0)
    return figure.value, figure.interval(np.arange(len(totals)))


def _bootstrap(statistic: Callable[[Array], float], patients: int) -> Estimate:
    random = np.random.default_rng(0)
    draws = (random.integers(patients, size=patients) for _ in range(RESAMPLES))
    values = [statistic(np.bincount(each, minlength=patients)) for each in draws]
    low, high = np.nanquantile(values, [0.025, 0.975]).tolist()
    return statistic(np.ones(patients)), (low, high)
