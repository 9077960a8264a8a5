"""A patient's curve, with the interface that scikit-survival's metrics call."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from service.inference.findings.bags import Array


@dataclass(frozen=True, eq=False)
class SurvivalCurve:
    """`y` is the chance of not having had the event by each time of `x`. Both are (time,).

    The times are few, so it is straight between them: steps would understate every risk.
    """

    x: Array
    y: Array

    @property
    def domain(self) -> tuple[float, float]:
        return float(self.x[0]), float(self.x[-1])

    def __call__(self, times: Any) -> Any:
        """At a time or an array of them, from 0 to the horizon."""
        start, end = self.domain
        if not (np.greater_equal(times, start) & np.less_equal(times, end)).all():
            raise ValueError(f"The model predicts only from {start:g} to its horizon, {end:g}.")
        return np.interp(times, self.x, self.y)
