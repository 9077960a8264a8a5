"""Learns a vocabulary from the training rows alone.

A model stores a finding, a category or an exact value only if at least 5 patients have it. Rarer
ones are unknown to the model. A number's range and quantiles are rounded, so that they reveal no
one patient.

A model has at most 5,000 findings, with 1,000 categories each, and the rarest of the rest are left
out. Over 100 classes are refused, as is a row with over 512 known findings.

`fit` points out symptoms that may be one thing under two names, and prints the `[aliases]` that
merge them. It compares the words' stems and, with the `words` extra, looks them up in the ontology.
Once they are merged:

- The same answer under both names: one finding.
- One name present and the other denied: present, if the training table had both names. Otherwise it
  is refused as a conflict.
- Two different numbers or categories: a conflict. In a long table with `--date`, the latest counts.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import compress

import numpy as np

from aminet import text
from aminet.arrays import Array
from aminet.findings.plausibility import limits_of
from aminet.findings.vocabulary import FEWEST_PATIENTS, Answer, Finding, Vocabulary
from aminet.metrics.subgroups import shared_value
from training.cohort.kinds import Column, Tally, tally
from training.cohort.table import Table
from training.options import CohortOptions

# Where a number's embedding bends. A knot is stored, so none may be one patient's result.

KNOTS = 16


def place_knots(values: Array, held: Array) -> Array:
    """At quantiles of the sorted `values`. `held` has each value once for each patient with it."""
    knots = np.unique(values)
    if len(knots) > KNOTS:
        distinct, knots = knots, np.unique(_quantiles(values, KNOTS))
        # Where most patients share a few values, the spare knots go to the rest of the range.
        knots = np.union1d(knots, _quantiles(distinct, KNOTS - len(knots) + 2))
    return np.unique([shared_value(knot, held) for knot in knots.tolist()])


def _quantiles(values: Array, count: int) -> Array:
    return np.asarray(np.quantile(values, np.linspace(0, 1, count), method="nearest"))


MAX_FINDINGS = 5000
MAX_CATEGORIES = 1000


def learn_vocabulary(
    table: Table, columns: Mapping[str, Column], options: CohortOptions, blank: Vocabulary
) -> Vocabulary:
    """`blank` has no findings yet, and says how the table was laid out."""
    tallies = tally(table, options)
    learners = {"symptom": _symptom, "category": _category, "number": _number}
    learned = [
        learners[column.kind](column, tallies[key], len(table))
        for key, column in columns.items()
        if key in tallies and tallies[key].holders >= FEWEST_PATIENTS
    ]
    useful = [f for f in learned if f.shares and not (f.size == 1 and f.shares[0] >= 1)]
    if options.denials == "evidence" and any("absent" in f.states for f in useful):
        listed = {seen.name for seen in tallies.values() if seen.states}
        useful = [
            _deniable(f) if f.states == ["present"] and f.name in listed else f for f in useful
        ]
    commonest = sorted(useful, key=lambda finding: -sum(finding.shares))[:MAX_FINDINGS]
    names = {finding.name for finding in commonest}
    unused = [column.name for column in columns.values() if column.name not in names]
    return blank.model_copy(
        update={
            "findings": [finding for finding in useful if finding.name in names],
            "unused": sorted({*blank.unused, *unused}),
            "denials": options.denials,
        }
    )


def _shares(counts: list[int], records: int) -> list[float]:
    return [round(min(count / records, 1.0), 7) for count in counts]


def _symptom(column: Column, seen: Tally, records: int) -> Finding:
    """Absent is a state only where it was listed: an unticked box says nothing."""
    answers, patients = Counter[bool | None](), Counter[bool | None]()
    for normalised, count in seen.patients.items():
        patients[text.yes_no(normalised)] += count
    for normalised, count in seen.cells.items():
        answers[text.yes_no(normalised)] += count
    counts: dict[Answer, int] = {
        "present": seen.states["present"] + answers[True],
        "absent": column.denials
        and seen.states["absent"]
        and seen.states["absent"] + answers[False],
    }
    states = [s for s, n in counts.items() if n and patients[s == "present"] >= FEWEST_PATIENTS]
    shares = _shares([counts[state] for state in states], records)
    return Finding(name=column.name, kind="symptom", states=states, shares=shares)


def _deniable(symptom: Finding) -> Finding:
    """A user may deny any symptom, even one that no record does."""
    return symptom.model_copy(
        update={"states": ["present", "absent"], "shares": [*symptom.shares, 0]}
    )


def _category(column: Column, seen: Tally, records: int) -> Finding:
    cells = seen.cells + Counter(yes=seen.states["present"], no=seen.states["absent"])
    keys = {normalised: text.category_key(normalised) for normalised in cells}
    same = text.same_categories(keys.values())
    counts, patients = Counter[object](), Counter[object]()
    holders = seen.patients + Counter(
        yes=seen.states["present"] and seen.patients["present"],
        no=seen.states["absent"] and seen.patients["absent"],
    )
    names: dict[object, str] = {}
    for normalised, count in cells.most_common():
        counts[same(keys[normalised])] += count
        patients[same(keys[normalised])] += holders[normalised]
        shown = (
            text.tidy(seen.examples[normalised][2]) if normalised in seen.examples else normalised
        )
        names.setdefault(same(keys[normalised]), shown)
    ranked = sorted(counts, key=lambda key: (-counts[key], str(key)))[:MAX_CATEGORIES]
    kept = sorted((key for key in ranked if patients[key] >= FEWEST_PATIENTS), key=str)
    return Finding(
        name=column.name,
        kind="category",
        categories=[names[key] for key in kept],
        shares=_shares([counts[key] for key in kept], records),
    )


def _number(column: Column, seen: Tally, records: int) -> Finding:
    unit = text.normalise(column.unit or "")
    read = {normalised: text.number(normalised, unit) for normalised in seen.cells}
    numbers = {normalised: value for normalised, value in read.items() if value is not None}
    if limits := limits_of(column.name, column.unit):
        # A slip or two must not widen the range, inside which nothing is ever doubted.
        slips = set(compress(numbers, limits.is_impossible(np.array(list(numbers.values())))))
        if sum(seen.patients[normalised] for normalised in slips) < FEWEST_PATIENTS:
            numbers = {
                normalised: value
                for normalised, value in numbers.items()
                if normalised not in slips
            }
    values, held = (
        np.sort(np.repeat(list(numbers.values()), [counts[normalised] for normalised in numbers]))
        for counts in (seen.cells, seen.patients)
    )
    if len(held) < FEWEST_PATIENTS:
        return Finding(name=column.name, kind="number", shares=[])
    knots = place_knots(values, held)
    if limits:  # Nor must the rounding of its ends.
        for low, high in (limits.possible, limits.met):
            ends = low if low <= values[0] else -np.inf, high if values[-1] <= high else np.inf
            knots = np.unique(knots.clip(*ends))
    nearest = np.searchsorted((knots[1:] + knots[:-1]) / 2, values, side="right")
    return Finding(
        name=column.name,
        kind="number",
        knots=knots.tolist(),
        unit=column.unit,
        shares=_shares(np.bincount(nearest, minlength=len(knots)).tolist(), records),
    )
