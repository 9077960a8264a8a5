"""Bags as a sparse matrix, for the models that need columns."""

from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier

from aminet.arrays import Array
from aminet.findings.bags import Bags
from aminet.findings.vocabulary import PADDING, Vocabulary

DENSE_COLUMNS = 500
Encoding = Literal["linear", "ranks", "forest", "boosting"]


class Member(NamedTuple):
    """One of the teacher's models."""

    estimator: Any
    encoding: Encoding
    prior: float  # Its weight before any evidence.


class Columns:
    """A column for each symptom state and category, and one for each number.

    Denials have none, unless the vocabulary takes them as recorded.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.finding_of = np.full(vocabulary.size, -1)
        self.is_value = np.zeros(vocabulary.size, bool)
        self.is_number = np.zeros(vocabulary.size, bool)
        self._first = np.arange(vocabulary.size)
        self._knots = {form: np.zeros(vocabulary.size + 1) for form in ("linear", "ranks")}
        for index, finding in enumerate(vocabulary.findings):
            first = vocabulary.first_tokens[index]
            rows = slice(first, first + finding.size)
            self.finding_of[rows] = index
            self.is_value[rows] = finding.kind != "symptom"
            if finding.kind == "number":
                self.is_number[rows], self._first[rows] = True, first
                weights = np.array(finding.shares) + 1e-12
                self._knots["linear"][rows] = _standard(np.array(finding.knots), weights)
                self._knots["ranks"][rows] = _standard(np.cumsum(weights) - weights / 2, weights)
        self._first[list(vocabulary.denial_tokens)] = PADDING
        tokens, self._column = np.unique(self._first, return_inverse=True)
        self.count, self.holds_number = len(tokens), self.is_number[tokens]
        self.finding_by_column = self.finding_of[tokens]

    def matrix(self, bags: Bags, encoding: Encoding) -> Any:
        """(bag, column). Numbers are standardised values for "linear", standardised ranks for
        "ranks", and knot positions for the trees. Only "forest" may be dense, with NaN.
        """
        bags = bags.without_denials(self._vocabulary)
        if encoding in self._knots:
            return self._standardised(bags, self._knots[encoding])
        return self._dense(bags) if encoding == "forest" else self._ranked(bags)

    def _ranked(self, bags: Bags) -> csr_matrix:
        """A number is its place among the knots, from 1, so that 0 means not recorded."""
        tokens, fractions = bags.tokens[bags.mask], bags.fractions[bags.mask]
        return self._sparse(bags, 1 + tokens - self._first[tokens] + fractions)

    def _dense(self, bags: Bags) -> Any:
        """Dense forests are faster, and can send a missing number to either side of a split."""
        if self.count > DENSE_COLUMNS:
            return self._ranked(bags)
        dense = self._ranked(bags).toarray()
        dense[(dense == 0) & self.holds_number] = np.nan
        return dense

    def _standardised(self, bags: Bags, knots: Array) -> csr_matrix:
        """A number or its rank is standardised, so that one not recorded stands at the mean."""
        tokens, fractions = bags.tokens[bags.mask], bags.fractions[bags.mask]
        low, high = knots[tokens], knots[tokens + 1]
        return self._sparse(
            bags, np.where(self.is_number[tokens], low + fractions * (high - low), 1)
        )

    def _sparse(self, bags: Bags, values: Array) -> csr_matrix:
        columns = self._column[bags.tokens[bags.mask]].astype(np.int32)
        starts = np.r_[0, np.cumsum(bags.sizes)].astype(np.int32)
        return csr_matrix((values.astype(np.float32), columns, starts), (len(bags), self.count))


def _standard(values: Array, weights: Array) -> Array:
    centred = values - np.average(values, weights=weights)
    return np.asarray(centred / (np.sqrt(np.average(centred**2, weights=weights)) or 1))


class AllClasses(BaseEstimator):  # type: ignore[misc]
    """A classifier with a column for every class, even one that its training rows lack."""

    def __init__(self, estimator: Any, classes: int) -> None:
        self.estimator, self.classes = estimator, classes

    def fit(self, features: Any, labels: Array) -> Self:
        self.seen_, numbered = np.unique(labels, return_inverse=True)
        model = clone(self.estimator) if len(self.seen_) > 1 else DummyClassifier()
        self.fitted_ = model.fit(features, numbered)
        return self

    def predict_proba(self, features: Any) -> Array:
        shares = np.zeros((features.shape[0], self.classes))
        shares[:, self.seen_] = self.fitted_.predict_proba(features)
        return shares
