"""Performance by sex, age and time in the stay, and in the groups that the user chose."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aminet import text
from aminet.arrays import Array
from aminet.codes import SEX_COLUMNS, sex_stated_by
from aminet.metrics.intervals import estimate
from aminet.metrics.subgroups import (
    disclosable,
    levels_of,
)
from training.cohort.cohort import Cohort
from training.cohort.table import Table
from training.report.participants import patients_by_class
from training.validation.held_out import HeldOut
from training.validation.scorecards import scorecard


def levels_by_name(cohort: Cohort, names: Sequence[str]) -> dict[str, dict[str, Array]]:
    """For each column, its levels' masks over the records."""
    table, missing = cohort.table, cohort.options.missing
    return {
        name: dict(
            levels_of(group_cells(table, name, missing), table.patients, cohort.kind_of(name), name)
        )
        for name in names
    }


def subgroups(cohort: Cohort, held: HeldOut, names: Sequence[str]) -> list[dict[str, Any]]:
    rows, table = [], cohort.table
    for name, levels in levels_by_name(cohort, names).items():
        sizes = np.array([len(np.unique(table.patients[chosen])) for chosen in levels.values()])
        events = (
            None
            if cohort.labels.classes
            else [patients_by_class(cohort, c).tolist() for c in levels.values()]
        )
        for (level, chosen), is_shown in zip(
            levels.items(), disclosable(sizes, events), strict=True
        ):
            if is_shown:
                statistics = scorecard(cohort.labels[chosen], held[chosen]).subgroup_statistics()
                statistics = {key: own for key, own in statistics.items() if is_shown(key)}
                figures = estimate(statistics, cohort.groups[chosen], seed=0)
                rows.append({"name": name, "level": level, "records": int(chosen.sum()), **figures})
    return rows


def group_cells(table: Table, name: str, missing: Sequence[str]) -> Array:
    """(record,) the normalised cells. A history states a sex as a finding."""
    values = table.cells_of(name, missing)
    if text.normalise(name) in SEX_COLUMNS and not values.any():
        for finding in filter(sex_stated_by, {said for said, _, _ in table.statements}):
            values[table.cells_of(finding, missing) == "present"] = sex_stated_by(finding)
    return values
