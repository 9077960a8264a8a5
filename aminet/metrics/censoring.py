"""Right-censored follow-up with competing risks, for the training report and for monitoring."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from aminet.arrays import Array
from aminet.study.labels import CENSORED, at_horizon


@dataclass(frozen=True)
class FollowUp:
    """On one day, events come before censoring."""

    days: Array  # (row,), from the as-of time.
    ends: Array  # (row,), how each ended: CENSORED, EVENT or COMPETING.

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.days[rows], self.ends[rows])

    def had_event(self, day: float) -> Array:
        return np.asarray(at_horizon(self.days, self.ends, day)[0])

    def is_known(self, day: float) -> Array:
        """Whether it is known if the event came by that day."""
        return np.asarray(at_horizon(self.days, self.ends, day)[1])

    def at_risk(self, day: float) -> int:
        return int((self.days >= day).sum())

    def weights(self, day: float, counts: Array | None = None, ratios: Array | float = 1) -> Array:
        """(row,) inverse probability of censoring weights (IPCW) at `day`, by Kaplan-Meier.

        Args:
            counts: (row,) how often each row is in a bootstrap resample.
            ratios: (row,) hazard ratios of being censored.
        """
        counts = np.ones(len(self.days)) if counts is None else counts
        days, step = self._steps
        is_censored, exposed = self.ends == CENSORED, counts * ratios
        later = exposed.sum() - np.cumsum(np.bincount(step, exposed))
        at_risk = later + np.bincount(step, exposed * is_censored)
        hazard = np.bincount(step, counts * is_censored) / np.maximum(at_risk, 1e-9)
        followed = np.r_[1, np.cumprod(1 - np.minimum(hazard, 1 - 1e-9))]
        chance = followed[np.minimum(step, np.searchsorted(days, day))] ** ratios
        return np.asarray(counts * self.is_known(day) / np.maximum(chance, 1e-9))

    def incidence(self, day: float, counts: Array | None = None) -> float:
        """The cumulative incidence of the event. It equals the Aalen-Johansen estimate."""
        total = len(self.days) if counts is None else counts.sum()
        return float(self.weights(day, counts) @ self.had_event(day) / total)

    @cached_property
    def _steps(self) -> tuple[Array, Array]:
        return np.unique(self.days, return_inverse=True)
