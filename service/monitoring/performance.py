"""How a version's predictions have turned out."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from aminet import text
from aminet.arrays import Array
from aminet.findings.vocabulary import FEWEST_PATIENTS
from aminet.metrics import measures
from aminet.metrics.alerts import SECONDS_AN_HOUR, Timeline
from aminet.metrics.measures import risk_groups
from aminet.metrics.small_cells import FEWEST_SHOWN, MOST_LEVELS, NOT_RECORDED, is_small, withheld
from aminet.model.manifest import Manifest
from aminet.model.scorer import Model
from aminet.origins import Origin
from aminet.study.labels import Horizon
from aminet.time import DAY, HOUR, instant
from service.db.engine import Connection
from service.db.logged import Logged, documents
from service.monitoring.report import Alarm, CalibrationBin, Interval, Performance, Subgroup
from service.outcomes.horizon import label_of
from service.outcomes.visits import (
    MOSTLY_KNOWN,
    Labelled,
    Visit,
    patient_numbers,
    patient_of,
    visit_of,
    weights,
)

# Estimates with cluster-robust intervals, which allow for a patient's repeated visits.
# Each comes with its influence function. Summed by patient, that gives the sandwich variance with
# no bootstrap, which keeps a refresh short. For the AUC this is DeLong's method. IPCW weights are
# taken as fixed, which errs towards wider intervals. Every array is (row,).


class Figure(NamedTuple):
    value: float
    influence: Array
    # For a share: the rows that it rests on, which bound its precision where it is 0 or 1.
    among: Array | None = None

    def minus(self, other: "Figure") -> "Figure":
        return Figure(self.value - other.value, self.influence - other.influence)

    def interval(self, patients: Array, z: float = measures.Z) -> Interval:
        """`patients` numbers each row's cluster, from 0. `z` is the normal quantile."""
        sums = np.bincount(patients, self.influence)
        count = len(np.unique(patients))
        variance = float(sums @ sums) * count / max(count - 1, 1)
        if self.among is None:
            return self.value - z * math.sqrt(variance), self.value + z * math.sqrt(variance)
        # Wilson's interval, at the effective sample size that gives this variance.
        share, size = self.value, float(len(np.unique(patients[self.among])))
        if variance > 1e-15:
            size = share * (1 - share) / variance
        return measures.wilson(share, size, z)


def effective_patients(patients: Array, weights: Array | None = None) -> float:
    """Kish's effective sample size, if a patient's rows are no more evidence than one of them."""
    sizes = np.bincount(patients, weights)
    return float(sizes.sum() ** 2 / (sizes @ sizes)) if sizes.any() else 0


def _or_equal(weights: Array | None, rows: Array) -> Array:
    return np.ones(len(rows)) if weights is None else weights


def mean(values: Array, weights: Array | None = None) -> Figure:
    weights = _or_equal(weights, values)
    value = float((weights * values).sum() / weights.sum())
    return Figure(value, weights * (values - value) / weights.sum())


def share(hits: Array, weights: Array | None = None) -> Figure | None:
    """Among the rows that have any weight."""
    among = _or_equal(weights, hits) > 0
    return mean(hits, weights)._replace(among=among) if among.any() else None


def auc(risks: Array, events: Array, weights: Array | None = None) -> Figure:
    """Both events and their absence must occur."""
    weights = _or_equal(weights, risks)
    wins = measures.Ranking(risks, events).placements(weights)
    sides = [mean(wins, weights * side) for side in (events, ~events)]
    rarer = min((side & (weights > 0) for side in (~events, events)), key=np.count_nonzero)
    return Figure(sides[0].value, sides[0].influence + sides[1].influence, rarer)


def mean_of(figures: list[Figure]) -> Figure:
    influence = np.mean([figure.influence for figure in figures], axis=0)
    return Figure(float(np.mean([f.value for f in figures])), influence, figures[0].among)


def calibration_slope(risks: Array, events: Array, weights: Array | None = None) -> Figure | None:
    fitted = measures.calibration_slope(measures.logit(risks), events, _or_equal(weights, risks))
    return fitted and Figure(*fitted)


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
    hours, is_dated = _hours_to_event(rows, manifest.horizon, study.interval_days)
    # Events are reported sooner than their absence, so an alert is judged only past its horizon.
    judged = {row.id for row, label in labelled.visits if label.outcome is not None}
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


def _share(counts: Array, totals: Array) -> Estimate:
    """Of (patient,) counts. Wilson's interval has a width even at 0 and 1, unlike a bootstrap's."""
    figure = mean(counts / np.maximum(totals, 1), totals)._replace(among=totals > 0)
    return figure.value, figure.interval(np.arange(len(totals)))


def _bootstrap(statistic: Callable[[Array], float], patients: int) -> Estimate:
    random = np.random.default_rng(0)
    draws = (random.integers(patients, size=patients) for _ in range(RESAMPLES))
    values = [statistic(np.bincount(each, minlength=patients)) for each in draws]
    low, high = np.nanquantile(values, [0.025, 0.975]).tolist()
    return statistic(np.ones(patients)), (low, high)


FEWEST_OF_EACH = 5  # Patients with the event, and without it.
# An alarm needs the whole 99% interval to be past these.
ALARM_Z = 2.575829
TOLERATED_FALL = 0.05
NEAR_CHANCE = 0.6
TOLERATED_RATE_ERROR = 0.1


class ScoredVisits:
    """Predictions beside their outcomes, as arrays."""

    def __init__(self, visits: Sequence[Visit], manifest: Manifest, horizon: float | None) -> None:
        rows, self.weights = [visit.row for visit in visits], weights(visits, horizon)
        self.patients = patient_numbers(rows)
        self.count = len(np.unique(self.patients))
        target, self.threshold = manifest.target, manifest.threshold
        self.risks = np.array([row.probability for row in rows])
        by_name = [row.probabilities or {target.name: row.probability} for row in rows]
        shares = [[each.get(name, 0) for name in target.names] for each in by_name]
        self.shares = np.reshape(shares, (len(rows), len(target.names)))
        self.truth = target.truth([visit.label.outcome for visit in visits])
        # Whether the event happened or, with several classes, the likeliest was right.
        self.hits = self.truth[np.arange(len(rows)), self.shares.argmax(axis=1)]

    def _measurable(self) -> list[int]:
        patients, known = self.patients, self.weights > 0
        return [
            index
            for index, seen in enumerate(self.truth.T)
            if min(len(np.unique(patients[side & known])) for side in (seen, ~seen))
            >= FEWEST_OF_EACH
        ]

    def figures(self) -> dict[str, Figure]:
        """None at all, while there are too few patients."""
        if not (measurable := self._measurable()):
            return {}
        weight = self.weights
        each = [auc(self.shares[:, i], self.truth[:, i], weight) for i in measurable]
        found = {
            "auc": mean_of(each),
            "brier": mean(((self.shares - self.truth) ** 2).sum(axis=1), weight),
            "calibration_slope": calibration_slope(self.risks, self.hits, weight),
            "mean_probability": mean(self.risks, weight),
            "observed_rate": share(self.hits, weight),
        }
        if self.threshold is None:
            found["accuracy"] = found["observed_rate"]
        else:
            flagged = self.risks >= self.threshold
            found["sensitivity"] = share(flagged, weight * self.hits)
            found["specificity"] = share(~flagged, weight * ~self.hits)
            found["precision"] = share(self.hits, weight * flagged)
        return {name: figure for name, figure in found.items() if figure is not None}


def performance(labelled: Labelled, manifest: Manifest) -> Performance:
    sample = ScoredVisits(labelled.visits, manifest, manifest.target.horizon_days)
    renamed = {"ppv": "precision", "macro_auc": "auc"}
    training = {renamed.get(name, name): value for name, value in manifest.performance.items()}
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
        if seen := share(sample.hits[rows], sample.weights[rows]):
            yield CalibrationBin(
                predicted=sample.risks[rows].mean(),
                observed=seen.value,
                interval=seen.interval(sample.patients[rows]),
                records=len(rows),
            )


def _alarms(
    sample: ScoredVisits,
    name: str,
    figures: dict[str, Figure],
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


_SEX = "sex: "  # A history states a sex as a finding, such as "Sex: female".


def subgroups(connection: Connection, visits: Sequence[Visit], model: Model) -> list[Subgroup]:
    """`visits` are newest first. A visit's predictions all go by the findings of its first, since
    there are too many responses to read each."""
    manifest = model.manifest
    if not (manifest.training.subgroups and visits):
        return []
    stays = [visit_of(visit.row) for visit in visits]
    firsts = {stay: visit.row.id for stay, visit in zip(stays, visits, strict=True)}
    cells, found = _cells(connection, list(firsts.values()), model), list[Subgroup]()
    for name in manifest.training.subgroups:
        values = np.array([cells[name].get(firsts[stay], "") for stay in stays], object)
        found += _measured(name, dict(_levels(values)), visits, manifest)
    return found


def _cells(connection: Connection, wanted: list[str], model: Model) -> dict[str, dict[str, str]]:
    """By subgroup and prediction id, the folded value."""
    cells, names = defaultdict[str, dict[str, str]](dict), model.manifest.training.subgroups
    known = {name: model.encoder.finding(name) for name in names}
    for key, response in documents(connection, "response", wanted):
        said = {each["name"]: each.get("value", each["state"]) for each in response["findings"]}
        for name, finding in known.items():
            if finding and finding.name in said:
                cells[name][key] = text.fold(str(said[finding.name]))
            elif text.fold(name) == "sex":
                sexes = (each for each in map(text.fold, said) if each.startswith(_SEX))
                cells[name][key] = min(sexes, default="").removeprefix(_SEX)
    # A column that is no finding is only in the request, if the caller sent it.
    others = {text.fold(n): n for n in names if not (known[n] or any(cells[n].values()))}
    for key, request in documents(connection, "request", wanted if others else []):
        for column, value in (request.get("values") or {}).items():
            if (other := others.get(text.fold(column))) and value is not None:
                cells[other][key] = text.fold(str(value))
    return cells


def _levels(values: Array) -> Iterator[tuple[str, Array]]:
    """The commonest of (visit,) cells or, if they are many numbers, their thirds."""
    counts = Counter(values.tolist())
    if counts.keys() == {"present", ""}:  # A listed finding, which others simply lack.
        yield "yes", values != ""
        yield "no", values == ""
        return
    given = Counter({cell: n for cell, n in counts.items() if cell and cell not in text.MISSING})
    numbers = {cell: parsed[0] for cell in given if (parsed := text.quantity(cell))}
    if len(numbers) <= MOST_LEVELS or given.keys() - numbers.keys() - text.MISSING_NUMBER:
        for cell, _ in sorted(given.most_common(MOST_LEVELS)):
            yield cell, values == cell
        yield NOT_RECORDED, np.array([cell not in given for cell in values])
        return
    amounts = np.array([numbers.get(cell, np.nan) for cell in values])
    low, high = _round_cuts(np.nanquantile(amounts, [1 / 3, 2 / 3]).tolist())
    yield f"up to {low:g}", amounts <= low
    yield f"over {low:g}, up to {high:g}", (amounts > low) & (amounts <= high)
    yield f"over {high:g}", amounts > high
    yield NOT_RECORDED, np.isnan(amounts)


def _round_cuts(cuts: list[float]) -> list[float]:
    """With as few digits as tell them apart, so that neither is one patient's result."""
    rounded = ([float(f"{cut:.{digits}g}") for cut in cuts] for digits in (2, 3, 4))
    return next((each for each in rounded if each[0] < each[1]), cuts)


def _measured(
    name: str, levels: dict[str, Array], visits: Sequence[Visit], manifest: Manifest
) -> Iterator[Subgroup]:
    samples = {
        level: ScoredVisits(list(compress(visits, chosen)), manifest, manifest.target.horizon_days)
        for level, chosen in levels.items()
        if chosen.any()
    }
    sizes = np.array([each.count for each in samples.values()])
    few_events = np.array([_has_small_cell(each) for each in samples.values()])
    # An event's rate gives its count, and the other levels' rates give the last one's.
    hidden = withheld(few_events | (sizes < FEWEST_SHOWN), sizes)
    for place, (level, sample) in enumerate(samples.items()):
        if sample.count < FEWEST_SHOWN:
            continue
        figures = {} if few_events[place] else sample.figures()
        figures = figures or {"mean_probability": mean(sample.risks)}
        shown = Subgroup.model_fields.keys() - ({"observed_rate"} if hidden[place] else set())
        figures = {key: figure for key, figure in figures.items() if key in shown}
        values: dict[str, Any] = {key: figure.value for key, figure in figures.items()}
        yield Subgroup(
            name=name,
            level=level,
            records=len(sample.risks),
            patients=sample.count,
            intervals={key: figure.interval(sample.patients) for key, figure in figures.items()},
            **values,
        )


def _has_small_cell(sample: ScoredVisits) -> bool:
    sides = sample.hits, ~sample.hits
    return bool(is_small(np.array([len(np.unique(sample.patients[side])) for side in sides])).any())
