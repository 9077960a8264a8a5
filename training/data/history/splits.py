"""MEDS's subject_splits, as a column `split` beside the predictions."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from service.parsing.errors import TableError, listed
from service.parsing.text import fold
from training.data.history.form import whole
from training.data.history.meds import SPLIT
from training.data.io.records import exclusions
from training.data.labels import is_among
from training.data.options import CohortOptions
from training.data.reader import Provenance
from training.data.table import Table


def without_split_rules(options: CohortOptions) -> dict[str, Any]:
    """Changes to the options, for reading a file that lacks the column."""
    rules = zip(options.exclude, exclusions(options), strict=True)
    changes: dict[str, Any] = {
        "exclude": [rule for rule, (name, _) in rules if fold(name) != SPLIT]
    }
    if fold(getattr(options, "folds_by", None) or "") == SPLIT:
        changes["folds_by"] = None
    return changes


def with_splits(
    table: Table,
    splits: Mapping[str, str],
    options: CohortOptions,
    inherited: Collection[str],
    met: Provenance,
) -> Table:
    """With --exclude applied to each record's split, which is stated if a report needs it.

    An `inherited` --exclude is not: the splits that training left out are there to be evaluated.
    """
    rules = [] if "exclude" in inherited else exclusions(options)
    excluded = [values for name, values in rules if fold(name) == SPLIT]
    if excluded and not splits:
        raise TableError(f"--exclude {SPLIT}: the history has no metadata/subject_splits.parquet.")
    if not splits:
        return table
    split = whole(pl.col("id")).replace_strict(splits, default=None, return_dtype=pl.String)
    cells, known = table.records.select(split).to_series(), sorted(set(splits.values()))
    for values in excluded:
        if strange := [v for v in values if fold(v) not in map(fold, known)]:
            raise TableError(f"--exclude: no split {listed(strange)}. There are {listed(known)}.")
        reason = pl.when(is_among(cells, values)).then(pl.lit(f"excluded by {SPLIT}"))
        records = table.records.with_columns(excluded=pl.coalesce("excluded", reason))
        table = replace(table, records=records)
    met.left_out[SPLIT] = (
        f"the patients' splits, {listed(known)} (--exclude {SPLIT}={known[0]}, --folds-by and "
        "--subgroups can use them)"
    )
    if SPLIT not in map(fold, options.breakdowns):
        return table
    stated = pl.DataFrame({"text": cells}).with_row_index("row").drop_nulls()
    stated = stated.with_columns(name=pl.lit(SPLIT), state=pl.lit("value"))
    return table.beside(Table.of(table.records, stated))
