"""A table with a feature vector in each row, and a column that gathers the rows into bags.

For classic multiple-instance data, such as Musk, give `--bag COLUMN`. Each row is then one
instance, that column names its bag, and every other feature is a number.

Features are standardised within the training fold. Sparse ones share one scale. A bag may have
5,000 instances, and a table 200 million cells. `ami-net-plus-taught` and `ami-net-plus-paper`
cannot read such bags.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from aminet import text
from aminet.arrays import Array
from aminet.delimited import UNNAMED
from aminet.errors import TableError, listed
from training.address import Location
from training.cohort.cohort import Cohort, check_classes, read_labelled
from training.cohort.duplicates import find_groups
from training.cohort.kinds import counts_rows
from training.cohort.table import Table
from training.options import CohortOptions

MAX_INSTANCES = 5000
MAX_CELLS = 200_000_000


@dataclass(frozen=True)
class VectorBags:
    instances: Array  # (instance, feature), bag after bag; NaN where not recorded
    sizes: Array
    cohort: Cohort  # A record for each bag: its label, patient and group.

    def summary(self) -> Iterator[str]:
        cohort = self.cohort
        names = cohort.labels.classes or ["negative", "positive"]
        counts = (f"{n:,} {name}" for name, n in zip(names, cohort.labels.counts, strict=True))
        yield f"Read {', '.join(cohort.sources)}"
        yield (
            f"{len(cohort):,} bags ({', '.join(counts)}), of {len(self.instances):,} instances "
            f"with {self.instances.shape[1]:,} features"
        )
        for reason, count in cohort.rows_left_out.items():
            yield f"Rows left out, {reason}: {count:,}"
        for name, reason in cohort.columns_left_out.items():
            yield f"Column left out, {reason}: {name!r}"


def read_vector_bags(paths: Sequence[Location], options: CohortOptions, bag: str) -> VectorBags:
    if options.encounter or options.long:
        raise TableError("--bag cannot be used with --encounter or --long.")
    try:
        cohort, _ = read_labelled(paths, options.model_copy(update={"encounter": bag}))
    except TableError as error:
        raise TableError(str(error).replace("--encounter", "--bag")) from None
    table = cohort.table
    if cohort.rows_left_out["no label"]:
        raise TableError(
            f"{', '.join(cohort.sources)}: {cohort.rows_left_out['no label']:,} rows have no "
            f"{options.label!r}. Give every row its bag's label, so that no bag loses instances."
        )
    if (unbagged := table.records["encounter"].is_null()).any():
        raise TableError(f"{table.place(unbagged.arg_true()[0])}: {bag!r} is empty.")
    # Two files, or two patients, may each have a bag 1.
    patient = pl.col("id") if options.id else pl.lit("")
    key = pl.struct("source", patient.alias("patient"), "encounter")
    rows = table.records.with_row_index("row").select(pl.col("row").min().over(key))
    firsts, bag_of, sizes = np.unique(rows["row"], return_inverse=True, return_counts=True)
    if (differs := cohort.y != cohort.y[firsts][bag_of]).any():
        raise TableError(
            f"{table.place(int(differs.argmax()))}: its label differs from that of its bag's "
            "first row. Give every row its bag's label."
        )
    if sizes.max() > MAX_INSTANCES:
        place = table.place(int(firsts[sizes.argmax()]))
        raise TableError(f"{place}: its bag has more than {MAX_INSTANCES:,} instances.")
    matrix, left_out = _numbers(table, options)
    instances = matrix[np.argsort(bag_of, kind="stable")]
    seen: dict[bytes, int] = {}
    bags = np.split(instances, np.cumsum(sizes)[:-1])
    alike = [seen.setdefault(b"".join(sorted(map(bytes, bag))), len(seen)) for bag in bags]
    cohort = cohort[np.isin(np.arange(len(cohort)), firsts)]
    groups = find_groups(np.array(alike), cohort.table.records["id"])
    roles = {n: r.replace("encounter", "bag") for n, r in cohort.columns_left_out.items()}
    cohort = replace(cohort, groups=groups, columns_left_out=roles | left_out)
    check_classes(cohort)
    return VectorBags(instances, sizes, cohort)


def _numbers(table: Table, options: CohortOptions) -> tuple[Array, dict[str, str]]:
    """The table as a matrix, and why any column is not in it."""
    missing = text.MISSING | text.MISSING_NUMBER | set(map(text.normalise, options.missing))
    keys = {name: text.normalise(name) for name in {name for name, _, _ in table.statements}}
    columns = {key: index for index, key in enumerate(sorted(set(keys.values())))}
    if len(table) * len(columns) > MAX_CELLS:
        raise TableError(f"--bag takes at most {MAX_CELLS:,} cells.")
    values = np.full(len(table.statements), np.nan, np.float32)
    cells: dict[str, dict[str, int]] = {name: {} for name in keys}
    for index, count in enumerate(table.counts().tolist()):
        name, _, cell = statement = table.statements[index]
        if not count or (normalised := text.normalise(str(cell))) in missing:
            continue
        value = text.number(normalised)
        value = text.yes_no(normalised) if value is None else value
        if value is None or abs(value) > 1e30:
            raise TableError(
                f"{table.place_of(statement)}: {cell!r} in {name!r} cannot be read as a number. "
                "With --bag every feature is one: use --drop for other columns."
            )
        values[index], cells[name][normalised] = value, count
    left_out = {
        name: "row numbers or identifiers"
        for name, seen in cells.items()
        if name.startswith(UNNAMED.partition("{")[0]) or counts_rows(seen)
    }
    kept = sorted({columns[keys[name]] for name, seen in cells.items() if seen})
    kept = [index for index in kept if index not in {columns[keys[name]] for name in left_out}]
    if not kept:
        raise TableError(f"No column is a feature. Left out: {listed(left_out)}.")
    matrix = np.full((len(table), len(columns)), np.nan, np.float32)
    column_of = np.array([columns[keys[name]] for name, _, _ in table.statements])
    matrix[table.rows, column_of[table.statement_ids]] = values[table.statement_ids]
    return matrix[:, kept], left_out
