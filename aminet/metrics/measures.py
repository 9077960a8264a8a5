"""Discrimination and calibration, for the training report and for live monitoring alike.

`risks` (probabilities), `logits`, `events` (booleans) and `weights` are all (row,). A bootstrap
resample or IPCW is only a change of weights.
"""

import numpy as np

from aminet.arrays import Array

Z = 1.959964


class Ranking:
    """Risks beside events, sorted once."""

    def __init__(self, risks: Array, events: Array) -> None:
        levels, level = np.unique(risks, return_inverse=True)
        self._cells, self._size = 2 * level + events, 2 * len(levels)

    def tally(self, weights: Array) -> tuple[Array, Array]:
        """The weight of events and of non-events at each distinct risk, from low to high."""
        both = np.bincount(self._cells, weights, self._size)
        return both[1::2], both[::2]

    def auc(self, weights: Array) -> float:
        hits, misses = self.tally(weights)
        return float(hits @ mid_ranks(misses) / hits.sum())

    def placements(self, weights: Array) -> Array:
        """DeLong's placement values: for each row, its share of concordant pairs."""
        hits, misses = self.tally(weights)
        by_cell = np.column_stack([1 - mid_ranks(hits), mid_ranks(misses)])
        return np.asarray(by_cell.ravel()[self._cells])


def mid_ranks(weights: Array) -> Array:
    """For each ordered level, the share of the weight below it plus half of its own."""
    return np.asarray((np.cumsum(weights) - weights / 2) / weights.sum())


def logit(risks: Array) -> Array:
    clipped = np.clip(risks, 1e-9, 1 - 1e-9)
    return np.asarray(np.log(clipped / (1 - clipped)))


def calibration_slope(logits: Array, events: Array, weights: Array) -> tuple[float, Array] | None:
    """The slope of a logistic regression on the logit, and each row's influence on it.

    None if the classes separate perfectly, or the risks do not vary.
    """
    x, intercept, slope = logits - logits.mean(), logit(weights @ events / weights.sum()), 0.0
    for _ in range(25):  # Newton's method, written out: BLAS would start threads in the service.
        fitted = np.exp(-np.logaddexp(0, -(intercept + slope * x)))
        spread, error = weights * fitted * (1 - fitted), weights * (events - fitted)
        a, b, c = spread.sum(), (spread * x).sum(), (spread * x * x).sum()
        if not (determinant := a * c - b * b) > 1e-9:
            return None
        influence = error * (a * x - b) / determinant
        intercept, slope = (
            intercept + (error * (c - b * x)).sum() / determinant,
            slope + influence.sum(),
        )
        if abs(influence.sum()) < 1e-6 and abs(error.sum()) < 1e-6 * a:
            return float(slope), influence
    return None


def calibration_intercept(logits: Array, events: Array, weights: Array) -> float:
    """Calibration-in-the-large: the offset of every logit that makes the mean risk right."""
    if not (weights @ events > 0 and weights @ (1.0 - events) > 0):
        return np.nan
    intercept = 0.0
    for _ in range(100):  # Newton's method, in steps short enough not to overshoot.
        fitted = 1 / (1 + np.exp(-intercept - logits))
        step = (weights * (events - fitted)).sum() / (weights * fitted * (1 - fitted)).sum()
        intercept += float(np.clip(step, -1, 1))
        if abs(step) < 1e-4:
            return intercept
    return np.nan


def wilson(share: float, size: float, z: float = Z) -> tuple[float, float]:
    """Wilson's score interval for a proportion of `size` rows. It holds at 0 and 1 too."""
    centre = (share * size + z**2 / 2) / (size + z**2)
    half = z * (share * (1 - share) * size + z**2 / 4) ** 0.5 / (size + z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def risk_groups(risks: Array, *, fewest: int = 20, most: int = 10) -> list[Array]:
    """Row indices of up to `most` quantile groups of at least `fewest` rows, low risk first."""
    count = int(np.clip(len(risks) // fewest, 1, most))
    return np.array_split(np.argsort(risks, kind="stable"), count)
