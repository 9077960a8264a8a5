"""Who each row is about, its label and its date, and whether it is left out."""

from collections.abc import Mapping

import polars as pl

from service.parsing import text
from service.parsing.errors import TableError
from training.data.io.cells import TIME, dates, each
from training.data.io.chunk import LINE, Chunk
from training.data.labels import is_among
from training.data.options import CohortOptions


def records_of(chunk: Chunk, columns: Mapping[str, str], options: CohortOptions) -> pl.DataFrame:
    frame, missing = chunk.frame, text.MISSING | set(map(text.fold, options.missing))
    # An id may well be 99, whatever 99 means elsewhere.
    no_id = {word for word in missing if text.number(word) is None}

    def cells(role: str) -> pl.Expr | pl.Series:
        if role not in columns:
            return pl.lit(None, pl.String)
        blank = missing if role in ("label", "follow_up") else no_id
        return each(frame[columns[role]], lambda c: None if text.fold(c) in blank else c.strip())

    roles = {role: cells(role) for role in ("id", "encounter", "label", "follow_up", "version")}
    days = cells("days").cast(pl.Float64, strict=False)
    records = frame.select(source=pl.lit(chunk.source), line=LINE, **roles, days=days)
    if chunk.is_export:
        options = options.model_copy(update={"date_format": None})
    if "date" in columns:
        records = records.hstack(dates(chunk.source, frame, columns["date"], options.date_format))
    elif (options.since or options.until) and not (options.join and options.date):
        raise TableError(f"{chunk.source}: --since and --until need --date COLUMN.")
    else:
        records = records.with_columns(date=pl.lit(None, TIME), day=pl.lit(None, pl.Date))

    reasons, by_key = [pl.lit(None, pl.String)], {text.fold(name): name for name in frame.columns}
    for name, values in exclusions(options):
        if text.fold(name) in by_key:
            unwanted = [*values, *missing] if values == [""] else values
            hit = is_among(frame[by_key[text.fold(name)]], unwanted)
            reasons.append(pl.when(hit).then(pl.lit(f"excluded by {name}")))
    if "date" in columns and (options.since or options.until):
        day = pl.col("day")
        inside = day.is_between(options.since or day, options.until or day)
        reasons.append(pl.when(day.is_null()).then(pl.lit("no date")))
        reasons.append(pl.when(~inside).then(pl.lit("outside the period")))
    return records.with_columns(excluded=pl.coalesce(reasons))


def exclusions(options: CohortOptions) -> list[tuple[str, list[str]]]:
    rules = [rule.partition("=") for rule in options.exclude]
    for name, equals, _ in rules:
        if not equals:
            raise TableError(f"--exclude takes COLUMN=A,B, not {name!r}.")
    return [(name.strip(), values.split(",")) for name, _, values in rules]
