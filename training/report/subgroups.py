"""Performance within the groups of patients that the user chose."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from aminet import text
from aminet.arrays import Array
from aminet.metrics.small_cells import FEWEST_SHOWN, MOST_LEVELS, NOT_RECORDED, is_small, withheld
from training.cohort.cohort import Cohort
from training.cohort.table import Table
from training.cohort.vocabulary import shared_value
from training.report.participants import patients_by_class
from training.validation import metrics
from training.validation.held_out import HeldOut
from training.validation.scorecards import scorecard


def subgroups(cohort: Cohort, held: HeldOut, names: Sequence[str]) -> list[dict[str, Any]]:
    rows = []
    for name in names:
        levels = dict(_levels(cohort, name))
        patients = np.array([patients_by_class(cohort, chosen) for chosen in levels.values()])
        # An event's rate gives its count, and the other levels' rates give the last one's.
        few_events = (is_small(patients).sum(axis=1) > 0) & (not cohort.labels.classes)
        hidden = withheld(few_events, patients.sum(axis=1))
        for index, (level, chosen) in enumerate(levels.items()):
            if len(np.unique(cohort.table.patients[chosen])) >= FEWEST_SHOWN:
                statistics = scorecard(cohort.labels[chosen], held[chosen]).subgroup_statistics()
                if few_events[index]:
                    statistics = {"mean_probability": statistics["mean_probability"]}
                elif hidden[index]:
                    statistics.pop("observed_rate", None)
                figures = metrics.estimate(statistics, cohort.groups[chosen], seed=0)
                rows.append({"name": name, "level": level, "records": int(chosen.sum()), **figures})
    return rows


def _levels(cohort: Cohort, name: str) -> Iterator[tuple[str, Array]]:
    values = group_cells(cohort.table, name, cohort.options.missing)
    return levels_of(cohort, name, values, cohort.table.patients)


def group_cells(table: Table, name: str, missing: Sequence[str]) -> Array:
    """(record,) the folded cells. A history states a sex as a finding, such as "Sex: female"."""
    values = table.cells_of(name, missing)
    if text.fold(name) == "sex" and not values.any():
        for finding in {said for said, _, _ in table.statements if said.startswith("Sex: ")}:
            values[table.cells_of(finding, missing) == "present"] = finding.removeprefix("Sex: ")
    return values


def levels_of(
    cohort: Cohort, name: str, values: Array, patients: Array
) -> Iterator[tuple[str, Array]]:
    """A column's commonest values or, if it holds many numbers, its thirds.

    `values`, its cells, and `patients` are (record,), and may be of more records than `cohort`.
    """
    key = text.fold(name)
    if set(values.tolist()) == {"present", ""}:  # A listed finding, which others simply lack.
        yield "yes", values != ""
        yield "no", values == ""
        return
    values = np.where(values == "", NOT_RECORDED, values)
    counts = Counter(values.tolist())
    numbers = {cell: parsed[0] for cell in counts if (parsed := text.quantity(cell))}
    is_numeric = numbers.keys() >= counts.keys() - text.MISSING_NUMBER - {NOT_RECORDED}
    is_code = key in cohort.columns and cohort.columns[key].kind == "category"
    if len(numbers) <= MOST_LEVELS or not is_numeric or is_code:
        for cell, _ in sorted(counts.most_common(MOST_LEVELS)):
            yield cell, values == cell
        return
    amounts = np.array([numbers.get(cell, np.nan) for cell in values])
    known = ~np.isnan(amounts)
    held = pl.DataFrame([amounts[known], patients[known]]).unique().to_series().sort().to_numpy()
    thirds = np.quantile(amounts[known], [1 / 3, 2 / 3], method="nearest")
    low, high = (shared_value(cut, held) for cut in thirds.tolist())
    yield f"up to {low:g}", amounts <= low
    yield f"over {low:g}, up to {high:g}", (amounts > low) & (amounts <= high)
    yield f"over {high:g}", amounts > high
    yield NOT_RECORDED, ~known
