"""What an analyst should hear about a cohort before trusting a model trained on it."""

import numpy as np
from sklearn.metrics import roc_auc_score

from service.inference.encoding.encoder import Encoder
from service.inference.findings.aliases import stray_aliases
from service.inference.findings.bags import Array, Bags
from service.inference.findings.vocabulary import Finding, Vocabulary
from service.parsing.errors import listed
from service.parsing.text import fold
from training.data.cohort import Cohort
from training.data.doubts import doubts
from training.data.duplicates import repeats
from training.data.folds import same_bags
from training.data.history.reach import reach_cautions
from training.data.io.gather import VARIES
from training.data.sample_size import sample_size_cautions

GIVEAWAY = 0.93


def cautions(cohort: Cohort) -> list[str]:
    vocabulary, bags = cohort.vocabulary, cohort.bags
    found = [*_leaks(cohort, vocabulary, bags), *cohort.labels.cautions()]
    found += [*sample_size_cautions(cohort), *cohort.notes, *doubts(cohort)]
    found += reach_cautions(vocabulary)
    events = Encoder(vocabulary).summariser
    names = {
        a: name for a, name in vocabulary.aliases.items() if not (events and events.concept(a))
    }
    found += stray_aliases(names, vocabulary)[:12]
    for name, reason in cohort.columns_left_out.items():
        if "identifiers" in reason:
            hint = "" if cohort.options.id else " If it is the patient, name it with --id."
            found.append(f"{name!r} looks like {reason}, and was left out.{hint}")
    if varying := [name for name, reason in cohort.columns_left_out.items() if reason == VARIES]:
        found.append(
            f"{listed(varying)} differ between a patient's rows, and were left out. If one lists "
            "findings, name it with --symptoms. If the rows are visits, use --encounter."
        )
    is_one_visit = not (cohort.options.encounter or cohort.options.date)
    unnamed = cohort.table.records["id"].is_null().to_numpy()
    if copies := int(repeats(cohort.groups)[unnamed].sum()):
        found.append(
            f"{copies:,} of {len(cohort):,} rows have exactly another row's findings, and stay in "
            "its fold. If you know that they are copies of one record, use --drop-duplicates. If "
            "they are different patients, name the patient with --id."
        )
    elif copies := int(repeats(cohort.groups, same_bags(bags), cohort.y).sum()) * is_one_visit:
        found.append(
            f"{copies:,} rows repeat the findings and label of their patient's other rows. If they "
            "are copies, use --drop-duplicates."
        )
    return found


def _leaks(cohort: Cohort, vocabulary: Vocabulary, bags: Bags) -> list[str]:
    rows, _ = np.nonzero(bags.mask)
    tokens = bags.tokens[bags.mask]
    order = np.argsort(tokens, kind="stable")
    edges = np.searchsorted(tokens[order], vocabulary.first_tokens)
    class_names = [key for key in map(fold, cohort.labels.classes) if len(key) > 2]
    half = np.unique(cohort.groups, return_inverse=True)[1] % 2 == 0
    found, named = [], []
    for index, finding in enumerate(vocabulary.findings):
        own = order[edges[index] : edges[index + 1]]
        if len(own) >= cohort.labels.counts.min() / 2:
            levels = np.zeros(len(bags), np.int64)  # 0 where it is not recorded.
            levels[rows[own]] = tokens[own] - vocabulary.first_tokens[index] + 1
            if evidence := _gives_away(finding, levels, cohort.y, half):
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
    certain = total[(total[:, 1 - rare] == 0) & (total[:, rare] >= 20), rare].sum()
    if certain >= total[:, rare].sum() / 3:
        return f"settles the label of {certain:,.0f} patients without exception"
    return None
