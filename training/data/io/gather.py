"""Gathers the rows of a long table, or of joined files, into a record per patient and encounter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from service.parsing.errors import TableError, listed
from service.parsing.text import MISSING_NUMBER, fold
from training.data.io.cells import each
from training.data.labels import meanings
from training.data.table import Table

_STATES = {"present": "present", "absent": "absent", "denied": "absent"}
# What R and pandas write in an empty cell. "None" and "-" may be results.
_GAPS = MISSING_NUMBER - {"none", "-"}
VARIES = "varies within a patient's rows"


def gather(
    parts: Sequence[tuple[pl.DataFrame, pl.DataFrame]],
    left_out: dict[str, str],
    notes: list[str],
    aliases: Mapping[str, str],
) -> Table:
    """Each part is a chunk's lines and statements. It adds to `left_out` and `notes`."""
    start, shifted = 0, []
    for part_lines, part in parts:
        shifted.append(part.with_columns(pl.col("row") + start))
        start += len(part_lines)
    lines = pl.concat(part_lines for part_lines, _ in parts).with_row_index("row")
    if len(orphans := lines.filter(pl.col("id").is_null())):
        raise TableError(
            f"{_place(orphans)}: no patient id, so this finding belongs to no one. If an empty "
            "cell means 'as above', name its column with --fill-down."
        )
    lines = _for_each_visit(lines)
    first = pl.col("order").min().over("patient", pl.col("encounter").str.to_lowercase())
    lines = lines.with_columns(first=first)
    lines = lines.with_columns(record=(pl.col("first").rank("dense") - 1).cast(pl.UInt32))
    for role in ("label", "follow_up"):
        lines = _without_gaps(lines, role, ["record"])
    meaning = meanings(lines["label"].unique())
    lines = lines.with_columns(
        meaning=each(lines["label"], lambda cell: str(meaning(cell)) if cell else None)
    )
    versions = pl.col("meaning", "follow_up").drop_nulls().n_unique().over("record")
    disagree = lines.filter(pl.any_horizontal(versions > 1))
    if len(disagree):
        raise TableError(
            f"{_place(disagree)}: this patient's rows have different labels or follow-up. If they "
            "are different visits, name the visit's column with --encounter."
        )
    firsts = pl.col("source", "line", "id", "encounter").first()
    is_excluded = pl.col("excluded").is_not_null().all().over("record", "source")
    records = (
        lines.with_columns(dropped=pl.when(is_excluded).then("excluded"))
        .group_by("record", maintain_order=True)
        .agg(
            firsts,
            pl.col("date", "day").max(),
            pl.col("label", "follow_up", "version", "days").drop_nulls().first(),
            excluded=pl.col("dropped").drop_nulls().first(),
        )
        .sort("record")
        .select(parts[0][0].columns)
    )
    about = lines.filter(pl.col("excluded").is_null()).select(
        "row", "record", "date", "source", "line"
    )
    statements = pl.concat(shifted).join(about, on="row", maintain_order="left")
    statements = statements.with_columns(row=pl.col("record"))
    own, findings = statements.filter("wide"), statements.filter(~pl.col("wide"))
    statements = pl.concat([_per_record(own, left_out), _findings(findings, notes, aliases)])
    places = statements.unique(["name", "state", "text"], keep="first")
    places = places.select("name", "state", "text", "source", "line")
    return replace(Table.of(records, statements), places={r[:3]: r[3:] for r in places.iter_rows()})


def _for_each_visit(lines: pl.DataFrame) -> pl.DataFrame:
    """A file with no encounters, such as one of demographics, holds for all of a patient's."""
    lines = lines.with_columns(order="row", patient=pl.col("id").str.to_lowercase())
    is_general = pl.col("encounter").is_null().all().over("source")
    visits = lines.drop_nulls("encounter").unique(["patient", "encounter"], keep="first")
    general = lines.filter(is_general).drop("encounter")
    general = general.join(
        visits.select("patient", "encounter", at="order"), on="patient", how="left"
    )
    general = general.with_columns(order=pl.coalesce("at", "order")).select(lines.columns)
    return pl.concat([lines.filter(~is_general), general]).sort("order", maintain_order=True)


def _without_gaps(frame: pl.DataFrame, column: str, same: Sequence[str]) -> pl.DataFrame:
    """With null for `NA`, where another of the rows that agree in `same` has a value."""
    is_gap = each(frame[column], lambda cell: fold(cell) in _GAPS, pl.Boolean)
    if not is_gap.any():
        return frame
    has_value = (pl.col(column).is_not_null() & ~pl.col("is_gap")).any().over(same)
    kept = pl.when(~(pl.col("is_gap") & has_value)).then(column)
    return frame.with_columns(is_gap=is_gap).with_columns(kept).drop("is_gap")


def _place(lines: pl.DataFrame) -> str:
    return f"{lines['source'][0]}, line {lines['line'][0]}"


def _per_record(statements: pl.DataFrame, left_out: dict[str, str]) -> pl.DataFrame:
    """A column such as age, the same on each of a patient's rows that has it, is a finding too."""
    statements = statements.unique(["row", "name", "text"], maintain_order=True)
    statements = _without_gaps(statements, "text", ["row", "name"]).drop_nulls("text")
    folded = statements.with_columns(each(statements["text"], fold))
    varying = folded.filter(pl.col("text").n_unique().over("row", "name") > 1)["name"].unique()
    left_out.update(dict.fromkeys(varying, VARIES))
    return statements.filter(~pl.col("name").is_in(varying.to_list()))


def _findings(
    statements: pl.DataFrame, notes: list[str], aliases: Mapping[str, str]
) -> pl.DataFrame:
    """A name that never has a value is a symptom. Of dated repeats, the latest counts."""
    key = each(statements["name"], fold)
    subjects = {fold(alias): fold(name) for alias, name in aliases.items()}
    subject = each(statements["name"], lambda name: subjects.get(fold(name), fold(name)))
    stated = each(statements["text"], lambda cell: _STATES.get(fold(cell)))
    is_value, empty = pl.col("state") == "value", pl.col("text") == ""
    never_valued = is_value & (empty | pl.col("stated").is_not_null()).all().over("key")
    state = pl.when(never_valued).then(pl.col("stated").fill_null("present")).otherwise("state")
    latest = (
        statements.with_columns(key=key, subject=subject, stated=stated)
        .with_columns(state=state)
        .filter(~is_value | ~empty)
        .filter(pl.col("date").eq_missing(pl.col("date").max().over("row", "subject")))
        .with_columns(text=pl.when(is_value).then("text").otherwise(pl.lit("")))
    )
    is_dated, same = pl.col("date").is_not_null(), ("row", "key")
    if len(
        ties := latest.filter(is_dated & (pl.struct("state", "text").n_unique().over(same) > 1))
    ):
        notes.append(
            f"{_place(ties)}: {listed(ties['name'].unique(maintain_order=True))} has different "
            "results at one time. Of such results, the last in the file counts."
        )
    return latest.filter(~is_dated | pl.struct(same).is_last_distinct()).drop(
        "key", "subject", "stated"
    )
