"""Discrimination and calibration: each figure's one definition, for a report and for monitoring.

A statistic is a function of (row,) weights, so a bootstrap resample or IPCW is only a change of
weights, and rows are sorted once. `risks`, `events` and `flagged` are (row,) too.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from aminet.arrays import Array

Statistic = Callable[[Array], float]
SLOPE_RANGE = (0.8, 1.25)  # Of a calibration that needs no mending.


def dot(weights: Array, values: Array) -> float:
    """Without BLAS, whose threads would only slow a bootstrap down, or the service."""
    return float(np.einsum("i,i", weights, values))


def quotient(counts: Array, totals: Array, weights: Array) -> float:
    """NaN where there is nothing to divide by."""
    total = dot(weights, totals)
    return dot(weights, counts) / total if total else np.nan


class Figure(ABC):
    """A statistic with an influence function, which gives its variance with no bootstrap."""

    @abstractmethod
    def __call__(self, weights: Array) -> float:
        """NaN where it is not defined."""

    @abstractmethod
    def influence(self, weights: Array) -> Array: ...

    def rests_on(self, weights: Array) -> Array | None:
        """For a share: the rows that bound its precision where it is 0 or 1."""
        return None


class Mean(Figure):
    """Of `values`, among the rows where `among` is true."""

    def __init__(self, values: Array, among: Array | float = 1.0) -> None:
        self._values, self._among = values, np.broadcast_to(among, values.shape).astype(float)
        self._counted = values * self._among

    def __call__(self, weights: Array) -> float:
        return quotient(self._counted, self._among, weights)

    def influence(self, weights: Array) -> Array:
        own = weights * self._among
        return np.asarray(own * (self._values - self(weights)) / own.sum())


class Share(Mean):
    def rests_on(self, weights: Array) -> Array:
        return np.asarray(weights * self._among > 0)


class Auc(Figure):
    def __init__(self, risks: Array, events: Array) -> None:
        levels, level = np.unique(risks, return_inverse=True)
        self._events, self._cells, self._size = events, 2 * level + events, 2 * len(levels)

    def tally(self, weights: Array) -> tuple[Array, Array]:
        """The weight of events and of non-events at each distinct risk, from low to high."""
        both = np.bincount(self._cells, weights, self._size)
        return both[1::2], both[::2]

    def __call__(self, weights: Array) -> float:
        hits, misses = self.tally(weights)
        return dot(hits, mid_ranks(misses)) / float(hits.sum()) if hits.any() else np.nan

    def influence(self, weights: Array) -> Array:
        """By DeLong's placement values: for each row, its share of concordant pairs."""
        hits, misses = self.tally(weights)
        wins = np.column_stack([1 - mid_ranks(hits), mid_ranks(misses)]).ravel()[self._cells]
        sides = (Mean(wins, side).influence(weights) for side in (self._events, ~self._events))
        return np.asarray(sum(sides))

    def rests_on(self, weights: Array) -> Array:
        sides = (side & (weights > 0) for side in (~self._events, self._events))
        return np.asarray(min(sides, key=np.count_nonzero))


class MeanOf(Figure):
    """Of those that are defined."""

    def __init__(self, figures: Sequence[Figure]) -> None:
        self._figures = figures

    def __call__(self, weights: Array) -> float:
        return defined_mean([figure(weights) for figure in self._figures])

    def influence(self, weights: Array) -> Array:
        return np.asarray(np.mean([f.influence(weights) for f in self._figures], axis=0))

    def rests_on(self, weights: Array) -> Array | None:
        return self._figures[0].rests_on(weights)


class CalibrationSlope(Figure):
    """Of a logistic regression on the logit. It has none if the classes separate perfectly, or the
    risks do not vary."""

    def __init__(self, risks: Array, events: Array) -> None:
        self._logits, self._events = logit(risks) - logit(risks).mean(), events

    def __call__(self, weights: Array) -> float:
        return self._fit(weights)[0]

    def influence(self, weights: Array) -> Array:
        return self._fit(weights)[1]

    def _fit(self, weights: Array) -> tuple[float, Array]:
        x, events = self._logits, self._events
        intercept, slope = logit(dot(weights, events) / weights.sum()), 0.0
        for _ in range(60):  # Newton's method, in steps short enough not to overshoot.
            fitted = np.exp(-np.logaddexp(0, -(intercept + slope * x)))
            spread, error = weights * fitted * (1 - fitted), weights * (events - fitted)
            a, b, c = spread.sum(), dot(spread, x), dot(spread, x * x)
            if not (determinant := a * c - b * b) > 1e-9:
                break
            influence = error * (a * x - b) / determinant
            shift = dot(error, c - b * x) / determinant
            length = max(abs(shift) + abs(influence.sum()) * x.std(), 1)
            intercept, slope = intercept + shift / length, slope + influence.sum() / length
            if abs(influence.sum()) < 1e-6 and abs(error.sum()) < 1e-6 * a:
                return float(slope), influence
        return np.nan, weights * np.nan


def likeliest(shares: Array, truth: Array) -> tuple[Array, Array]:
    """From (row, output) arrays: the event's probability and whether it happened, or the same of
    the likeliest class."""
    return shares.max(axis=1), truth[np.arange(len(truth)), shares.argmax(axis=1)]


def brier(shares: Array, truth: Array) -> Figure:
    return Mean(((shares - truth) ** 2).sum(axis=1))


def calibration(risks: Array, events: Array) -> dict[str, Figure]:
    return {
        "calibration_slope": CalibrationSlope(risks, events),
        "mean_probability": Mean(risks),
        "observed_rate": Share(events),
    }


def decisions(flagged: Array, events: Array) -> dict[str, Figure]:
    return {
        "sensitivity": Share(flagged, events),
        "specificity": Share(~flagged, ~events),
        "ppv": Share(events, flagged),
        "npv": Share(~events, ~flagged),
    }


def mean_auc(risks: Array, events: Array, folds: Array) -> Statistic:
    """The mean over folds, as two folds' risks come from different models."""
    parts = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    pairs = [(Auc(risks[rows], events[rows]), rows) for rows in parts]
    return lambda weights: defined_mean([auc(weights[rows]) for auc, rows in pairs])


def macro_auc(shares: Array, truth: Array) -> Figure:
    """One-vs-rest, from (row, output) arrays."""
    return MeanOf([Auc(risks, events) for risks, events in zip(shares.T, truth.T, strict=True)])


def average_precision(risks: Array, events: Array) -> Statistic:
    tally = Auc(-risks, events).tally

    def statistic(weights: Array) -> float:
        hits, misses = tally(weights)
        precision = np.cumsum(hits) / np.maximum(np.cumsum(hits + misses), 1e-12)
        return dot(hits, precision) / float(hits.sum()) if hits.any() else np.nan

    return statistic


def calibration_intercept(risks: Array, events: Array) -> Statistic:
    """Calibration-in-the-large: the offset of every logit that makes the mean risk right."""
    logits = logit(risks.astype(np.float64))

    def statistic(weights: Array) -> float:
        intercept, has_both = 0.0, 0 < quotient(events, np.ones(len(events)), weights) < 1
        for _ in range(100 * has_both):  # Newton's method, in steps short enough not to overshoot.
            fitted = 1 / (1 + np.exp(-intercept - logits))
            step = quotient(events - fitted, fitted * (1 - fitted), weights)
            intercept += float(np.clip(step, -1, 1))
            if abs(step) < 1e-4:
                return intercept
        return np.nan

    return statistic


def net_benefit(flagged: Array, events: Array, cut: float) -> Figure:
    """Decision-curve net benefit: true positives less false ones at the odds of `cut`, per row."""
    return Mean(flagged * np.where(events, 1, -cut / (1 - cut)))


def defined_mean(values: list[float]) -> float:
    defined = [value for value in values if not np.isnan(value)]
    return sum(defined) / len(defined) if defined else np.nan


def mid_ranks(weights: Array) -> Array:
    """For each ordered level, the share of the weight below it plus half of its own."""
    return np.asarray((np.cumsum(weights) - weights / 2) / weights.sum())


def logit(risks: Array) -> Array:
    clipped = np.clip(risks, 1e-9, 1 - 1e-9)
    return np.asarray(np.log(clipped / (1 - clipped)))


def risk_groups(risks: Array, *, fewest: int = 20, most: int = 10) -> list[Array]:
    """Row indices of up to `most` quantile groups of at least `fewest` rows, low risk first."""
    count = int(np.clip(len(risks) // fewest, 1, most))
    return np.array_split(np.argsort(risks, kind="stable"), count)
