"""Where a number's embedding bends. A knot is stored, so none may be one patient's result."""

import math

import numpy as np

from service.inference.findings.bags import Array
from service.inference.findings.vocabulary import FEWEST_PATIENTS

KNOTS = 16


def place_knots(values: Array, held: Array) -> Array:
    """At quantiles of the sorted `values`. `held` has each value once for each patient with it."""
    knots = np.unique(values)
    if len(knots) > KNOTS:
        distinct, knots = knots, np.unique(_quantiles(values, KNOTS))
        # Where most patients share a few values, the spare knots go to the rest of the range.
        knots = np.union1d(knots, _quantiles(distinct, KNOTS - len(knots) + 2))
    return np.unique([shared_value(knot, held) for knot in knots.tolist()])


def _quantiles(values: Array, count: int) -> Array:
    return np.asarray(np.quantile(values, np.linspace(0, 1, count), method="nearest"))


def shared_value(knot: float, held: Array) -> float:
    """The knot if enough patients have it. Otherwise a round number that stands for several."""
    first, stop = np.searchsorted(held, knot), np.searchsorted(held, knot, side="right")
    if stop - first >= FEWEST_PATIENTS:
        return knot
    # An end moves outwards, so that no training patient is out of range.
    margin = (held[-1] - held[0]) / 10
    if stop == len(held):
        return _roundest(knot, knot + max(margin, knot - held[-FEWEST_PATIENTS]))
    if first == 0:
        low = knot - max(margin, held[FEWEST_PATIENTS - 1] - knot)
        return _roundest(max(low, 0) if knot >= 0 else low, knot)
    start = int(np.clip(first - FEWEST_PATIENTS // 2, 0, len(held) - FEWEST_PATIENTS))
    return _roundest(held[start], held[start + FEWEST_PATIENTS - 1])


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits between the two."""
    if low <= 0 <= high:
        return 0.0
    coarsest = -math.ceil(math.log10(max(abs(low), abs(high))))
    candidates = (
        round(float(low / 2 + high / 2), digits) for digits in range(coarsest, coarsest + 18)
    )
    return next((each for each in candidates if low <= each <= high), float(low))
