"""The teacher's members where follow-up is censored.

Cox regression imputes each censored patient's cumulative incidence from the day of censoring. Trees
then learn the whole curve, which says more than its value at the horizon does.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from xgboost import XGBRegressor

from service.inference.findings.bags import Array
from training.data.follow_up import FollowUpLabels
from training.recipes.cox import Cox
from training.recipes.matrix import Encoding, Member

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
