"""The files of --at, which list the predictions.

In place of `[index]`, give `--at FILE` with a row for each prediction: `subject_id`,
`prediction_time` and, for training, `boolean_value`. `[outcome]` may stand in for those labels.
`--at` may be a folder of parts, and may repeat.

If the columns have other names, give `--id`, `--date`, `--label` or `--follow-up`. Further columns
are not findings, but `--subgroups` and `--folds-by` can use them.

`score` keeps the order of `--at`. Without it, each patient's rows are together and in order of
time, but patients may come in any order. Known outcomes are in `boolean_value`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from aminet.errors import TableError, listed
from aminet.text import normalise, yes_no
from training.cohort.labels import is_among
from training.cohort.reader import Provenance
from training.cohort.rows import exclusions
from training.cohort.table import Table
from training.cohort.table_reader import TableReader
from training.options import CohortOptions
from training.sources.atlas import COHORT_COLUMNS, cohorts_in, is_cohort_table
from training.sources.cells import each
from training.sources.history import files_in, is_table
from training.sources.meds import SPLIT
from training.sources.source import File, Problems, header_of, rows_of, whole
from training.sources.times import TimeReader


def without_split_rules(options: CohortOptions) -> dict[str, Any]:
    """Changes to the options, for reading a file that lacks the column."""
    rules = zip(options.exclude, exclusions(options), strict=True)
    changes: dict[str, Any] = {
        "exclude": [rule for rule, (name, _) in rules if normalise(name) != SPLIT]
    }
    if normalise(getattr(options, "folds_by", None) or "") == SPLIT:
        changes["folds_by"] = None
    return changes


def with_splits(
    table: Table,
    splits: Mapping[str, str],
    options: CohortOptions,
    provenance: Provenance,
) -> Table:
    """With --exclude applied to each record's split, which is stated if a report needs it.

    An `inherited` --exclude is not: the splits that training left out are there to be evaluated.
    """
    rules = [] if "exclude" in options.inherited else exclusions(options)
    excluded = [values for name, values in rules if normalise(name) == SPLIT]
    if excluded and not splits:
        raise TableError(f"--exclude {SPLIT}: the history has no metadata/subject_splits.parquet.")
    if not splits:
        return table
    split = whole(pl.col("id")).replace_strict(splits, default=None, return_dtype=pl.String)
    cells, known = table.records.select(split).to_series(), sorted(set(splits.values()))
    for values in excluded:
        if strange := [v for v in values if normalise(v) not in map(normalise, known)]:
            raise TableError(f"--exclude: no split {listed(strange)}. There are {listed(known)}.")
        reason = pl.when(is_among(cells, values)).then(pl.lit(f"excluded by {SPLIT}"))
        records = table.records.with_columns(excluded=pl.coalesce("excluded", reason))
        table = replace(table, records=records)
    provenance.left_out[SPLIT] = (
        f"the patients' splits, {listed(known)} (--exclude {SPLIT}={known[0]}, --folds-by and "
        "--subgroups can use them)"
    )
    if SPLIT not in map(normalise, options.breakdowns):
        return table
    stated = pl.DataFrame({"text": cells}).with_row_index("row").drop_nulls()
    stated = stated.with_columns(name=pl.lit(SPLIT), state=pl.lit("value"))
    return table.beside(Table.of(table.records, stated))


AT_COLUMNS = {"id": "subject_id", "date": "prediction_time", "label": "boolean_value"}


def read_listed(
    options: CohortOptions,
    splits: Mapping[str, str],
    times: TimeReader,
    *,
    labelled: bool,
) -> tuple[Table, Provenance]:
    """Other columns are read only for a report's subgroups. So are `splits`, by patient."""
    given = {role: getattr(options, role) for role in AT_COLUMNS}
    problems = Problems()
    parts = _parts(options, problems)
    header = header_of(parts[0], options, _expected(options))
    _check_one_cohort(parts, options)
    own: dict[str, Any] = {
        role: name
        if name and (role not in options.inherited or normalise(name) in header)
        else AT_COLUMNS[role]
        for role, name in given.items()
    }
    if not labelled:
        own |= {"label": None, "follow_up": None}
    own |= {"keep": ["\0"], "drop": [], "numeric": [], "long": None, "join": False}
    optional = {
        "keep",
        "subgroups",
        "against",
        *{"encounter", "exclude"}.intersection(options.inherited),
    }
    adds_split = bool(splits) and SPLIT not in header
    if adds_split:
        own |= without_split_rules(options)
    reader = TableReader(options.inheriting(optional, **own), provenance=Provenance(times))
    table = reader.read([part.path for part in parts])
    reader.provenance.notes += problems.notes()
    needed = {"id": "no patient id", "date": "no prediction time"}
    lacking = (pl.when(pl.col(c).is_null()).then(pl.lit(why)) for c, why in needed.items())
    records = table.records.with_columns(excluded=pl.coalesce("excluded", *lacking))
    table = replace(table, records=records)
    if adds_split:
        table = with_splits(table, splits, options, reader.provenance)
    return table, reader.provenance


def _check_one_cohort(parts: Sequence[File], options: CohortOptions) -> None:
    """ATLAS keeps a study's targets and its outcomes in one table."""
    ids = {
        id for part in parts if is_cohort_table(part, options) for id in cohorts_in(part, options)
    }
    for name, values in exclusions(options):
        ids -= set(values) if normalise(name) == normalise(COHORT_COLUMNS[0]) else set()
    if len(ids) > 1:
        raise TableError(
            f"--at {parts[0].name} holds the cohorts {listed(sorted(ids))}, which must not be "
            "pooled. Say which is which in the --config, as `cohort = ID` under [index] and "
            "[outcome]."
        )


def has_meds_labels(options: CohortOptions) -> bool:
    """Whether there is an --at with MEDS's column of labels."""
    parts = _parts(options, Problems()) if options.at else []
    label = normalise(AT_COLUMNS["label"])
    return bool(parts) and all(label in header_of(p, options, _expected(options)) for p in parts)


def meds_labels(
    options: CohortOptions,
) -> pl.Series:
    """That column, by row of --at."""
    own = options.model_copy(update={"label": None, "follow_up": None, "exclude": []})
    table, _ = read_listed(own, {}, TimeReader(options.timezone), labelled=True)
    return each(table.records["label"], lambda cell: yes_no(normalise(cell)), pl.Boolean)


def _expected(options: CohortOptions) -> list[str]:
    return [*AT_COLUMNS.values(), *filter(None, (getattr(options, role) for role in AT_COLUMNS))]


def _parts(options: CohortOptions, problems: Problems) -> list[File]:
    """Each file once. A folder's parts may be empty, as where a shard has no eligible patient."""
    parts = []
    for path in options.at:
        if not path.is_dir():
            parts.append(File(path, str(path)))
            continue
        found = files_in(path, str(path))
        if others := [file.name for file in found if not is_table(file)]:
            problems.add(f"files of --at are no tables: {listed(others)}", others[0], len(others))
        tables = filter(is_table, found)
        filled = [f for f in tables if next(rows_of(f, options, _expected(options)), None)]
        if not filled:
            raise TableError(f"--at {path}: the folder has no table with rows.")
        parts += filled
    return list({part.path.resolve(): part for part in parts}.values())
