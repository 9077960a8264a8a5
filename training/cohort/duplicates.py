"""Tells copies of a record from different patients who happen to have the same findings."""

import numpy as np
import polars as pl

from aminet.arrays import Array
from aminet.findings.bags import Bags
from aminet.findings.vocabulary import Vocabulary
from training.cohort.folds import MANY


def same_bags(bags: Bags) -> Array:
    """A number for each bag, shared by the bags that equal it."""
    numbers: dict[bytes, int] = {}
    rows = np.hstack([bags.tokens, bags.fractions.view(np.int32)])
    return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows])


def find_groups(alike: Array, patients: pl.Series) -> Array:
    """A number for each patient. Rows with no id may be copies, and share one if they are alike."""
    patient = patients.str.to_lowercase().rank("dense").fill_null(0).to_numpy().astype(np.int64)
    _, first, group = np.unique(
        np.where(patient > 0, -patient, alike), return_index=True, return_inverse=True
    )
    return np.asarray(first[group])


def repeats(*keys: Array) -> Array:
    """By row, whether an earlier one has the same keys."""
    repeated = np.ones(len(keys[0]), bool)
    repeated[np.unique(keys, axis=1, return_index=True)[1]] = False
    return repeated


def alike_by_chance(bags: Bags, vocabulary: Vocabulary) -> bool:
    """Whether many rows repeat, and half as many would with each finding dealt out at random."""
    observed = len(bags) - same_bags(bags).max() - 1
    if observed < MANY * len(bags):
        return False
    random, tokens = np.random.default_rng(0), bags.tokens[bags.mask]
    _, value = np.unique(tokens + bags.fractions[bags.mask].astype(float), return_inverse=True)
    marks = random.integers(2**63, size=len(tokens), dtype=np.uint64)[value]
    order, dealt = np.argsort(tokens), np.zeros(len(bags), np.uint64)
    for own in np.split(marks[order], np.searchsorted(tokens[order], vocabulary.first_tokens)):
        dealt[random.choice(len(bags), len(own), replace=False)] += own
    return bool(2 * (len(bags) - len(np.unique(dealt))) >= observed)
