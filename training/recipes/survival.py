"""Models of censored follow-up: Cox regression, and the teacher's members.

1. A Cox model for each cause, with numbers as ranks, completes each censored patient's curve.
2. A forest and gradient boosting learn those curves, up to one and a half horizons. With the Cox
   model they are the teacher, whose logit at the horizon the network learns.
3. Calibration weighs each patient by the inverse chance of still being followed, which may depend
   on their predicted risk.
4. Each earlier time is one more offset of the logit, so no two patients' curves cross.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from sklearn.ensemble import ExtraTreesRegressor
from xgboost import XGBRegressor

from aminet.arrays import Array
from aminet.metrics.censoring import FollowUp
from aminet.study.labels import CENSORED, COMPETING, EVENT
from training.cohort.follow_up import FollowUpLabels
from training.recipes.matrix import Encoding, Member

# Cause-specific Cox regression, for the event and for its competing events.
# `features` are (row, column), dense or sparse. Times are in days.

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


# The teacher's members where follow-up is censored.
# Cox regression imputes each censored patient's cumulative incidence from the day of censoring.
# Trees then learn the whole curve, which says more than its value at the horizon does.

# The curve's points, as shares of the horizon.
TIMES = np.array([0.25, 0.5, 0.75, 1, 1.25, 1.5])
AT_HORIZON = 3
FOREST_SAMPLE = 12_000


class _CurveModel:
    """A regressor of the curve or of its mean, as a classifier of the event by the horizon."""

    def __init__(self, regressor: Any) -> None:
        self._regressor = regressor

    def predict_proba(self, features: Any) -> Array:
        risks = self._regressor.predict(features)
        risks = risks if risks.ndim == 1 else risks[:, AT_HORIZON - 1 :].mean(axis=1)
        return np.column_stack([1 - risks, risks])


def fit_members(
    features: Callable[[Encoding], Any], labels: FollowUpLabels, seed: int, trees: int, rounds: int
) -> list[Member]:
    """`features` gives the (row, column) matrix in an encoding. `rounds` are of boosting."""
    horizon, follow_up, ranks = labels.horizon_days, labels.follow_up, features("ranks")
    # More findings need a stronger penalty, as each has fewer events to itself.
    cox = Cox(horizon=horizon, ridge=5 + ranks.shape[1] / 2, until=horizon * TIMES[-1])
    curves = cox.fit(ranks, follow_up).completed(ranks, follow_up, horizon * TIMES)
    size = max(1.0, len(curves) / 2000) ** 0.5
    forest: dict[str, Any] = {"random_state": seed, "max_features": 0.33}
    if len(curves) > FOREST_SAMPLE:
        forest |= {"bootstrap": True, "max_samples": FOREST_SAMPLE, "max_features": "sqrt"}
    extra = ExtraTreesRegressor(trees, min_samples_leaf=5, **forest)
    boosting = XGBRegressor(
        objective="reg:logistic",
        n_estimators=round(rounds * size**0.5),
        learning_rate=5 / rounds * size**0.25,
        max_depth=3,
        subsample=0.7,
        colsample_bynode=0.33,
        reg_lambda=10 * size,
        n_jobs=1,
        random_state=seed,
    )
    late = curves[:, AT_HORIZON - 1 :].mean(axis=1)
    return [
        Member(cox, "ranks", 0.5),
        Member(_CurveModel(extra.fit(features("forest"), curves)), "forest", 0.25),
        Member(_CurveModel(boosting.fit(features("boosting"), late)), "boosting", 0.25),
    ]
