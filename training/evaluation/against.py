"""The score in use today, which `--against` names, as a number for each record."""

import numpy as np

from service.inference.findings.bags import Array
from service.inference.findings.vocabulary import History, Vocabulary
from service.inference.history.interpreter import key_of
from service.parsing import text
from service.parsing.errors import TableError
from training.data.cohort import Cohort
from training.data.table import Table


def scores_in(table: Table, name: str, history: History | None, missing: list[str]) -> Array:
    """(record,) the column's number or the code's last value, and NaN where there is none."""
    cells = table.cells_of(_stated_as(name, history), missing)
    numbers = {cell: _number(cell, name) for cell in set(cells.tolist())}
    return np.array([numbers[cell] for cell in cells], float)


def cohort_scores(cohort: Cohort, name: str | None, history: History | None) -> Array | None:
    """None without a `name`, or where it is a version's and these files lack it."""
    if not name:
        return None
    if cohort.labels.classes:
        raise TableError("--against compares risks of one event. Name its labels with --positive.")
    scores = scores_in(cohort.table, name, history, cohort.options.missing)
    if len(np.unique(scores[~np.isnan(scores)])) > 1:
        return scores
    if "against" in cohort.inherited:
        return None
    raise TableError(
        f"--against: no column or code {name!r} has values that differ between predictions."
    )


def is_finding(name: str, vocabulary: Vocabulary) -> bool:
    """Only a saved model can have been trained on the score that it is compared with."""
    own = text.fold(_stated_as(name, vocabulary.history))
    return any(text.fold(finding.name) == own for finding in vocabulary.findings)


def _stated_as(name: str, history: History | None) -> str:
    for concept in history.concepts if history else ():
        if not concept.is_clock and key_of(name) in map(key_of, (concept.name, *concept.codes)):
            return next((part.name for part in concept.parts if part.summary == "last"), name)
        if len(concept.parts) > 1 and key_of(name) in map(key_of, concept.findings):
            raise TableError(f"--against: {name!r} is one summary. Name {concept.name!r} itself.")
    return name


def _number(cell: str, name: str) -> float:
    if not cell or cell in text.MISSING_NUMBER:
        return np.nan
    if parsed := text.quantity(cell):
        return parsed[0]
    if (answer := text.yes_no(cell)) is not None:
        return float(answer)
    raise TableError(
        f"--against: {name!r} holds {cell!r}, which is no number. Give it one with --codes, or "
        "name it with --missing."
    )
