"""Cause-specific Cox regression, for the event and for its competing events.

`features` are (row, column), dense or sparse. Times are in days.
"""

from typing import Any, Self

import numpy as np
from scipy.optimize import minimize

from service.censoring import CENSORED, COMPETING, EVENT, FollowUp
from service.inference.findings.bags import Array

STEPS = 60  # Of the baseline hazards, in time.


def fit_cox(features: Any, days: Array, events: Array, ridge: float) -> Array:
    """(column,) coefficients that maximise Breslow's partial likelihood, less a ridge penalty.

    `days` are the (row,) follow-up times, and `events` whether each ended in the event.
    """
    step = np.unique(days, return_inverse=True)[1]
    counts = np.bincount(step, events)

    def loss(coefficients: Array) -> tuple[float, Array]:
        scores = features @ coefficients
        ratios = np.exp(np.maximum(scores - scores.max(), -60))
        at_risk = _risk_sets(step, ratios)
        value = counts @ np.log(at_risk) - events @ np.log(ratios)
        errors = ratios * np.cumsum(counts / at_risk)[step] - events
        penalty = ridge * coefficients
        return value + penalty @ coefficients / 2, features.T @ errors + penalty

    start = np.zeros(features.shape[1])
    return np.asarray(minimize(loss, start, jac=True, method="L-BFGS-B").x)


def censoring_weights(follow_up: FollowUp, day: float, logits: Array) -> Array:
    """(row,) IPCW weights at `day`, with censoring that may depend on the (row,) `logits`."""
    scores = (logits - logits.mean()) / (logits.std() or 1)
    lost = (follow_up.ends == CENSORED) & (follow_up.days < day)
    slope = fit_cox(scores[:, None], follow_up.days, lost, ridge=5)[0]
    return follow_up.weights(day, ratios=np.exp(slope * scores.clip(-2.5, 2.5)))


class Cox:
    """Cause-specific hazards, joined into the event's cumulative incidence."""

    def __init__(self, *, horizon: float, ridge: float, until: float | None = None) -> None:
        """It learns from follow-up as far as `until`: by default, the horizon."""
        self.horizon, self.ridge, self.until = horizon, ridge, until or horizon

    def fit(self, features: Any, follow_up: FollowUp) -> Self:
        days = follow_up.days
        ends = np.where(days <= self.until, follow_up.ends, CENSORED)
        quantiles = np.quantile(np.minimum(days, self.until), np.linspace(0, 1, STEPS))
        self.days = np.unique(np.r_[quantiles, self.horizon, self.until])
        distinct, step = np.unique(days, return_inverse=True)
        self._causes = []
        for had in (ends == EVENT, ends == COMPETING):
            coefficients = fit_cox(features, days, had, self.ridge)
            at_risk = _risk_sets(step, _ratios(features, coefficients))
            baseline = np.r_[0, np.cumsum(np.bincount(step, had) / at_risk)]
            by_day = baseline[np.searchsorted(distinct, self.days, side="right")]
            self._causes.append((coefficients, np.diff(by_day, prepend=0)))
        return self

    def curves(self, features: Any) -> tuple[Array, Array]:
        """Two of (row, `self.days`): the cumulative incidence, and event-free survival."""
        own, rival = (np.outer(_ratios(features, c), hazard) for c, hazard in self._causes)
        free = np.exp(-np.cumsum(own + rival, axis=1))
        ended = -np.diff(free, axis=1, prepend=1)
        return np.cumsum(ended * own / np.maximum(own + rival, 1e-300), axis=1), free

    def predict_proba(self, features: Any) -> Array:
        risks = self.curves(features)[0][:, np.searchsorted(self.days, self.horizon)]
        return np.column_stack([1 - risks, risks])

    def completed(self, features: Any, follow_up: FollowUp, days: Array) -> Array:
        """(row, day) imputed labels: the event by then or, once censored, its conditional risk."""
        incidence, free = self.curves(features)
        last = np.maximum(np.searchsorted(self.days, follow_up.days, side="right") - 1, 0)
        before, left = (each[np.arange(len(last)), last, None] for each in (incidence, free))
        chance = (incidence[:, np.searchsorted(self.days, days)] - before) / (left + 1e-12)
        known, had = ([*map(f, days)] for f in (follow_up.is_known, follow_up.had_event))
        return np.where(np.transpose(known), np.transpose(had), chance.clip(0, 1))


def _risk_sets(step: Array, ratios: Array) -> Array:
    """For each distinct day, the summed hazard ratios of the rows still at risk."""
    return np.cumsum(np.bincount(step, ratios)[::-1])[::-1]


def _ratios(features: Any, coefficients: Array) -> Array:
    return np.asarray(np.exp(np.clip(features @ coefficients, -30, 30)))
