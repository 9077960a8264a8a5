"""Which flagged predictions of a repeating study are alerts, and what those cost and catch.

An alert is a patient's first flagged prediction, one that comes `snooze_hours` or more after their
last alert, or one with twice its odds. The interim predictions of a run every 15 minutes count too.
It is true if the event follows within the horizon, and it counts only for the next event.

- `alert_rate`: alerts for each 100 patient-days. Each prediction stands for one interval at risk.
- `events_caught`: the share of events with a true alert, among those in some prediction's horizon.
- `lead_hours`: the median time from an event's first true alert.
- `alerts_per_true`: alerts for each true one, leaving out censored alerts.

The report gives these at the version's threshold and at up to six rates near it. In `fit`, each
patient is scored out of fold. Past a million predictions, a sample of whole patients is scored.

`--threshold alerts=N` takes the lowest threshold that gives at most N alerts for each 100
patient-days, in `fit` or `evaluate --recalibrate`. The report warns if the measured rate is more
than a fifth from N.

With `--folds 0`, alerts are counted only to set such a threshold. Those figures are of the training
patients and flatter the model, so the manifest does not store them.
"""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from aminet.arrays import Array
from aminet.metrics.figures import quotient

Risk = TypeVar("Risk", float, Array)
SECONDS_AN_HOUR = 3600
WORSE_ODDS = 2  # This many times the odds that were alerted on, or reviewed, is news.


def risk_that_is_news(seen: Risk) -> Risk:
    """The lowest risk that an alert or a review at the risk `seen` does not cover."""
    news: Risk = WORSE_ODDS * seen / (1 + (WORSE_ODDS - 1) * seen)
    return news


def is_worse(risk: float, seen: float) -> bool:
    return risk > seen and risk >= risk_that_is_news(seen)


@dataclass(frozen=True)
class AlertCounts:
    """Counts by patient. Each figure takes (patient,) weights, so a bootstrap only changes those,
    and is NaN where there is nothing to divide by."""

    days: Array  # At risk.
    alerts: Array
    settled: Array  # Alerts whose outcome is known.
    true: Array  # Alerts with the event in the horizon after them.
    events: Array
    caught: Array  # Events with an alert in the horizon before them.
    leads: Array  # By caught event, ascending: the hours from the first such alert.
    lead_patients: Array

    def of_those_present(self) -> "AlertCounts":
        """Without the patients who have no time at risk here, whom a bootstrap must not draw."""
        kept = (self.days > 0) | (self.alerts > 0)
        counts = (self.days, self.alerts, self.settled, self.true, self.events, self.caught)
        days, alerts, settled, true, events, caught = (count[kept] for count in counts)
        lead_patients = (np.cumsum(kept) - 1)[self.lead_patients]
        return AlertCounts(days, alerts, settled, true, events, caught, self.leads, lead_patients)

    def alert_rate(self, weights: Array) -> float:
        """Alerts for each 100 patient-days at risk."""
        return 100 * quotient(self.alerts, self.days, weights)

    def events_caught(self, weights: Array) -> float:
        return quotient(self.caught, self.events, weights)

    def alerts_per_true(self, weights: Array) -> float:
        return quotient(self.settled, self.true, weights)

    def lead_hours(self, weights: Array) -> float:
        """The median."""
        running = np.cumsum(weights[self.lead_patients])
        if not running.any():
            return np.nan
        half = running[-1] / 2
        middle = [np.searchsorted(running, half), np.searchsorted(running, half, "right")]
        return float(self.leads[middle].mean())


@dataclass(frozen=True)
class Timeline:
    """All of some patients' predictions, in order of patient and time. Arrays are (prediction,)."""

    patients: Array  # Numbered from 0.
    seconds: Array  # The as-of time, as an integer from any origin.
    hours_to_event: Array  # To the next event. NaN where there is none within the horizon.
    is_known: Array  # False where follow-up is censored before the horizon.
    interval_days: float  # The time at risk that each prediction stands for.
    snooze_hours: float = 0
    risks: Array | None = None  # None for a score that has no odds.
    is_interim: Array | None = None  # Such a prediction may alert, but adds no time at risk.

    @cached_property
    def is_regular(self) -> Array:
        return np.ones(len(self.patients), bool) if self.is_interim is None else ~self.is_interim

    @cached_property
    def days_at_risk(self) -> float:
        return max(int(self.is_regular.sum()), 1) * self.interval_days

    def alerts(self, flagged: Array) -> Array:
        """The indices of the flagged predictions that are a patient's first, come `snooze_hours`
        or more after their last alert, or have twice its odds."""
        candidates = np.flatnonzero(flagged)
        if not self.snooze_hours:
            return candidates
        owners = np.r_[self.patients[candidates], -1]
        following = np.searchsorted(candidates, self._next_news[candidates])
        is_alert = np.zeros(len(candidates), bool)
        # Each turn takes every patient's next alert.
        current = np.flatnonzero(np.diff(owners[:-1], prepend=-1))
        while len(current):
            is_alert[current] = True
            later = following[current]
            current = later[owners[later] == owners[current]]
        return candidates[is_alert]

    def rate(self, flagged: Array) -> float:
        """Alerts for each 100 patient-days at risk."""
        return 100 * len(self.alerts(flagged)) / self.days_at_risk

    def threshold_for(self, risks: Array, rate: float) -> float:
        """The lowest threshold that gives no more than `rate`, or else the highest risk.

        A lower threshold hardly ever gives fewer alerts, so it is found by bisection. A NaN in
        `risks` is never flagged.
        """
        cuts = np.unique(risks[~np.isnan(risks)])
        place = bisect_left(cuts, True, key=lambda cut: self.rate(risks >= cut) <= rate)
        place = min(place, len(cuts) - 1)
        # Halfway to the next risk, so that rounding cannot move a prediction across.
        return float(cuts[max(place - 1, 0) : place + 1].mean())

    def tally(self, alerts: Array, among: Array | None = None) -> AlertCounts:
        """Of these `alerts`, by index. A subgroup is a mask, `among`, of the predictions: an
        event belongs to that of the first prediction whose horizon holds it."""
        among = np.ones(len(self.patients), bool) if among is None else among
        event_of, openers = self._events
        true = alerts[event_of[alerts] >= 0]
        caught, firsts = np.unique(event_of[true], return_index=True)
        firsts = true[firsts[among[openers[caught]]]]
        firsts = firsts[np.argsort(self.hours_to_event[firsts])]

        def by_patient(rows: Array) -> Array:
            return np.bincount(self.patients[rows], minlength=self.patients[-1] + 1).astype(float)

        alerts = alerts[among[alerts]]
        return AlertCounts(
            days=by_patient(among & self.is_regular) * self.interval_days,
            alerts=by_patient(alerts),
            settled=by_patient(alerts[self.is_known[alerts]]),
            true=by_patient(true[among[true]]),
            events=by_patient(openers[among[openers]]),
            caught=by_patient(firsts),
            leads=self.hours_to_event[firsts],
            lead_patients=self.patients[firsts],
        )

    @cached_property
    def _next_news(self) -> Array:
        """The first prediction that an alert at each would not silence. It may be a later
        patient's, or one past the end."""
        snooze = max(round(self.snooze_hours * SECONDS_AN_HOUR), 1)
        elapsed = self.seconds - self.seconds.min()
        keys = self.patients.astype(np.int64) * (elapsed.max() + snooze + 1) + elapsed
        ends = np.searchsorted(keys, keys + snooze)
        if self.risks is None:
            return np.asarray(ends)
        news = np.maximum(risk_that_is_news(self.risks), np.nextafter(self.risks, 2))
        waiting, step = np.arange(len(keys)), 1
        while len(waiting := waiting[waiting + step < ends[waiting]]):
            worse = waiting[self.risks[waiting + step] >= news[waiting]]
            ends[worse], step = worse + step, step + 1
        return np.asarray(ends)

    @cached_property
    def _events(self) -> tuple[Array, Array]:
        """By prediction, the number of its event or -1. By event, its first prediction."""
        rows = np.flatnonzero(~np.isnan(self.hours_to_event))
        times = self.seconds[rows] + self.hours_to_event[rows] * SECONDS_AN_HOUR
        is_first = np.diff(self.patients[rows], prepend=-1) != 0
        is_first[1:] |= np.diff(times) > 1  # As-of times are cut to the second.
        event_of = np.full(len(self.patients), -1)
        event_of[rows] = np.cumsum(is_first) - 1
        return event_of, rows[is_first]
