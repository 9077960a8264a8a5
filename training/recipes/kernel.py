"""The teacher's smooth member: kernel logistic regression."""

from typing import Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.sparse import csr_matrix, diags
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from service.inference.findings.bags import Array
from training.recipes.calibration import two_sided

# Its cost is the cube of the patients, and in larger cohorts the trees need no help.
MOST_PATIENTS = 5000
TREES = 40
# With the columns' variances summing to 1.
GAMMA = 1.1
# Keeps a rare finding from being stretched without bound.
VARIANCE_FLOOR = 0.02


class KernelRegression(BaseEstimator):  # type: ignore[misc]
    """With an RBF kernel, whose columns are scaled by a small forest's feature importances."""

    def __init__(self, *, strength: float, seed: int) -> None:
        self.strength, self.seed = strength, seed

    def fit(self, features: csr_matrix, labels: Array) -> Self:
        forest = RandomForestClassifier(TREES, min_samples_leaf=5, random_state=self.seed)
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
