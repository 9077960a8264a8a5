"""What is measured of out-of-fold predictions: a class for each kind of label."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from aminet.arrays import Array
from aminet.findings.vocabulary import FEWEST_PATIENTS
from aminet.metrics.figures import (
    Auc,
    Mean,
    Statistic,
    average_precision,
    brier,
    calibration,
    calibration_intercept,
    decisions,
    likeliest,
    macro_auc,
    mean_auc,
    net_benefit,
    risk_groups,
)
from training.cohort.follow_up import TOO_FEW_FOLLOWED, CensoredLabels, FollowUpLabels, curve_days
from training.cohort.labels import ClassLabels, EventLabels, Labels
from training.validation.held_out import NETWORK, HeldOut

GRID = np.linspace(0, 1, 201)
RISK_GROUPS, FEWEST_IN_GROUP = 4, 50
Statistics = dict[str, Statistic]


class Scorecard(ABC):
    def __init__(self, labels: Labels, held: HeldOut) -> None:
        self.labels, self.held, self.truth = labels, held, labels.truth
        self.shares = held.probabilities[NETWORK]
        self.risks, self.hits = likeliest(self.shares, self.truth)

    @abstractmethod
    def headline(self, shares: Array) -> Statistic:
        """The figure by which models are compared, from (row, output) probabilities."""

    @abstractmethod
    def statistics(self) -> Statistics:
        """Those of the whole cohort."""

    @abstractmethod
    def subgroup_statistics(self) -> Statistics:
        """The few that a subgroup's row shows."""

    @abstractmethod
    def curves(self) -> dict[str, Any]:
        """By the name of their plot."""

    def by_class(self) -> dict[str, Statistics]:
        return {}

    def net_benefits(self) -> Statistics:
        """By the risk at which one would act."""
        return {}

    def weighted(self, statistic: Statistic) -> Statistic:
        """With IPCW weights where some are censored, so that all figures describe one cohort."""
        return statistic

    def brier(self, shares: Array) -> Statistic:
        return self.weighted(brier(shares, self.truth))

    def calibration(self) -> Statistics:
        found = {"calibration_intercept": calibration_intercept(self.risks, self.hits)}
        return {
            n: self.weighted(f) for n, f in (found | calibration(self.risks, self.hits)).items()
        }

    def calibration_curve(self) -> dict[str, list[float]]:
        bins = risk_groups(self.risks)
        return {
            "predicted": [float(self.risks[rows].mean()) for rows in bins],
            "observed": [float(self.hits[rows].mean()) for rows in bins],
            "records": [len(rows) for rows in bins],
        }


class EventScorecard(Scorecard):
    def headline(self, shares: Array) -> Statistic:
        return self.weighted(mean_auc(shares[:, 0], self.hits, self.held.folds))

    def statistics(self) -> Statistics:
        decided = decisions(self.held.flagged, self.hits)
        return {
            "auc": self.headline(self.shares),
            "average_precision": self.weighted(average_precision(self.risks, self.hits)),
            "brier": self.brier(self.shares),
            **{name: self.weighted(each) for name, each in decided.items()},
            "flagged": self.weighted(Mean(self.held.flagged)),
            **self.calibration(),
        }

    def subgroup_statistics(self) -> Statistics:
        every = self.statistics() | {"auc": self.weighted(Auc(self.risks, self.hits))}
        more = ("auc", "sensitivity", "specificity") * bool(self.labels.counts.all())
        return {name: every[name] for name in ("observed_rate", "mean_probability", *more)}

    def curves(self) -> dict[str, Any]:
        risks, events, weights = self.risks, self.hits, self.labels.weights
        rate = np.average(events, weights=weights)
        cuts = np.linspace(0.005, min(0.95, max(4 * rate, np.quantile(risks, 0.99).round(1))), 100)
        benefit = [net_benefit(risks >= c, events, c)(weights) for c in cuts]
        every = self.held.probabilities
        return {
            "roc": {
                name: _roc(p[:, 0], events, weights).round(4).tolist() for name, p in every.items()
            },
            "precision": _precision(risks, events, weights).round(4).tolist(),
            "decision": {
                "thresholds": cuts.round(4).tolist(),
                "model": np.round(benefit, 5).tolist(),
                "everyone": (rate - (1 - rate) * cuts / (1 - cuts)).round(5).tolist(),
            },
        }


class FollowUpScorecard(EventScorecard):
    """At the horizon. A patient with a competing event counts as one without the event."""

    labels: FollowUpLabels
    _latest: tuple[Array, Array] | None = None

    def weighted(self, statistic: Statistic) -> Statistic:
        return lambda counts: statistic(self._weights(counts))

    def _weights(self, counts: Array) -> Array:
        """IPCW is estimated anew for each bootstrap resample, once for all its statistics."""
        if self._latest is None or self._latest[0] is not counts:
            self._latest = counts, self.labels.follow_up.weights(self.labels.horizon_days, counts)
        return self._latest[1]

    def statistics(self) -> Statistics:
        found = super().statistics()
        observed, expected = found["observed_rate"], found["mean_probability"]
        return found | {"observed_over_expected": lambda w: observed(w) / expected(w)}

    def subgroup_statistics(self) -> Statistics:
        if self.labels.followed < TOO_FEW_FOLLOWED:
            return {"mean_probability": Mean(self.risks)}
        return super().subgroup_statistics()

    def calibration_curve(self) -> dict[str, list[float]]:
        day = self.labels.horizon_days
        bins = [self.labels.follow_up[rows] for rows in risk_groups(self.risks)]
        return super().calibration_curve() | {
            "observed": [each.incidence(day) for each in bins],
            "records": [max(1, int(each.is_known(day).sum())) for each in bins],
        }

    def net_benefits(self) -> Statistics:
        cuts = np.quantile(self.risks, [0.1, 0.3, 0.5, 0.7, 0.9]).round(2).clip(0.01, 0.95)
        return {
            f"{cut:g}": self.weighted(net_benefit(self.risks >= cut, self.hits, cut))
            for cut in cuts.tolist()
        }

    def curves(self) -> dict[str, Any]:
        days = [0, *curve_days(self.labels.horizon_days)]
        groups = []
        for rows in risk_groups(self.risks, fewest=FEWEST_IN_GROUP, most=RISK_GROUPS):
            own = self.labels.follow_up[rows]
            at_risk = [own.at_risk(day) for day in days]
            groups.append(
                {
                    "predicted": round(float(self.risks[rows].mean()), 3),
                    "at_risk": [n if n >= FEWEST_PATIENTS else None for n in at_risk],
                    # Only as far as enough patients were followed.
                    "observed": [
                        round(own.incidence(day), 2)
                        for day, n in zip(days, at_risk, strict=True)
                        if n >= FEWEST_PATIENTS
                    ],
                }
            )
        return super().curves() | {"incidence": {"days": days, "groups": groups}}


class ClassScorecard(Scorecard):
    def headline(self, shares: Array) -> Statistic:
        return Mean(shares.argmax(axis=1) == self.labels.values)

    def statistics(self) -> Statistics:
        return {
            "accuracy": self.headline(self.shares),
            "macro_auc": macro_auc(self.shares, self.truth),
            "brier": self.brier(self.shares),
            **self._differential(),
            **self.calibration(),
        }

    def _differential(self) -> Statistics:
        if (listed := self.held.listed) is None or not listed.any():
            return {}
        return {
            "differential_coverage": Mean((listed & self.truth).sum(axis=1)),
            "differential_size": Mean(listed.sum(axis=1)),
        }

    def subgroup_statistics(self) -> Statistics:
        return {"accuracy": Mean(self.hits), "mean_probability": Mean(self.risks)}

    def by_class(self) -> dict[str, Statistics]:
        classes = zip(self.labels.classes, self.shares.T, self.truth.T, strict=True)
        return {
            name: {
                "auc": Auc(risks, events),
                "average_precision": average_precision(risks, events),
                **decisions(self.shares.argmax(axis=1) == index, events),
            }
            for index, (name, risks, events) in enumerate(classes)
        }

    def curves(self) -> dict[str, Any]:
        every = zip(self.shares.T, self.truth.T, strict=True)
        if not (pairs := [(risks, events) for risks, events in every if 0 < events.mean() < 1]):
            return {}
        return {
            "roc": {NETWORK: np.mean([_roc(*pair) for pair in pairs], axis=0).round(4).tolist()},
            "precision": np.mean([_precision(*pair) for pair in pairs], axis=0).round(4).tolist(),
        }


def scorecard(labels: Labels, held: HeldOut) -> Scorecard:
    kinds: dict[type[Labels], type[Scorecard]] = {
        EventLabels: EventScorecard,
        FollowUpLabels: FollowUpScorecard,
        CensoredLabels: FollowUpScorecard,
        ClassLabels: ClassScorecard,
    }
    return kinds[type(labels)](labels, held)


def _roc(risks: Array, events: Array, weights: Array | None = None) -> Array:
    """Curves are read off a fixed grid, so that no point is one patient's score."""
    false_alarms, sensitivity, _ = roc_curve(events, risks, sample_weight=weights)
    return np.asarray(np.interp(GRID, false_alarms, sensitivity))


def _precision(risks: Array, events: Array, weights: Array | None = None) -> Array:
    precision, recall, _ = precision_recall_curve(events, risks, sample_weight=weights)
    return np.asarray(precision[::-1][np.searchsorted(recall[::-1], np.maximum(GRID, 1e-9))])
