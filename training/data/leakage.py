"""Findings that give the outcome away: its label, how follow-up ended, or how long it lasted."""

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

from service.censoring import CENSORED, EVENT, FollowUp
from service.inference.findings.bags import Array
from service.inference.findings.vocabulary import Finding
from service.parsing.errors import listed
from service.parsing.text import fold
from training.data.cohort import Cohort
from training.data.follow_up import FollowUpLabels

GIVEAWAY = 0.93  # An AUC, an accuracy or a rank correlation.
FEWEST = 20  # Fewer records than this may agree by chance.


def leaks(cohort: Cohort) -> list[str]:
    """A warning for each finding that may be known only after the outcome."""
    vocabulary, bags, labels = cohort.vocabulary, cohort.bags, cohort.labels
    rows, _ = np.nonzero(bags.mask)
    tokens, fractions = bags.tokens[bags.mask], bags.fractions[bags.mask]
    order = np.argsort(tokens, kind="stable")
    edges = np.searchsorted(tokens[order], vocabulary.first_tokens)
    class_names = [key for key in map(fold, labels.classes) if len(key) > 2]
    half = np.unique(cohort.groups, return_inverse=True)[1] % 2 == 0
    found, named = [], []
    for index, finding in enumerate(vocabulary.findings):
        own = order[edges[index] : edges[index + 1]]
        if len(own) >= labels.counts.min() / 2:
            levels = np.zeros(len(bags), np.int64)  # 0 where it is not recorded.
            levels[rows[own]] = tokens[own] - vocabulary.first_tokens[index] + 1
            evidence = _gives_away(finding, levels, cohort.y, half)
            if isinstance(labels, FollowUpLabels):
                evidence = evidence or _is_a_status(finding, levels, labels.follow_up, half)
                if finding.knots and not evidence:
                    amounts = tokens[own] + fractions[own].astype(float)
                    evidence = _is_a_time(amounts, labels.follow_up[rows[own]])
            if evidence:
                found.append(
                    f"Possible leakage: {finding.name!r} {evidence}. If it is known only after the "
                    "outcome, leave it out with --drop."
                )
        key = fold(finding.name)
        if any(name in key or (key in name and 2 * len(key) > len(name)) for name in class_names):
            named.append(finding.name)
    if named:
        found.append(f"Possible leakage: the findings {listed(named)} are named like a class.")
    return found


def _gives_away(finding: Finding, levels: Array, labels: Array, half: Array) -> str | None:
    """Each half's classes are guessed from this finding's rates in the other half."""
    classes = labels.max() + 1
    prior = np.bincount(labels) / len(labels)
    counts = np.zeros((2, finding.size + 1, classes))
    np.add.at(counts, (half.astype(int), levels, labels), 1)
    rates = (counts + prior) / (counts.sum(axis=2, keepdims=True) + 1)
    guesses = rates[1 - half.astype(int), levels]
    if classes > 2:
        accuracy = (guesses.argmax(axis=1) == labels).mean()
        is_leak = accuracy >= max(GIVEAWAY, (1 + prior.max()) / 2)
        return f"alone gives the class of {accuracy:.0%} of patients" if is_leak else None
    if (auc := roc_auc_score(labels, guesses[:, 1])) >= GIVEAWAY:
        return f"alone has an AUC of {auc:.2f}"
    rare = int(prior.argmin())
    total = counts.sum(axis=0)
    certain = total[(total[:, 1 - rare] == 0) & (total[:, rare] >= FEWEST), rare].sum()
    if certain >= total[:, rare].sum() / 3:
        return f"settles the label of {certain:,.0f} patients without exception"
    return None


def _is_a_status(finding: Finding, levels: Array, follow_up: FollowUp, half: Array) -> str | None:
    """A second status also tells of events after the horizon, which blur it against the label."""
    for ended in (follow_up.ends == EVENT, follow_up.ends != CENSORED):
        if min(ended.sum(), (~ended).sum()) < FEWEST:
            continue
        # As "alive" does for death from one cause: it rules the event out, but not in.
        held, events = np.bincount(levels), np.bincount(levels, ended)
        spared = held[(events == 0) & (held * ended.mean() >= FEWEST)].sum()
        if spared >= (~ended).sum() / 3 or _gives_away(finding, levels, ended.astype(int), half):
            return "tells how follow-up ended"
    return None


def _is_a_time(amounts: Array, follow_up: FollowUp) -> str | None:
    """The time to another event may equal this one's only for the censored, or only for the rest.

    A number that falls as follow-up grows, such as the year of entry, is known at the start.
    """
    is_censored = follow_up.ends == CENSORED
    for rows in (slice(None), is_censored, ~is_censored):
        pair = np.array([amounts[rows], follow_up.days[rows]])
        if pair.shape[1] < FEWEST or not np.ptp(pair, axis=1).all():
            continue
        if np.corrcoef(rankdata(pair, axis=1))[0, 1] >= GIVEAWAY:
            return "rises in step with the time of follow-up"
    return None
