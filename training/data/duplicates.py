"""Tells copies of a record from different patients who happen to have the same findings."""

import numpy as np

from service.inference.findings.bags import Array, Bags
from service.inference.findings.vocabulary import Vocabulary
from training.data.folds import same_bags

MANY = 0.1  # Of the rows. Fewer repeats than this change little, whatever they are.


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
