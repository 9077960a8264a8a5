"""How a cohort's findings go with each class and with each other, as a version may store it."""

import re
from collections import defaultdict

import numpy as np
from scipy import sparse

from aminet.arrays import Array
from aminet.findings.bags import Bags
from aminet.findings.vocabulary import FEWEST_PATIENTS, Vocabulary
from aminet.model.manifest import AnswerCount, Patterns
from aminet.model.network import Predictor

TALLIED_PATIENTS = 20_000
BANDS = 3  # Of a number: low, middle and high.
PAIRED_TOKENS = 1500  # The commonest.
# Patients whom chance alone would give both findings. It leaves none about once in 20,000 pairs.
FEWEST_EXPECTED = 10
_SIBLING = re.compile(r"(.+?)\s*[:=].+|(.+)[_.][^_.]+")


def patterns_of(predictor: Predictor, bags: Bags, patients: Array) -> Patterns:
    """A patient counts once, and towards each class by the model's probability of it.

    So the questions follow what the network has learned, and a censored record counts too.
    """
    # A record of each at random: their first would always be from the start of a stay.
    vocabulary, order = (
        predictor.scoring.vocabulary,
        np.random.default_rng(0).permutation(len(bags)),
    )
    chosen = order[np.unique(patients[order], return_index=True)[1]]
    bags = bags.without_denials(vocabulary)
    sample = bags[chosen[:: -(-len(chosen) // TALLIED_PATIENTS)]]
    classes = predictor.probabilities(sample)
    if classes.shape[1] == 1:
        classes = np.hstack([1 - classes, classes])
    nearest_knots = sample.tokens + (sample.fractions >= 0.5)
    has = incidence(_answer_tokens(vocabulary)[nearest_knots], vocabulary.size)
    counts, sizes = has.T @ classes, classes.sum(axis=0)
    holders = has.sum(axis=0)
    tallies = [
        AnswerCount(
            token=token,
            patients=_rounded(holders[token]),
            by_class={i: _rounded(n) for i, n in enumerate(counts[token]) if n >= FEWEST_PATIENTS},
        )
        for token in np.flatnonzero(holders >= FEWEST_PATIENTS).tolist()
    ]
    return Patterns(
        class_sizes=list(map(_rounded, sizes)),
        tallies=tallies,
        never_together=_never_together(vocabulary, bags, counts, sizes),
    )


def incidence(tokens: Array, size: int) -> sparse.csr_array:
    """(bag, token): 1 where the bag has it."""
    rows, slots = np.nonzero(tokens)
    cells = np.ones(len(rows), np.int32), (rows, tokens[rows, slots])
    return sparse.csr_array(cells, shape=(len(tokens), size))


def _rounded(count: float) -> int:
    """So that no small count can be had by subtraction."""
    return FEWEST_PATIENTS * max(round(count / FEWEST_PATIENTS), 1)


def _answer_tokens(vocabulary: Vocabulary) -> Array:
    """By token, itself or, for a number's knot, the middle knot of its band."""
    answers = np.arange(vocabulary.size)
    for finding, first in zip(vocabulary.findings, vocabulary.first_tokens, strict=False):
        if len(finding.knots) > BANDS:
            shares = np.array(finding.shares) / sum(finding.shares)
            middles = np.cumsum(shares) - shares / 2
            bands = np.minimum(middles * BANDS, BANDS - 1).astype(int)
            for band in set(bands):
                knots = np.flatnonzero(bands == band)
                below = np.cumsum(shares[knots])
                answers[first + knots] = first + knots[np.searchsorted(below, below[-1] / 2)]
    return answers


def _never_together(
    vocabulary: Vocabulary, bags: Bags, counts: Array, sizes: Array
) -> dict[int, list[int]]:
    """Pairs that no record has, though patients of one class have each of them often."""
    findings = vocabulary.findings
    owners = np.repeat(np.arange(-1, len(findings)), [1, *(f.size for f in findings)])
    holders = counts.sum(axis=1) * np.array([*(f.kind != "number" for f in findings), 0])[owners]
    commonest = np.argsort(-holders, kind="stable")[:PAIRED_TOKENS]
    tokens = np.sort(commonest[holders[commonest].round() >= FEWEST_PATIENTS])
    has = incidence(bags.tokens, vocabulary.size)[:, tokens]
    unseen = np.triu((has.T @ has).toarray() == 0) & (owners[tokens, None] != owners[tokens])
    expected = counts[tokens] / np.maximum(sizes, 1) @ counts[tokens].T
    never = unseen & (expected >= FEWEST_EXPECTED)

    # Columns such as `ward_1` and `ward_2` are judged as one family, which covers its rare members.
    families = defaultdict(list)
    for index, token in enumerate(tokens.tolist()):
        finding, first = findings[owners[token]], vocabulary.first_tokens[owners[token]]
        is_presence = finding.states[token - first :][:1] == ["present"]
        if is_presence and (named := _SIBLING.fullmatch(finding.name)):
            families[named[1] or named[2]].append(index)
    for members in families.values():
        pairs = tuple(np.array(members)[side] for side in np.triu_indices(len(members), 1))
        # Across classes too: one of the family may be what marks a class.
        by_chance = holders[tokens[pairs[0]]] @ holders[tokens[pairs[1]]] / sizes.sum()
        if unseen[pairs].all() and by_chance >= FEWEST_EXPECTED:
            never[pairs] = True
    return {int(tokens[i]): tokens[never[i]].tolist() for i in np.flatnonzero(never.any(axis=1))}
