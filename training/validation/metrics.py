"""Performance measures with 95% cluster-bootstrap intervals.

A statistic is a function of (row,) weights, so that a resample is only a change of weights, and
rows are sorted once. `risks`, `events`, `folds` and `groups` (the clusters) are (row,) too.
"""

from collections.abc import Callable, Mapping
from statistics import NormalDist
from typing import TypedDict

import numpy as np
from threadpoolctl import ThreadpoolController

from aminet.arrays import Array
from aminet.metrics import measures

Statistic = Callable[[Array], float]
RESAMPLED_ROWS = 20_000_000
_THREADS = ThreadpoolController()


class Estimate(TypedDict):
    value: float | None
    low: float | None
    high: float | None


def ratio(hits: Array, among: Array | float = 1.0) -> Statistic:
    """The mean of `hits`, among the rows where `among` is true."""
    among = np.broadcast_to(among, hits.shape).astype(float)
    hits = hits * among
    return lambda weights: float((weights @ hits) / (weights @ among))


def auc(risks: Array, events: Array) -> Statistic:
    return measures.Ranking(risks, events).auc


def mean_auc(risks: Array, events: Array, folds: Array) -> Statistic:
    """The mean over folds, as two folds' risks come from different models."""
    parts = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    each = [auc(risks[rows], events[rows]) for rows in parts]
    return lambda weights: _mean([f(weights[rows]) for f, rows in zip(each, parts, strict=True)])


def macro_auc(probabilities: Array, labels: Array) -> Statistic:
    """One-vs-rest, from (row, class) probabilities and (row,) class indices."""
    return mean_of([auc(column, labels == index) for index, column in enumerate(probabilities.T)])


def mean_of(statistics: list[Statistic]) -> Statistic:
    """Of those that are defined."""
    return lambda weights: _mean([statistic(weights) for statistic in statistics])


def _mean(values: list[float]) -> float:
    defined = [value for value in values if not np.isnan(value)]
    return sum(defined) / len(defined) if defined else np.nan


def average_precision(risks: Array, events: Array) -> Statistic:
    tally = measures.Ranking(-risks, events).tally

    def statistic(weights: Array) -> float:
        hits, misses = tally(weights)
        precision = np.cumsum(hits) / np.maximum(np.cumsum(hits + misses), 1e-12)
        return float(hits @ precision / hits.sum())

    return statistic


def calibration_slope(risks: Array, events: Array) -> Statistic:
    logits = measures.logit(risks)
    return lambda weights: (measures.calibration_slope(logits, events, weights) or (np.nan,))[0]


def calibration_intercept(risks: Array, events: Array) -> Statistic:
    logits = measures.logit(risks.astype(np.float64))
    return lambda weights: measures.calibration_intercept(logits, events, weights)


def net_benefit(flagged: Array, events: Array, cut: float) -> Statistic:
    """Decision-curve net benefit: true positives less false ones at the odds of `cut`, per row."""
    return ratio(flagged * np.where(events, 1, -cut / (1 - cut)))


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
    # Thousands of short dot products, which BLAS threads only slow down.
    with np.errstate(all="ignore"), _THREADS.limit(limits=1, user_api="blas"):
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


def lead(ours: Array, theirs: Array, *, folds: int, comparisons: int = 1) -> Estimate:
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
    """How much wider a lead's interval is than the bootstrap makes it.

    The bootstrap holds the models fixed. But they vary with their training patients, who are the
    other folds' test patients, so the variance is 1 + k / (k - 1) times as large (Nadeau and
    Bengio's correction). Where the folds are not told apart, its limit of 2 stands in. The
    intervals of several comparisons then share their 5% (Bonferroni's).
    """
    variance = 1 + folds / (folds - 1) if folds > 1 else 2
    quantile = NormalDist().inv_cdf
    return float(np.sqrt(variance)) * quantile(0.025 / comparisons) / quantile(0.025)
