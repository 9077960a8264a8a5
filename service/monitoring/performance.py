"""How a version's predictions have turned out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from aminet import text
from aminet.arrays import Array
from aminet.codes import SEX_COLUMNS, sex_stated_by
from aminet.findings.vocabulary import FEWEST_PATIENTS
from aminet.metrics.alerts import SECONDS_AN_HOUR, Timeline
from aminet.metrics.figures import (
    Mean,
    Share,
    Statistic,
    brier,
    calibration,
    decisions,
    likeliest,
    macro_auc,
    risk_groups,
)
from aminet.metrics.intervals import Measured, resample
from aminet.metrics.subgroups import (
    disclosable,
    levels_of,
)
from aminet.model.manifest import Manifest
from aminet.model.scorer import Model
from aminet.origins import Origin
from aminet.study.labels import Horizon
from aminet.time import DAY, HOUR, instant
from service.db.engine import Connection
from service.db.logged import Logged, documents
from service.monitoring.report import Alarm, CalibrationBin, Interval, Performance, Subgroup
from service.outcomes.reports import label_of
from service.outcomes.visits import (
    MOSTLY_KNOWN,
    Labelled,
    Visit,
    patient_numbers,
    patient_of,
    visit_of,
    weights,
)

Estimated = tuple[float, Interval]


def alert_figures(labelled: Labelled, manifest: Manifest) -> dict[str, Estimated]:
    """By name, with 95% intervals over patients. One that rests on a few patients is left out."""
    study = manifest.study
    # A replay moves a stay's hours into one day. What was sent twice counts once.
    real = (row for row in sorted(labelled.watched) if row.origin != Origin.REPLAY)
    moments = {(patient_of(row), row.as_of, row.origin == Origin.INTERIM): row for row in real}
    rows = [moments[key] for key in sorted(moments)]
    if not (rows and study.interval_days) or manifest.threshold is None:
        return {}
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
    raised = timeline.alerts(risks >= manifest.threshold)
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


FEWEST_OF_EACH = 5  # Patients with the event, and without it.
# An alarm needs the whole 99% interval to be past these.
ALARM_Z = 2.575829
TOLERATED_FALL = 0.05
NEAR_CHANCE = 0.6
TOLERATED_RATE_ERROR = 0.1


_RENAMED = {"ppv": "precision", "macro_auc": "auc"}  # From a report's names.


class ScoredVisits:
    """Predictions beside their outcomes, as arrays."""

    def __init__(self, visits: Sequence[Visit], manifest: Manifest, horizon: float | None) -> None:
        rows, self.weights = [visit.row for visit in visits], weights(visits, horizon)
        self.patients = patient_numbers(rows)
        self.count = len(np.unique(self.patients))
        target, self.threshold = manifest.target, manifest.threshold
        by_name = [row.probabilities or {target.name: row.probability} for row in rows]
        shares = [[each.get(name, 0) for name in target.names] for each in by_name]
        self.shares = np.reshape(shares, (len(rows), len(target.names)))
        self.truth = target.truth([visit.label.outcome for visit in visits])
        self.risks, self.hits = likeliest(self.shares, self.truth)

    @property
    def patients_by_event(self) -> list[int]:
        return [len(np.unique(self.patients[side])) for side in (~self.hits, self.hits)]

    def _measurable(self) -> list[int]:
        patients, known = self.patients, self.weights > 0
        return [
            index
            for index, seen in enumerate(self.truth.T)
            if min(len(np.unique(patients[side & known])) for side in (seen, ~seen))
            >= FEWEST_OF_EACH
        ]

    def figures(self) -> dict[str, Measured]:
        """None at all, while there are too few patients."""
        if not (measurable := self._measurable()):
            return {}
        found = calibration(self.risks, self.hits) | {
            "auc": macro_auc(self.shares[:, measurable], self.truth[:, measurable]),
            "brier": brier(self.shares, self.truth),
        }
        if self.threshold is None:
            found["accuracy"] = found["observed_rate"]
        else:
            found |= decisions(self.risks >= self.threshold, self.hits)
        measured = {_RENAMED.get(n, n): Measured.of(f, self.weights) for n, f in found.items()}
        return {name: own for name, own in measured.items() if own and name != "npv"}


def performance(labelled: Labelled, manifest: Manifest) -> Performance:
    sample = ScoredVisits(labelled.visits, manifest, manifest.target.horizon_days)
    training = {_RENAMED.get(name, name): value for name, value in manifest.performance.items()}
    measured: dict[str, Any] = {"intervals": {}}
    if figures := sample.figures():
        alarms = list(
            _alarms(sample, manifest.target.headline, figures, training, caveat(labelled))
        )
        measured = {
            **{name: figure.value for name, figure in figures.items()},
            "intervals": {name: each.interval(sample.patients) for name, each in figures.items()},
            "calibration": list(_calibration(sample)),
            "status": "degraded" if alarms else "ok",
            "alarms": alarms,
        }
    for name, (value, interval) in alert_figures(labelled, manifest).items():
        measured[name], measured["intervals"][name] = value, interval
    return Performance(
        version=manifest.version,
        since=labelled.since,
        predictions=labelled.predictions,
        waiting=labelled.waiting,
        outcomes=labelled.outcomes,
        outcomes_known=share_known(labelled),
        records=len(labelled.visits),
        is_sample=labelled.is_sample,
        patients=sample.count,
        events=None if manifest.target.classes else int(sample.hits.sum()),
        censored=sum(visit.label.counts_as == "censored" for visit in labelled.visits),
        not_counted=labelled.not_counted,
        replayed=sum(visit.row.origin == Origin.REPLAY for visit in labelled.visits),
        training={k: v for k, v in training.items() if k in Performance.model_fields},
        **measured,
    )


def share_known(labelled: Labelled) -> float | None:
    return min(1.0, labelled.outcomes / labelled.predictions) if labelled.predictions else None


def caveat(labelled: Labelled) -> str:
    known = share_known(labelled) or 0
    if known >= MOSTLY_KNOWN:
        return ""
    return f" Only {known:.0%} of outcomes are known: check that the rest are not all of one kind."


def _calibration(sample: ScoredVisits) -> Iterator[CalibrationBin]:
    for rows in risk_groups(sample.risks):
        if seen := Measured.of(Share(sample.hits[rows]), sample.weights[rows]):
            yield CalibrationBin(
                predicted=sample.risks[rows].mean(),
                observed=seen.value,
                interval=seen.interval(sample.patients[rows]),
                records=len(rows),
            )


def _alarms(
    sample: ScoredVisits,
    name: str,
    figures: dict[str, Measured],
    training: dict[str, float],
    doubt: str,
) -> Iterator[Alarm]:
    if name in training:
        floor, was = training[name] - TOLERATED_FALL, f"{training[name]:.2f} in its report"
    else:  # It was trained without cross-validation.
        name, floor, was = "auc", NEAR_CHANCE, "0.50 by chance"
    if figures[name].interval(sample.patients, ALARM_Z)[1] < floor:
        shown = "The AUC" if name == "auc" else "Accuracy"
        message = f"{shown} is {figures[name].value:.2f}, against {was}."
        yield Alarm(check="discrimination", message=message)
    predicted, seen = figures["mean_probability"], figures["observed_rate"]
    low, high = seen.interval(sample.patients, ALARM_Z)
    margin = TOLERATED_RATE_ERROR * min(predicted.value, 1 - predicted.value)
    if not low - margin <= predicted.value <= high + margin:
        message = (
            f"The model says {predicted.value:.1%} on average, and {seen.value:.1%} was observed."
        )
        yield Alarm(check="calibration", message=message + doubt)


def subgroups(connection: Connection, visits: Sequence[Visit], model: Model) -> list[Subgroup]:
    """`visits` are newest first. A visit's predictions all go by the findings of its first, since
    there are too many responses to read each."""
    manifest = model.manifest
    if not (manifest.training.subgroups and visits):
        return []
    stays = [visit_of(visit.row, manifest.clock) for visit in visits]
    patients = patient_numbers(visit.row for visit in visits)
    firsts = {stay: visit.row.id for stay, visit in zip(stays, visits, strict=True)}
    cells, found = _cells(connection, list(firsts.values()), model), list[Subgroup]()
    for name in manifest.training.subgroups:
        values = np.array([cells[name].get(firsts[stay], "") for stay in stays], object)
        levels = levels_of(values, patients, getattr(model.encoder.finding(name), "kind", None))
        found += _measured(name, dict(levels), visits, manifest)
    return found


def _cells(connection: Connection, wanted: list[str], model: Model) -> dict[str, dict[str, str]]:
    """By subgroup and prediction id, the normalised value."""
    cells, names = defaultdict[str, dict[str, str]](dict), model.manifest.training.subgroups
    known = {name: model.encoder.finding(name) for name in names}
    for key, response in documents(connection, "response", wanted):
        said = {each["name"]: each.get("value", each["state"]) for each in response["findings"]}
        for name, finding in known.items():
            if finding and finding.name in said:
                cells[name][key] = text.normalise(str(said[finding.name]))
            elif text.normalise(name) in SEX_COLUMNS:
                cells[name][key] = min(filter(None, map(sex_stated_by, said)), default="")
    # A column that is no finding is only in the request, if the caller sent it.
    others = {text.normalise(n): n for n in names if not (known[n] or any(cells[n].values()))}
    for key, request in documents(connection, "request", wanted if others else []):
        for column, value in (request.get("values") or {}).items():
            if (other := others.get(text.normalise(column))) and value is not None:
                cells[other][key] = text.normalise(str(value))
    return cells


def _measured(
    name: str, levels: dict[str, Array], visits: Sequence[Visit], manifest: Manifest
) -> Iterator[Subgroup]:
    samples = {
        level: ScoredVisits(list(compress(visits, chosen)), manifest, manifest.target.horizon_days)
        for level, chosen in levels.items()
        if chosen.any()
    }
    events = (
        None if manifest.target.classes else [each.patients_by_event for each in samples.values()]
    )
    shown = disclosable(np.array([each.count for each in samples.values()]), events)
    for (level, sample), is_shown in zip(samples.items(), shown, strict=True):
        mean = Measured.of(Mean(sample.risks), np.ones(len(sample.risks)))
        if not (is_shown and mean):
            continue
        figures = sample.figures() or {"mean_probability": mean}
        figures = {n: f for n, f in figures.items() if is_shown(n) and n in Subgroup.model_fields}
        values: dict[str, Any] = {key: figure.value for key, figure in figures.items()}
        yield Subgroup(
            name=name,
            level=level,
            records=len(sample.risks),
            patients=sample.count,
            intervals={key: figure.interval(sample.patients) for key, figure in figures.items()},
            **values,
        )
