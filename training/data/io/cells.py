"""The service's rules for text, applied to whole columns."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import polars as pl

from service.parsing.dates import in_utc, shown_order, typed_time, unsure_date
from service.parsing.text import MISSING, MISSING_NUMBER, fold
from training.data.io.chunk import LINE

TIME = pl.Datetime("us", "UTC")


def each(column: pl.Series, function: Callable[[str], Any], dtype: Any = pl.String) -> pl.Series:
    """Apply a function once to each distinct cell. A null is passed as an empty cell."""
    if column.is_empty():
        return pl.Series(column.name, dtype=dtype)
    column = column.fill_null("")
    distinct = column.unique()
    results = pl.Series([function(cell) for cell in distinct], dtype=dtype)
    places = column.replace_strict(distinct, range(len(distinct)), return_dtype=pl.UInt32)
    return results.gather(places).alias(column.name)


def dates(source: str, frame: pl.DataFrame, name: str, date_format: str | None) -> pl.DataFrame:
    """`date` is the instant, in UTC. `day` is as the calendar at that place showed it."""
    date_format = date_format or shown_order(frame[name].unique())
    parse = cache(partial(typed_time, date_format=date_format))
    cells = frame[name].str.strip_chars()
    instants = each(cells, lambda c: (t := parse(c)) and in_utc(t), TIME)
    is_given = each(cells, lambda cell: fold(cell) not in MISSING | MISSING_NUMBER, pl.Boolean)
    if len(unread := frame.filter(instants.is_null() & is_given)):
        raise unsure_date(f"{source}, line {unread[LINE][0]}", unread[name][0], name)
    days = each(cells, lambda cell: (time := parse(cell)) and time.date(), pl.Date)
    return pl.DataFrame({"date": instants, "day": days})
