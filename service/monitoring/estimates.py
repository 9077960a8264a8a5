"""Estimates with cluster-robust intervals, which allow for a patient's repeated visits.

Each comes with its influence function. Summed by patient, that gives the sandwich variance with
no bootstrap, which keeps a refresh short. For the AUC this is DeLong's method. IPCW weights are
taken as fixed, which errs towards wider intervals. Every array is (row,).
"""

import math
from typing import NamedTuple

import numpy as np

from service import measures
from service.inference.findings.bags import Array
from service.monitoring.report import Interval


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
