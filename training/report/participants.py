"""Who was in the cohort: its size, its dates, and its findings by outcome."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np

from aminet.arrays import Array
from aminet.findings.encoder import Encoded
from aminet.findings.vocabulary import FEWEST_PATIENTS, Finding, Vocabulary
from aminet.metrics.subgroups import is_small, withheld
from aminet.study.labels import COMPETING
from aminet.text import normalise
from training.cohort.cautions import by_reason
from training.cohort.cohort import Cohort
from training.cohort.follow_up import FollowUpLabels
from training.cohort.labels import Labels


def patients_by_class(cohort: Cohort, chosen: Array | slice = slice(None)) -> Array:
    """Among the chosen records. A patient counts in each class of which they have a record."""
    classes = len(cohort.labels.counts)
    pairs = cohort.table.patients[chosen].astype(np.int64) * classes + cohort.y[chosen]
    if cohort.patients < len(cohort):
        pairs = np.unique(pairs)
    return np.bincount(pairs % classes, minlength=classes)


def withheld_classes(cohort: Cohort) -> Array:
    return withheld(is_small(patients_by_class(cohort)), cohort.labels.counts)


def shown(counts: Array, hidden: Array) -> list[int | None]:
    return [None if hide else int(count) for count, hide in zip(counts, hidden, strict=True)]


MOST_FINDINGS, MOST_CATEGORIES, MOST_CLASSES = 30, 6, 6
CHOSEN = "by the analyst's choice"


def outline(cohort: Cohort) -> dict[str, Any]:
    """A count that is withheld is None. Where `cohort` is an even sample, these are of all the
    predictions, and `sample` is its own size."""
    sample, cohort = cohort, _whole(cohort)
    left_out = {
        name: CHOSEN if "--" in why else why for name, why in cohort.columns_left_out.items()
    }
    hidden = withheld_classes(cohort)
    return {
        "files": [PurePath(source).name for source in cohort.sources],
        "patients": cohort.patients,
        "records": len(cohort),
        "groups": len(set(sample.groups.tolist())),
        "sample": sample.whole and {"patients": sample.patients, "records": len(sample)},
        "has_ids": bool(cohort.table.records["id"].is_not_null().any()),
        # The first and the last day are each one patient's.
        "period": cohort.period and [f"{day:%Y-%m}" for day in cohort.period],
        "timezone": cohort.options.timezone,
        "label": cohort.options.label,
        "positive": getattr(cohort.labels, "positive", []),
        "follow_up": _follow_up(cohort.labels, is_withheld=bool(hidden.any())),
        "class_counts": shown(cohort.labels.counts, hidden),
        "cases": None if cohort.labels.classes or hidden.any() else sample.cases,
        "class_patients": shown(patients_by_class(cohort), hidden),
        "rows_left_out": {
            why.replace("--", ""): count if count >= FEWEST_PATIENTS else None
            for why, count in cohort.rows_left_out.items()
        },
        "rare_findings": len(cohort.rare),
        "columns_left_out": by_reason(left_out),
    }


def _whole(cohort: Cohort) -> Cohort:
    if (whole := cohort.whole) is None:
        return cohort
    return replace(cohort, table=whole.table, labels=whole.labels, groups=whole.groups)


def _follow_up(labels: Labels, *, is_withheld: bool) -> dict[str, Any] | None:
    """How the records with no event within the horizon divide."""
    if not isinstance(labels, FollowUpLabels):
        return None
    follow_up, day = labels.follow_up, labels.horizon_days
    competing = (follow_up.ends == COMPETING) & (follow_up.days <= day)
    censored = ~follow_up.is_known(day)
    counts = np.array(
        [competing.sum(), censored.sum(), labels.counts[0] - (competing | censored).sum()]
    )
    sizes = shown(counts, withheld(is_small(counts), counts) | is_withheld)
    return {
        **dict(zip(("competing", "censored", "free"), sizes, strict=True)),
        "competing_labels": labels.competing,
        "risk": None if is_withheld else round(follow_up.incidence(day), 3),
    }


def by_outcome(
    cohort: Cohort, vocabulary: Vocabulary, encoded: Encoded, first: Sequence[str]
) -> dict[str, Any]:
    """The findings named `first`, then the commonest, in each of the largest classes."""
    counts, wanted = cohort.labels.counts, set(map(normalise, first))
    large = np.flatnonzero(~withheld_classes(cohort) & (counts > 0))
    classes = np.sort(large[np.argsort(-counts[large], kind="stable")[:MOST_CLASSES]])
    findings = sorted(
        enumerate(vocabulary.findings),
        key=lambda each: (normalise(each[1].name) not in wanted, -sum(each[1].shares)),
    )[: MOST_FINDINGS if len(classes) else 0]
    records, tokens = np.nonzero(encoded.bags.mask)[0], encoded.bags.tokens[encoded.bags.mask]
    stated = [
        reading and reading.instance and reading.instance.value for reading in encoded.readings
    ]
    numbers = np.array([value if isinstance(value, int | float) else np.nan for value in stated])
    rows = []
    for index, finding in findings:
        start, stop = vocabulary.first_tokens[index : index + 2]
        own = (start <= tokens) & (tokens < stop)
        values = np.full(len(cohort), np.nan)
        values[records[own]] = (
            numbers[encoded.in_bags[own]] if finding.knots else tokens[own] - start
        )
        for name, cells in (_amounts if finding.knots else _answers)(cohort, finding, values):
            rows.append({"finding": name, "cells": [cells[name] for name in classes]})
    hidden = withheld_classes(cohort)
    return {
        "classes": classes.tolist(),
        "patients": shown(patients_by_class(cohort), hidden),
        "records": shown(counts, hidden),
        "findings": len(findings),
        "rows": rows,
    }


Rows = Iterator[tuple[str, list[dict[str, float] | None]]]


def _amounts(cohort: Cohort, finding: Finding, values: Array) -> Rows:
    """Means, since a median or a range is one patient's value."""
    recorded = ~np.isnan(values)
    enough = patients_by_class(cohort, recorded) >= FEWEST_PATIENTS
    parts = (values[recorded & (cohort.y == each)] for each in range(len(enough)))
    yield (
        f"{finding.name}, {finding.unit}" if finding.unit else finding.name,
        [
            {"mean": _rounded(part.mean()), "sd": _rounded(part.std(ddof=1))} if show else None
            for part, show in zip(parts, enough, strict=True)
        ],
    )
    if not recorded.all():
        yield from _counts(cohort, {f"{finding.name}: not recorded": ~recorded})


def _answers(cohort: Cohort, finding: Finding, values: Array) -> Rows:
    names = [*finding.states, *finding.categories]
    commonest = np.sort(np.argsort(finding.shares, kind="stable")[-MOST_CATEGORIES:])
    levels = {f"{finding.name}: {names[each]}": values == each for each in commonest}
    if names == ["present"]:
        levels = {finding.name: values == 0}
    elif finding.categories and np.isnan(values).any():
        levels[f"{finding.name}: not recorded or rare"] = np.isnan(values)
    yield from _counts(cohort, levels)


def _counts(cohort: Cohort, levels: dict[str, Array]) -> Rows:
    totals = cohort.labels.counts
    counts = np.array(
        [np.bincount(cohort.y[own], minlength=len(totals)) for own in levels.values()]
    )
    hidden = np.array(
        [
            is_small(patients_by_class(cohort, own)) | is_small(patients_by_class(cohort, ~own))
            for own in levels.values()
        ]
    )
    # A column adds up to its class, and a row to the finding's share, which is also shown.
    for _ in range(2):
        hidden = np.array(list(map(withheld, hidden.T, counts.T))).T
        hidden = np.array(list(map(withheld, hidden, counts)))
    for name, row, hide in zip(levels, counts, hidden, strict=True):
        cells = zip(shown(row, hide), np.maximum(totals, 1).tolist(), strict=True)
        yield name, [None if n is None else {"count": n, "share": n / total} for n, total in cells]


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
