"""The models that the network is measured against, on the same folds and findings."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

from aminet.arrays import Array
from aminet.findings.bags import Bags
from training.cohort.cohort import Cohort
from training.cohort.folds import assign_folds
from training.cohort.follow_up import FollowUpLabels
from training.cohort.labels import Labels
from training.recipes.matrix import AllClasses, Columns, Encoding
from training.recipes.survival import Cox

INNER_FOLDS, TREES = 3, 300
COX = "Cox regression"
Grid = Mapping[str, list[Any]]
Scorer = Callable[[Array, Array], float]  # Of (row, class) log-probabilities and labels.


class Baseline(NamedTuple):
    title: str
    encoding: Encoding
    new: Callable[[int, int], Any]  # From a seed and a number of threads.
    grid: Grid  # What `compare` searches.
    report_grid: Grid | None = None  # What a report searches, if it has this baseline.


class _CalibratedSvm(CalibratedClassifierCV):  # type: ignore[misc]
    def fit(self, features: Any, labels: Array) -> Any:
        """Its probabilities come from folds of its own, each of which needs every class."""
        self.cv = min(3, int(np.bincount(labels).min()))
        return (super().fit if self.cv > 1 else DummyClassifier().fit)(features, labels)


def _boosting(seed: int, threads: int) -> XGBClassifier:
    shape = {"n_estimators": TREES, "max_depth": 3, "subsample": 0.8, "colsample_bytree": 0.8}
    return XGBClassifier(learning_rate=0.05, random_state=seed, n_jobs=threads, **shape)


BASELINES = {
    "lr": Baseline(
        "Logistic regression",
        "linear",
        lambda *_: LogisticRegression(max_iter=500),
        {"C": [0.003, 0.03, 0.3, 3, 30]},
        {"C": [0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]},
    ),
    "svm": Baseline(
        "SVM",
        "linear",
        lambda *_: _CalibratedSvm(SVC(), ensemble=False),
        {"estimator__C": [0.1, 1, 10], "estimator__class_weight": [None, "balanced"]},
    ),
    "rf": Baseline(
        "Random forest",
        "forest",
        lambda seed, threads: RandomForestClassifier(
            TREES, min_samples_leaf=5, random_state=seed, n_jobs=threads
        ),
        {"min_samples_leaf": [1, 5, 15], "n_estimators": [200]},
        {},
    ),
    "xgboost": Baseline(
        "XGBoost", "boosting", _boosting, {"max_depth": [2, 4], "n_estimators": [100, 300]}, {}
    ),
}


def log_likelihood(logs: Array, labels: Array) -> float:
    return float(logs[np.arange(len(labels)), labels].mean())


def fit_tuned(
    model: AllClasses,
    grid: Grid,
    features: Any,
    labels: Array,
    groups: Array,
    *,
    seed: int,
    score: Scorer = log_likelihood,
) -> AllClasses:
    """Grid search by grouped inner cross-validation. `labels` and `groups` are (row,)."""
    with warnings.catch_warnings(), threadpool_limits(1, "blas"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        if not grid:
            return model.fit(features, labels)
        search = GridSearchCV(
            model,
            {f"estimator__{name}": values for name, values in grid.items()},
            scoring=lambda fitted, x, y: score(np.log(fitted.predict_proba(x) + 1e-9), y),
            cv=PredefinedSplit(assign_folds(labels, groups, INNER_FOLDS, seed)),
            error_score="raise",
        )
        best: AllClasses = search.fit(features, labels).best_estimator_
    return best


def tuned_baselines(
    columns: Columns, bags: Bags, cohort: Cohort, seed: int, threads: int
) -> Iterator[tuple[str, Encoding, Any]]:
    """Those of a report, fitted, each with its title and the form of its features."""
    for title, encoding, new, _, grid in BASELINES.values():
        if grid is not None:
            model = AllClasses(new(seed, threads), len(cohort.labels.counts))
            features = columns.matrix(bags, encoding)
            tuned = fit_tuned(model, grid, features, cohort.y, cohort.groups, seed=seed)
            yield title, encoding, tuned


def follow_up_baselines(
    columns: Columns, bags: Bags, labels: FollowUpLabels, seed: int, threads: int
) -> Iterator[tuple[str, Encoding, Any]]:
    """The same where follow-up is censored. The forest is fitted with IPCW weights."""
    ranks, weights = columns.matrix(bags, "ranks"), labels.weights
    cox = Cox(horizon=labels.horizon_days, ridge=1 + ranks.shape[1] / 2)
    yield COX, "ranks", cox.fit(ranks, labels.follow_up)
    title, encoding, new, *_ = BASELINES["rf"]
    features = columns.matrix(bags, encoding)
    yield title, encoding, new(seed, threads).fit(features, labels.values, weights)


def obvious_baseline(features: Any, labels: Labels, seed: int) -> AllClasses:
    """Small trees, for a few findings that matter in no straight line."""
    shape = {"n_estimators": 50, "max_depth": 2, "learning_rate": 0.12, "min_child_weight": 5}
    known = labels.weights > 0
    model = AllClasses(XGBClassifier(random_state=seed, n_jobs=1, **shape), len(labels.counts))
    return model.fit(features[known], labels.values[known])
