"""How a version's predictions have turned out."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from service.inference.network.manifest import Manifest
from service.measures import risk_groups
from service.monitoring import estimates
from service.monitoring.alerts import alert_figures
from service.monitoring.estimates import Figure
from service.monitoring.report import Alarm, CalibrationBin, Performance
from service.origins import Origin
from service.outcomes.visits import MOSTLY_KNOWN, Labelled, Visit, patient_numbers, weights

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
        self.truth = target.truth([visit.verdict.outcome for visit in visits])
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
        each = [estimates.auc(self.shares[:, i], self.truth[:, i], weight) for i in measurable]
        found = {
            "auc": estimates.mean_of(each),
            "brier": estimates.mean(((self.shares - self.truth) ** 2).sum(axis=1), weight),
            "calibration_slope": estimates.calibration_slope(self.risks, self.hits, weight),
            "mean_probability": estimates.mean(self.risks, weight),
            "observed_rate": estimates.share(self.hits, weight),
        }
        if self.threshold is None:
            found["accuracy"] = found["observed_rate"]
        else:
            flagged = self.risks >= self.threshold
            found["sensitivity"] = estimates.share(flagged, weight * self.hits)
            found["specificity"] = estimates.share(~flagged, weight * ~self.hits)
            found["precision"] = estimates.share(self.hits, weight * flagged)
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
        censored=sum(visit.verdict.counts_as == "censored" for visit in labelled.visits),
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
        if seen := estimates.share(sample.hits[rows], sample.weights[rows]):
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
