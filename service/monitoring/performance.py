"""How a version's predictions have turned out.

Each 95% interval treats the patient as the unit. The status is `too_little_data` while under five
patients have the event, or under five lack it. It is `degraded` if one of these fails:

- The AUC fails if its whole 99% interval is more than 0.05 below the training report's AUC. For a
  version that was not cross-validated, the limit is 0.6. A model of several classes is judged by
  accuracy instead.
- Calibration fails if the event rate's whole 99% interval misses the mean predicted risk by more
  than a tenth of that risk. For a mean risk of 20%, it must lie below 18% or above 22%. For a mean
  risk over a half, the margin is a tenth of its distance from 100%.
- The calibration slope fails if its whole 95% interval lies outside 0.8 to 1.25.

An event counts once, however many predictions came before it. After a silent trial has ended,
alerts may prevent events, and an alarm for too few of them says so.

`subgroups` has sex, age, the time in the stay, and the `--subgroups` that the version was trained
with.

- If a subgroup's column is not one of the model's findings, send it in `values`. Otherwise its
  level is `not recorded`.
- A visit's level comes from its first prediction that counts. On a history, `sex` comes from the
  findings `Sex: …`.
- A number with many values is cut into thirds of the live predictions, so its cuts may differ from
  the report's.
- A level with under 20 patients is not shown. If one to four have the event, or lack it, a level
  shows only `mean_probability`. If only one level is that small, the next smallest also hides its
  `observed_rate`.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import compress
from typing import Any

import numpy as np

from aminet import text
from aminet.arrays import Array
from aminet.codes import SEX_COLUMNS, sex_stated_by
from aminet.metrics.figures import (
    SLOPE_RANGE,
    Mean,
    Share,
    brier,
    calibration,
    decisions,
    likeliest,
    macro_auc,
    risk_groups,
)
from aminet.metrics.intervals import Measured
from aminet.metrics.subgroups import (
    disclosable,
    is_stay_clock,
    levels_of,
)
from aminet.metrics.thresholds import threshold_table
from aminet.model.manifest import Manifest
from aminet.model.scorer import Model
from aminet.origins import Origin
from service.db.engine import Connection
from service.db.logged import documents
from service.monitoring.alerts import Watched, alert_figures, alerts_at, timeline_of
from service.monitoring.report import (
    Alarm,
    AtThreshold,
    CalibrationBin,
    Performance,
    Period,
    Subgroup,
)
from service.outcomes.visits import (
    MOSTLY_KNOWN,
    Labelled,
    Visit,
    patient_numbers,
    patient_of,
    visit_of,
    weights,
)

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


def performance(
    labelled: Labelled, manifest: Manifest, went_live_at: datetime | None = None
) -> Performance:
    sample = ScoredVisits(labelled.visits, manifest, manifest.target.horizon_days)
    training = {
        _RENAMED.get(name, name): value
        for name, value in manifest.performance.items()
        if not isinstance(value, dict)
    }
    measured: dict[str, Any] = {"intervals": {}}
    if figures := sample.figures():
        alarms = list(
            _alarms(sample, manifest.target.headline, figures, training, caveat(labelled))
        )
        alarms = [
            each.model_copy(update={"message": each.message + _since_live(figures, went_live_at)})
            for each in alarms
        ]
        measured = {
            **{name: figure.value for name, figure in figures.items()},
            "intervals": {name: each.interval(sample.patients) for name, each in figures.items()},
            "calibration": list(_calibration(sample)),
            "status": "degraded" if alarms else "ok",
            "alarms": alarms,
        }
    watched, threshold = timeline_of(labelled, manifest), manifest.threshold
    if watched and threshold is not None:
        for name, (value, interval) in alert_figures(watched, threshold).items():
            measured[name], measured["intervals"][name] = value, interval
    if figures and threshold is not None:
        measured["thresholds"] = list(_thresholds(sample, watched, threshold))
    return Performance(
        version=manifest.version,
        since=labelled.since,
        went_live_at=went_live_at,
        periods=list(_periods(labelled.visits, manifest, went_live_at)),
        predictions=labelled.predictions,
        waiting=labelled.waiting,
        outcomes=labelled.outcomes,
        outcomes_known=share_known(labelled),
        records=len(labelled.visits),
        is_sample=labelled.is_sample,
        patients=sample.count,
        events=None if manifest.target.classes else _cases(labelled.visits, manifest),
        censored=sum(visit.label.counts_as == "censored" for visit in labelled.visits),
        not_counted=labelled.not_counted,
        replayed=sum(visit.row.origin == Origin.REPLAY for visit in labelled.visits),
        training={k: v for k, v in training.items() if k in Performance.model_fields},
        **measured,
    )


def _cases(visits: Sequence[Visit], manifest: Manifest) -> int:
    """Several predictions may come before the same event. One with no date is known to be the same
    only within a stay that is scored again and again."""
    repeats = manifest.study.interval_days
    return len(
        {
            (patient_of(row), row.observed.at or (row.encounter_id if repeats else row.id))
            for row, label in visits
            if label.outcome is True
        }
    )


def since_live(went_live_at: datetime | None) -> str:
    """For an alarm that fewer events could have raised."""
    if went_live_at is None:
        return ""
    return (
        f" The model went live on {went_live_at:%Y-%m-%d}. Care that its flags prompt may prevent "
        "events, so this need not be its fault: compare the months before and after."
    )


def _since_live(figures: dict[str, Measured], went_live_at: datetime | None) -> str:
    has_fallen = figures["observed_rate"].value < figures["mean_probability"].value
    return since_live(went_live_at) * has_fallen


def _periods(
    visits: Sequence[Visit], manifest: Manifest, went_live_at: datetime | None
) -> Iterator[Period]:
    zone = manifest.clock.zone
    months = np.array([f"{visit.row.as_of.astimezone(zone):%Y-%m}" for visit in visits])
    levels = {month: months == month for month in sorted(set(months.tolist()))}
    for each in _measured("month", levels, visits, manifest) if levels else ():
        is_live = went_live_at and each.level >= f"{went_live_at.astimezone(zone):%Y-%m}"
        yield Period(**dict(each), month=each.level, is_live=bool(is_live))


def _thresholds(
    sample: ScoredVisits, watched: Watched | None, chosen: float
) -> Iterator[AtThreshold]:
    for row in threshold_table(sample.risks, sample.hits, sample.weights, sample.patients, chosen):
        figures: dict[str, Any] = alerts_at(watched, row["threshold"]) if watched else {}
        own = {
            "flagged": row["flagged"],
            "sensitivity": row["sensitivity"],
            "false_per_true": row["false_per_true"],
        }
        figures |= {name: each["value"] for name, each in own.items() if each}
        figures["intervals"] = {n: (each["low"], each["high"]) for n, each in own.items() if each}
        yield AtThreshold(threshold=row["threshold"], is_chosen=row["is_chosen"], **figures)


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
    if slope := figures.get("calibration_slope"):
        low, high = slope.interval(sample.patients)
        if low > SLOPE_RANGE[1] or high < SLOPE_RANGE[0]:
            fault = "timid" if slope.value > 1 else "extreme"
            message = f"Its risks are too {fault}: the calibration slope is {slope.value:.2f}."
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
        if is_stay_clock(name):
            values = _clock_cells(name, values, stays, visits)
        kind = getattr(model.encoder.finding(name), "kind", None)
        levels = levels_of(values, patients, kind, name)
        found += _measured(name, dict(levels), visits, manifest)
    return found


def _clock_cells(
    name: str, firsts: Array, stays: Sequence[Hashable], visits: Sequence[Visit]
) -> Array:
    """The time in the stay goes on from that of its first prediction."""
    unit = timedelta(**{name.split()[0].lower(): 1})
    began = {stay: visit.row.as_of for stay, visit in zip(stays, visits, strict=True)}
    since = (
        (visit.row.as_of - began[stay]) / unit for stay, visit in zip(stays, visits, strict=True)
    )
    read = zip(firsts, map(text.quantity, firsts), since, strict=True)
    return np.array([f"{own[0] + more:f}" if own else first for first, own, more in read], object)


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
