"""The teacher: trees and regressions, stacked on their out-of-fold predictions."""

import warnings
from functools import cache, partial
from itertools import cycle
from typing import Self

import numpy as np
from joblib import Parallel, delayed
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.sparse import csr_matrix, diags
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

from aminet.arrays import Array
from aminet.findings.bags import Bags
from training.cohort.folds import deal_folds
from training.cohort.follow_up import FollowUpLabels
from training.recipes import survival
from training.recipes.calibration import two_sided
from training.recipes.matrix import AllClasses, Columns, Member
from training.recipes.survival import FOREST_SAMPLE
from training.recipes.training_set import TrainingSet

# Its cost is the cube of the patients, and in larger cohorts the trees need no help.
MOST_PATIENTS = 5000
KERNEL_TREES = 24
# With the columns' variances summing to 1.
GAMMA = 1.1
# Keeps a rare finding from being stretched without bound.
VARIANCE_FLOOR = 0.02


class KernelRegression(BaseEstimator):  # type: ignore[misc]
    """With an RBF kernel, whose columns are scaled by a small forest's feature importances."""

    def __init__(self, *, strength: float, seed: int) -> None:
        self.strength, self.seed = strength, seed

    def fit(self, features: csr_matrix, labels: Array) -> Self:
        forest = RandomForestClassifier(KERNEL_TREES, min_samples_leaf=5, random_state=self.seed)
        importance = forest.fit(features, labels).feature_importances_ + 1e-6
        variance = np.ravel(features.power(2).mean(axis=0)) - np.ravel(features.mean(axis=0)) ** 2
        weights = importance / (variance + VARIANCE_FLOOR)
        self._stretch = diags(np.sqrt(weights / max(weights @ variance, 1e-9)).astype(np.float32))
        self._patients = (features @ self._stretch).toarray()
        self._lengths = GAMMA * np.square(self._patients).sum(axis=1)
        # On the kernel's Cholesky factor, plain logistic regression is the kernel's own.
        kernel = self._kernel(features) + 1e-2 * np.eye(len(labels), dtype=np.float32)
        factor = cholesky(kernel, lower=True, overwrite_a=True)
        line = LogisticRegression(C=self.strength, max_iter=100).fit(factor, labels)
        self._weights = solve_triangular(factor.T, line.coef_.T).astype(np.float32)
        self._intercept = line.intercept_
        return self

    def predict_proba(self, features: csr_matrix) -> Array:
        starts = range(0, features.shape[0], 500)
        logits = np.vstack([self._kernel(features[i : i + 500]) @ self._weights for i in starts])
        return np.asarray(softmax(two_sided(logits + self._intercept), axis=1))

    def _kernel(self, features: csr_matrix) -> Array:
        stretched = (features @ self._stretch).toarray()
        # Several times faster than scikit-learn's, which works in double precision.
        exponents = (2 * GAMMA * stretched) @ self._patients.T
        exponents -= GAMMA * np.square(stretched).sum(axis=1)[:, None]
        exponents -= self._lengths
        return np.asarray(np.exp(exponents, out=exponents))


# A forest's zero would be a logit of minus infinity.
SMOOTHING = 0.005
# Shrinkage of the stacking weights towards their priors. It matters in small cohorts only.
PRIOR_PULL = 30.0
FOLDS = 5
TREES, ROUNDS = 60, 200  # In each fold.
LABEL_CHUNK = 20_000
MOST_COPIES = 5


def _new_members(patients: int, copies: int, classes: int, seed: int) -> list[Member]:
    """With several `copies` of a patient, leaves are larger, so that none is one patient's."""
    trees = TREES
    forest = {"random_state": seed, "criterion": "entropy"}
    if patients > FOREST_SAMPLE:
        forest |= {"bootstrap": True, "max_samples": FOREST_SAMPLE}
        trees //= 2
    size = max(1.0, patients / 2000) ** 0.5
    rounds = ROUNDS if classes == 2 else 3 * ROUNDS // 10
    boosting = XGBClassifier(
        n_estimators=round(rounds * size**0.5),
        learning_rate=8 / rounds * size**0.25,
        max_depth=4,
        subsample=0.7,
        colsample_bynode=0.25,
        reg_lambda=5 * size,
        min_child_weight=0.5 * copies**2,
        n_jobs=1,
        random_state=seed,
    )
    # A diagnosis is more nearly a sum of its symptoms than a rare event is.
    linear = {0.1: 0.05} if classes == 2 else {0.1: 0.4, 1: 0.4}
    smooth = KernelRegression(strength=2 if classes == 2 else 10, seed=seed)
    return [
        *([Member(smooth, "ranks", 0.7)] if patients <= MOST_PATIENTS else []),
        Member(
            RandomForestClassifier(trees, min_samples_leaf=5 * copies, **forest),
            "forest",
            0.55,
        ),
        Member(
            ExtraTreesClassifier(trees // 3, min_samples_leaf=3 * copies, **forest),
            "forest",
            0.15,
        ),
        Member(boosting, "boosting", 0.25),
        *(
            Member(LogisticRegression(C=c / size, max_iter=200), "linear", prior)
            for c, prior in linear.items()
        ),
    ]


class Teacher:
    """A cross-validated ensemble, whose out-of-fold predictions set the stacking weights."""

    def __init__(self, data: TrainingSet, columns: Columns) -> None:
        bags, labels, classes, seed = data.bags, data.y, data.classes, data.seed
        self.columns, self._classes, self._threads = columns, classes, data.threads
        fold_of = deal_folds(labels, data.groups, 3 if len(bags) > FOREST_SAMPLE else FOLDS, seed)
        held_out = [fold_of == fold for fold in np.unique(fold_of)]

        def fit(seen: Array, seed: int) -> list[Member]:
            features = cache(partial(columns.matrix, bags[seen]))
            if isinstance(data.labels, FollowUpLabels):
                return survival.fit_members(features, data.labels[seen], seed, TREES, ROUNDS)
            return [
                Member(AllClasses(model, classes).fit(features(form), labels[seen]), form, prior)
                for model, form, prior in _new_members(
                    len(bags), min(data.copies, MOST_COPIES), classes, seed
                )
            ]

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            parallel = Parallel(self._threads, prefer="threads")
            self._folds = parallel(delayed(fit)(~held, seed + k) for k, held in enumerate(held_out))
        log_shares = np.zeros((len(self._folds[0]), len(bags), classes))
        for held, members in zip(held_out, self._folds, strict=True):
            log_shares[:, held] = self._log_shares(members, bags[held])
        priors = np.array([member.prior for member in self._folds[0]])
        self._weights = _stack(log_shares, labels, data.labels.weights, priors / priors.sum())
        self.held_out_logits = self._combine(log_shares)
        self.disagreement = _disagreement(np.diff(log_shares)[..., 0], self._weights)

    def logits(self, bags: Bags) -> Array:
        each = [self._combine(self._log_shares(members, bags)) for members in self._folds]
        return np.asarray(np.mean(each, axis=0))

    def label(self, bags: Bags) -> Array:
        """(bag, output) soft labels, as logits, each by one fold. A student learns their mean."""
        turns = len(self._folds) * -(-len(bags) // (LABEL_CHUNK * len(self._folds)))
        chunks = zip(cycle(self._folds), np.array_split(np.arange(len(bags)), turns))
        jobs = (delayed(self._log_shares)(members, bags[rows]) for members, rows in chunks)
        return np.concatenate(
            [*map(self._combine, Parallel(self._threads, prefer="threads")(jobs))]
        )

    def _log_shares(self, members: list[Member], bags: Bags) -> Array:
        """(member, bag, class): centred log-probabilities."""
        features = cache(partial(self.columns.matrix, bags))
        shares = [member.estimator.predict_proba(features(member.encoding)) for member in members]
        logs = np.log(np.array(shares) + SMOOTHING)
        return np.asarray(logs - logs.mean(axis=2, keepdims=True))

    def _combine(self, log_shares: Array) -> Array:
        logits = np.tensordot(self._weights, log_shares, 1)
        return np.diff(logits) if self._classes == 2 else logits


def _disagreement(logits: Array, weights: Array) -> float:
    """How far the members are from their mean, in all but scale, as a standard deviation."""
    centred = logits - logits.mean(axis=1, keepdims=True)
    mean = weights @ centred
    slopes = centred @ mean / (mean @ mean + 1e-9)
    return float(np.sqrt(weights @ np.square(centred - np.outer(slopes, mean)).mean(axis=1)))


def _stack(log_shares: Array, labels: Array, counts: Array, priors: Array) -> Array:
    """Stacking weights: non-negative, summing to 1, and maximising the out-of-fold likelihood."""
    members, _, classes = log_shares.shape
    log_shares = log_shares - log_shares.mean(axis=1, keepdims=True)
    truth = np.eye(classes)[labels] * counts[:, None]

    def loss(parameters: Array) -> tuple[float, Array]:
        weights, offsets = parameters[:members], parameters[members:]
        log_p = log_softmax(np.tensordot(weights, log_shares, 1) + offsets, axis=1)
        error, drift = np.exp(log_p) * counts[:, None] - truth, weights - priors * weights.sum()
        value = -(truth * log_p).sum() + PRIOR_PULL * drift @ drift / 2
        slopes = (log_shares * error).sum(axis=(1, 2)) + PRIOR_PULL * (drift - priors @ drift)
        return value, np.r_[slopes, error.sum(axis=0)]

    bounds = [(1e-6, None)] * members + [(None, None)] * classes
    weights = minimize(loss, np.r_[priors, np.zeros(classes)], jac=True, bounds=bounds).x[:members]
    return np.asarray(weights / weights.sum())
