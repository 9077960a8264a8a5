"""Splits that keep a patient's rows, and copies of a row, on one side."""

import warnings
from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from aminet.arrays import Array
from aminet.errors import TableError

# Past this, balancing group by group is slow, and chance balances as well.
MANY_GROUPS = 5000


class Fold(NamedTuple):
    """Masks over the records."""

    name: str
    train: Array
    test: Array


def stratified_folds(labels: Array, groups: Array, folds: int, seed: int) -> list[Fold]:
    assigned = assign_folds(labels, groups, folds, seed)
    return [Fold(str(k + 1), assigned != k, assigned == k) for k in np.unique(assigned)]


def held_out_folds(labels: Array, groups: Array, folds: int, seed: int) -> list[Fold]:
    """As `--folds` asks."""
    if not folds:
        return []
    fewest = min(len(set(groups[labels == each])) for each in set(labels.tolist()))
    if folds > fewest:
        raise TableError(f"--folds {folds}: the rarest class has only {fewest} distinct patients.")
    return stratified_folds(labels, groups, folds, seed)


def folds_by(sites: Array, patients: pl.Series) -> list[Fold]:
    """One for each site. A patient seen at two is left out of training while either is tested."""
    ids, folds = patients.str.to_lowercase(), []
    for site in np.unique(sites):
        test = sites == site
        tested = ids.is_in(ids.filter(test).implode()).fill_null(False).to_numpy()
        folds.append(Fold(site, ~test & ~tested, test))
    return folds


def assign_folds(labels: Array, groups: Array, folds: int, seed: int) -> Array:
    """Each row's fold, stratified by label."""
    dealt, count = deal_folds(labels, groups, folds, seed), len(np.unique(groups))
    if count >= min(len(labels), MANY_GROUPS):
        return dealt
    grouped = StratifiedGroupKFold(dealt.max() + 1, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        for fold, (_, test) in enumerate(grouped.split(labels, labels, groups)):
            dealt[test] = fold
    return dealt


def deal_folds(labels: Array, groups: Array, folds: int, seed: int) -> Array:
    """The same, faster and less even: a group counts as one row, of its rarest class."""
    _, groups = np.unique(groups, return_inverse=True)
    strata, assigned = np.zeros((2, groups.max() + 1), np.int64)
    rarest_last = np.argsort(-np.bincount(labels)[labels], kind="stable")
    strata[groups[rarest_last]] = labels[rarest_last]
    if (folds := min(folds, np.bincount(strata).max())) < 2:
        raise TableError(
            "Too few distinct patients are left inside a fold. Use fewer --folds, or --folds 0."
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        plain = StratifiedKFold(folds, shuffle=True, random_state=seed)
        for fold, (_, test) in enumerate(plain.split(strata, strata)):
            assigned[test] = fold
    return np.asarray(assigned[groups])


MANY = 0.1  # Of the rows. Fewer repeats than this change little, whatever they are.
