"""What a repeating study's alerts have cost and caught.

They go by the version's threshold and snooze, over a run's interim predictions too. `alert_rate`,
`events_caught` and `lead_hours` include predictions that are still waiting. `lead_hours` is null if
any event has no date. A review counts for an alert if it is of that prediction, or of a later one
within its snooze. A figure that rests on under five patients is null.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aminet.arrays import Array
from aminet.findings.vocabulary import FEWEST_PATIENTS
from aminet.metrics.alerts import SECONDS_AN_HOUR, Timeline
from aminet.metrics.figures import (
    Share,
    Statistic,
)
from aminet.metrics.intervals import Measured, resample
from aminet.model.manifest import Manifest
from aminet.origins import Origin
from aminet.study.labels import Horizon
from aminet.time import DAY, HOUR, instant
from service.db.logged import Logged
from service.monitoring.report import Interval
from service.outcomes.reports import label_of
from service.outcomes.visits import (
    Labelled,
    patient_numbers,
    patient_of,
    visit_of,
)

Estimated = tuple[float, Interval]


class Watched(NamedTuple):
    timeline: Timeline
    risks: Array
    has_review: Array
    is_dated: bool  # Whether every event is.


def timeline_of(labelled: Labelled, manifest: Manifest) -> Watched | None:
    study = manifest.study
    # A replay moves a stay's hours into one day. What was sent twice counts once.
    real = (row for row in sorted(labelled.watched) if row.origin != Origin.REPLAY)
    moments = {(patient_of(row), row.as_of, row.origin == Origin.INTERIM): row for row in real}
    rows = [moments[key] for key in sorted(moments)]
    if not (rows and study.interval_days) or manifest.threshold is None:
        return None
    hours, is_dated = _hours_to_event(rows, manifest.horizon, study.interval_days)
    # Events are reported sooner than their absence, so an alert is judged only past its horizon.
    judged = {row.id for row, label in labelled.visits if label.outcome is not None}
    risks, is_known = (
        np.array([r.probability for r in rows]),
        np.array([r.id in judged for r in rows]),
    )
    is_interim = np.array([row.origin == Origin.INTERIM for row in rows])
    _lend_outcomes(rows, is_interim, hours, is_known, manifest.horizon.days)
    timeline = Timeline(
        patients=patient_numbers(rows),
        seconds=np.array([row.as_of.timestamp() for row in rows]).astype(np.int64),
        hours_to_event=hours,
        is_known=is_known,
        interval_days=study.interval_days,
        snooze_hours=study.snooze_hours or 0,
        risks=risks,
        is_interim=is_interim,
    )
    return Watched(timeline, risks, np.array([r.id in labelled.reviewed for r in rows]), is_dated)


def alerts_at(watched: Watched, threshold: float) -> dict[str, float]:
    """The same figures at another threshold, without their intervals."""
    timeline, raised = watched.timeline, watched.timeline.alerts(watched.risks >= threshold)
    every, settled = timeline.tally(raised), timeline.tally(raised, timeline.is_known)
    figures = {
        "alert_rate": (every.alert_rate, every.alerts),
        "events_caught": (every.events_caught, every.caught),
        "alerts_per_true": (settled.alerts_per_true, settled.true),
    }
    return {n: of(np.ones(len(among))) for n, (of, among) in figures.items() if _is_enough(among)}


def alert_figures(watched: Watched, threshold: float) -> dict[str, Estimated]:
    """By name, with 95% intervals over patients. One that rests on a few patients is left out."""
    timeline, risks, has_review, is_dated = watched
    raised = timeline.alerts(risks >= threshold)
    every, settled = timeline.tally(raised), timeline.tally(raised, timeline.is_known)
    is_reviewed = _reviewed(timeline, raised, has_review)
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


def _lend_outcomes(
    rows: Sequence[Logged], is_interim: Array, hours: Array, is_known: Array, days: float | None
) -> None:
    """An interim prediction has no outcome, so its alert is judged by its stay's nearest ones."""
    regular = np.flatnonzero(~is_interim)
    for place in np.flatnonzero(is_interim).tolist():
        row, after = rows[place], int(np.searchsorted(regular, place))
        hours[place] = np.nan
        for other in regular[max(after - 1, 0) : after + 1]:
            if visit_of(rows[other]) == visit_of(row):
                is_known[place] = is_known[other]
                left = hours[other] + (rows[other].as_of - row.as_of).total_seconds() / 3600
                if 0 < left <= 24 * (days or np.inf):
                    hours[place] = left


def _hours_to_event(
    rows: Sequence[Logged], horizon: Horizon, interval_days: float
) -> tuple[Array, bool]:
    """(row,) NaN where there is no event within the horizon, and whether all events are dated.

    An undated one is put just after the last of a run of predictions that have it.
    """
    hours, is_dated, event_at = np.full(len(rows), np.nan), True, 0
    for place in reversed(range(len(rows))):
        row = rows[place]
        if row.observed.outcome is not True or not label_of(row.observed, row, horizon).outcome:
            continue
        later = place + 1
        goes_on = later < len(rows) and patient_of(rows[later]) == patient_of(row)
        if row.observed.at or not goes_on or np.isnan(hours[later]):
            at = row.observed.at or instant(row.as_of) + round(interval_days * DAY)
            event_at = horizon.clock.place(at).start
        is_dated &= row.observed.at is not None
        hours[place] = (event_at - instant(row.as_of)) / HOUR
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


def _share(counts: Array, totals: Array) -> Estimated:
    """Of (patient,) counts. Wilson's interval has a width even at 0 and 1, unlike a bootstrap's."""
    figure = Measured.of(Share(counts / np.maximum(totals, 1)), totals)
    assert figure is not None
    return figure.value, figure.interval(np.arange(len(totals)))


def _bootstrap(statistic: Statistic, patients: int) -> Estimated:
    drawn = resample({"": statistic}, np.arange(patients), seed=0)[""]
    low, high = np.nanquantile(drawn[1:], [0.025, 0.975]).tolist()
    return float(drawn[0]), (low, high)
