"""Findings that give the outcome away: its label, how follow-up ended, or how long it lasted."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from aminet.arrays import Array
from aminet.errors import listed
from aminet.findings.vocabulary import Finding
from aminet.metrics.censoring import FollowUp
from aminet.metrics.figures import Auc
from aminet.study.labels import CENSORED, EVENT
from aminet.text import normalise
from training.cohort.follow_up import FollowUpLabels

if TYPE_CHECKING:
    from training.cohort.cohort import Cohort

GIVEAWAY = 0.93  # An AUC, an accuracy or a rank correlation.
BEYOND_ANY_TEST = 0.995  # A good test, such as troponin, reaches the first of these.
FEWEST = 20  # Fewer records than this may agree by chance.


class Evidence(NamedTuple):
    words: str
    is_sure: bool = True  # Otherwise a decisive sign or test would look the same.


def giveaways(cohort: "Cohort") -> dict[str, str]:
    """The columns that surely hold the outcome again, and how. One that was named is kept."""
    options = cohort.options
    if cohort.blank.history or min(cohort.labels.counts) < FEWEST:
        return {}
    named = set(map(normalise, (*options.numeric, *options.categorical, *options.keep)))
    lists = {normalise(name) for name, state, _ in cohort.table.statements if state != "value"}
    found = {
        finding.name: evidence.words
        for finding, evidence in _suspects(cohort)
        if evidence.is_sure and normalise(finding.name) not in named | lists
    }
    # With nothing else in the table, they are what the user means to learn from.
    return found if len(found) < len(cohort.vocabulary.findings) else {}


def leaks(cohort: "Cohort") -> list[str]:
    """A warning for each finding that is kept, and yet may be known only after the outcome."""
    found = [
        f"Possible leakage: {finding.name!r} {evidence.words}. If it is known only after the "
        "outcome, leave it out with --drop."
        for finding, evidence in _suspects(cohort)
    ]
    classes, named = [key for key in map(normalise, cohort.labels.classes) if len(key) > 2], []
    for finding in cohort.vocabulary.findings:
        key = normalise(finding.name)
        if any(name in key or (key in name and 2 * len(key) > len(name)) for name in classes):
            named.append(finding.name)
    if named:
        found.append(f"Possible leakage: the findings {listed(named)} are named like a class.")
    return found


def _suspects(cohort: "Cohort") -> Iterator[tuple[Finding, Evidence]]:
    vocabulary, bags, labels = cohort.vocabulary, cohort.bags, cohort.labels
    rows, _ = np.nonzero(bags.mask)
    tokens, fractions = bags.tokens[bags.mask], bags.fractions[bags.mask]
    order = np.argsort(tokens, kind="stable")
    edges = np.searchsorted(tokens[order], vocabulary.first_tokens)
    # At random, since a table may alternate its labels.
    patients = np.unique(cohort.groups, return_inverse=True)[1]
    half = np.random.default_rng(0).permutation(patients.max() + 1)[patients] % 2 == 0
    for index, finding in enumerate(vocabulary.findings):
        own = order[edges[index] : edges[index + 1]]
        if len(own) < labels.counts.min() / 2:
            continue
        levels = np.zeros(len(bags), np.int64)  # 0 where it is not recorded.
        levels[rows[own]] = tokens[own] - vocabulary.first_tokens[index] + 1
        found = [_gives_away(finding, levels, cohort.y, half)]
        if isinstance(labels, FollowUpLabels):
            found.append(_is_a_status(finding, levels, labels.follow_up, half))
            if finding.knots:
                amounts = tokens[own] + fractions[own].astype(float)
                found.append(_is_a_time(amounts, labels.follow_up[rows[own]]))
        if evidence := max(filter(None, found), key=lambda each: each.is_sure, default=None):
            yield finding, evidence


def _gives_away(finding: Finding, levels: Array, labels: Array, half: Array) -> Evidence | None:
    score, counts = _foretold(finding.size, levels, labels, half)
    prior = np.bincount(labels) / len(labels)
    is_sure = not finding.knots or score >= BEYOND_ANY_TEST
    if score >= GIVEAWAY and not is_sure:
        # Whether a number is there at all, as the days to a relapse are, is no measurement.
        is_sure = _foretold(1, np.sign(levels), labels, half)[0] >= GIVEAWAY
    if len(prior) > 2:
        words = f"alone gives the class of {score:.0%} of patients"
        return Evidence(words, is_sure) if score >= max(GIVEAWAY, (1 + prior.max()) / 2) else None
    if score >= GIVEAWAY:
        return Evidence(f"alone has an AUC of {score:.2f}", is_sure)
    rare = int(prior.argmin())
    certain = counts[(counts[:, 1 - rare] == 0) & (counts[:, rare] >= FEWEST), rare].sum()
    if certain >= counts[:, rare].sum() / 3:
        return Evidence(f"settles the label of {certain:,.0f} patients without exception", False)
    return None


def _foretold(size: int, levels: Array, labels: Array, half: Array) -> tuple[float, Array]:
    """The AUC or accuracy with which each half's classes are guessed from the rates in the other
    half, and the (level, class) counts."""
    prior = np.bincount(labels) / len(labels)
    counts = np.zeros((2, size + 1, len(prior)))
    np.add.at(counts, (half.astype(int), levels, labels), 1)
    rates = (counts + prior) / (counts.sum(axis=2, keepdims=True) + 1)
    guesses = rates[1 - half.astype(int), levels]
    if len(prior) > 2:
        return float((guesses.argmax(axis=1) == labels).mean()), counts.sum(axis=0)
    return Auc(guesses[:, 1], labels == 1)(np.ones(len(labels))), counts.sum(axis=0)


def _is_a_status(
    finding: Finding, levels: Array, follow_up: FollowUp, half: Array
) -> Evidence | None:
    """A second status also tells of events after the horizon, which blur it against the label."""
    for ended in (follow_up.ends == EVENT, follow_up.ends != CENSORED):
        if min(ended.sum(), (~ended).sum()) < FEWEST:
            continue
        # As "alive" does for death from one cause: it rules the event out, but not in.
        held, events = np.bincount(levels), np.bincount(levels, ended)
        spared = held[(events == 0) & (held * ended.mean() >= FEWEST)].sum()
        evidence = _gives_away(finding, levels, ended.astype(int), half)
        if spared >= (~ended).sum() / 3 or evidence:
            is_sure = not finding.knots or bool(evidence and evidence.is_sure)
            return Evidence("tells how follow-up ended", is_sure)
    return None


def _is_a_time(amounts: Array, follow_up: FollowUp) -> Evidence | None:
    """The time to another event may equal this one's only for the censored, or only for the rest.

    A number that falls as follow-up grows, such as the year of entry, is known at the start.
    """
    is_censored = follow_up.ends == CENSORED
    for rows in (slice(None), is_censored, ~is_censored):
        pair = np.array([amounts[rows], follow_up.days[rows]])
        if pair.shape[1] < FEWEST or not np.ptp(pair, axis=1).all():
            continue
        if np.corrcoef([pl.Series(each).rank().to_numpy() for each in pair])[0, 1] >= GIVEAWAY:
            return Evidence("rises in step with the time of follow-up")
    return None
