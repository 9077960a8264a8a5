"""95% intervals that allow for a patient's repeated rows.

A report resamples patients. Monitoring sums each patient's influence instead, which keeps a refresh
short. It takes IPCW weights as fixed, which errs towards wider intervals.
"""

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import NamedTuple, TypedDict

import numpy as np

from aminet.arrays import Array
from aminet.metrics.figures import Figure, Statistic

Z = 1.959964
RESAMPLED_ROWS = 20_000_000


class Estimate(TypedDict):
    value: float | None
    low: float | None
    high: float | None


def estimate(
    statistics: Mapping[str, Statistic], groups: Array, *, seed: int
) -> dict[str, Estimate]:
    """Percentile bootstrap intervals, resampling the groups that the folds kept together."""
    drawn = resample(statistics, groups, seed=seed)
    return {name: interval(values) for name, values in drawn.items()}


def resample(statistics: Mapping[str, Statistic], groups: Array, *, seed: int) -> dict[str, Array]:
    """For each statistic, its point estimate and then its replicates, on shared resamples."""
    distinct, group = np.unique(groups, return_inverse=True)
    random, count = np.random.default_rng(seed), len(distinct)
    resamples = int(np.clip(RESAMPLED_ROWS // len(groups), 200, 500))
    drawn = np.empty((1 + resamples, len(statistics)))
    with np.errstate(all="ignore"):
        drawn[0] = [statistic(np.ones(len(groups))) for statistic in statistics.values()]
        for row in drawn[1:]:
            weights = np.bincount(random.integers(count, size=count), minlength=count)[group] * 1.0
            row[:] = [statistic(weights) for statistic in statistics.values()]
    return dict(zip(statistics, drawn.T, strict=True))


def interval(drawn: Array) -> Estimate:
    value, defined = float(drawn[0]), drawn[1:][np.isfinite(drawn[1:])]
    if not np.isfinite(value):
        return Estimate(value=None, low=None, high=None)
    if 2 * len(defined) < len(drawn):
        return Estimate(value=value, low=None, high=None)
    low, high = np.quantile(defined, [0.025, 0.975]).tolist()
    return Estimate(value=value, low=low, high=high)


def paired_difference(ours: Array, theirs: Array, *, folds: int, comparisons: int = 1) -> Estimate:
    """The paired difference of two cross-validated models, each as `resample` gives it."""
    found = interval(ours - theirs)
    value, low, high = found["value"], found["low"], found["high"]
    if value is None or low is None or high is None:
        return found
    wider = widening(folds, comparisons)
    return Estimate(
        value=value, low=value + wider * (low - value), high=value + wider * (high - value)
    )


def widening(folds: int, comparisons: int) -> float:
    """How much wider a paired difference's interval is than the bootstrap makes it.

    The bootstrap holds the models fixed. But they vary with their training patients, who are the
    other folds' test patients, so the variance is 1 + k / (k - 1) times as large (Nadeau and
    Bengio's correction). Where the folds are not told apart, its limit of 2 stands in. The
    intervals of several comparisons then share their 5% (Bonferroni's).
    """
    variance = 1 + folds / (folds - 1) if folds > 1 else 2
    quantile = NormalDist().inv_cdf
    return float(np.sqrt(variance)) * quantile(0.025 / comparisons) / quantile(0.025)


class Measured(NamedTuple):
    """A figure's value, with each row's influence on it."""

    value: float
    influence: Array
    among: Array | None = None

    @classmethod
    def of(cls, figure: Figure, weights: Array) -> "Measured | None":
        if np.isnan(value := figure(weights)):
            return None
        return cls(value, figure.influence(weights), figure.rests_on(weights))

    def minus(self, other: "Measured") -> "Measured":
        return Measured(self.value - other.value, self.influence - other.influence)

    def variance(self, patients: Array) -> float:
        """`patients` numbers each row's cluster, from 0."""
        sums, count = np.bincount(patients, self.influence), len(np.unique(patients))
        return float(sums @ sums) * count / max(count - 1, 1)

    def estimate(self, patients: Array) -> Estimate:
        low, high = self.interval(patients)
        return Estimate(value=self.value, low=low, high=high)

    def interval(self, patients: Array, z: float = Z) -> tuple[float, float]:
        """`z` is the normal quantile."""
        variance = self.variance(patients)
        if self.among is None:
            return self.value - z * math.sqrt(variance), self.value + z * math.sqrt(variance)
        # Wilson's interval, at the effective sample size that gives this variance.
        share, size = self.value, float(len(np.unique(patients[self.among])))
        if variance > 1e-15:
            size = share * (1 - share) / variance
        return wilson(share, size, z)


def effective_patients(patients: Array, weights: Array | None = None) -> float:
    """Kish's effective sample size, if a patient's rows are no more evidence than one of them."""
    sizes = np.bincount(patients, weights)
    return float(sizes.sum() ** 2 / (sizes @ sizes)) if sizes.any() else 0


def wilson(share: float, size: float, z: float = Z) -> tuple[float, float]:
    """Wilson's score interval for a proportion of `size` rows. It holds at 0 and 1 too."""
    centre = (share * size + z**2 / 2) / (size + z**2)
    half = z * (share * (1 - share) * size + z**2 / 4) ** 0.5 / (size + z**2)
    return max(0.0, centre - half), min(1.0, centre + half)
