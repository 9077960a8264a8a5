"""Columns of times, placed on the hospital's clock. This is the one place that reads them.

A result or a diagnosis may reach the record long after its own time. A model that is trained as if
it were known at once will do worse live than in its report.

    [events."labs.csv"]
    time = "taken"
    recorded = "reported"          # It counts from the later of the two. A blank one is not late.

    [lag_hours]                    # By code or prefix: how long after its time it is known.
    "DIAGNOSIS//*" = 72

An event is then a finding, an index event or a reason to be predicted for only once it is known,
and the look-back runs to that time. Stays, outcomes and the "hours since" a result go by the
event's own time. A version applies its `[lag_hours]` to requests too.

Some datasets count time from each patient's own origin. Give each such file `time_unit =
"minutes"`, `"hours"` or `"days"` under `[events]`. A Parquet column of durations needs none. `--at`
then takes the same unit, and `score` writes each origin as 1970-01-01. Such files cannot be read
beside ones with dates, or be run live.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Literal

import polars as pl

from aminet import text
from aminet.arrays import Array
from aminet.dates import last_day, mid_span, shown_order, typed_time
from aminet.errors import TableError
from aminet.model.options import TimeUnit
from aminet.time import DAY, FIRST, HOUR, LAST, UTC_CLOCK, Clock, instant, wall_of
from training.sources.cells import as_text, each

# `start` and `time` are the two ends of a `Time`. A time at midnight may only be a date that a
# program saved so, and that day's span comes with it.
TIME_COLUMNS = ("start", "time", "day_start", "day_end")
# `wall` is as `wall_of` gives it, and `offset` is null for a bare time.
_WRITTEN = pl.Schema({"wall": pl.Int64, "offset": pl.Int64, "is_date": pl.Boolean})
_UNITS = {"minutes": HOUR // 60, "hours": HOUR, "days": DAY}
_BLANK = text.MISSING | text.MISSING_NUMBER | {"nat"}
_ISO = "%Y-%m-%d %H:%M:%S%.f"
_LONGEST = 200 * 365 * DAY  # From a patient's own origin.
_WALL, _OFFSET = pl.col("wall"), pl.col("offset")

Kind = Literal["bare", "placed", "relative"]


class TimeReader:
    """It stops as soon as it has met times that cannot be compared with each other."""

    def __init__(self, timezone: str | None) -> None:
        self.clock = Clock(timezone)
        self.met: dict[Kind, str] = {}  # Where each kind was first met.
        self.has_short_years = False  # Whether a birth's year had two digits.

    def note(self, kind: Kind, place: str) -> None:
        met = self.met
        met.setdefault("placed" if kind == "bare" and self.clock.name else kind, place)
        if "relative" in met and (other := met.get("bare") or met.get("placed")):
            raise TableError(
                f"{met['relative']} counts time from each patient's own origin, and {other} goes "
                "by the calendar. Give all times in one way."
            )
        if "bare" in met and "placed" in met:
            raise TableError(
                f"{met['bare']} has times with no offset, which cannot be compared with "
                f"{met['placed']}. Name their zone with --timezone, such as America/Chicago or UTC."
            )

    def read(
        self,
        cells: pl.Series,
        place: str,
        date_format: str | None = None,
        *,
        timezone: str | None = None,
        unit: TimeUnit | None = None,
        is_birth: pl.Series | None = None,
        whole_days: bool = False,
    ) -> pl.DataFrame:
        """`TIME_COLUMNS`, `is_blank`, and the `day` that was written, for each cell.

        A time that cannot be read is null.

        Args:
            timezone: This file's own.
            is_birth: By cell. A birth's hour moves no age, so it needs no zone.
            whole_days: Whether a year or a month alone is too vague to be read.
        """
        if unit or cells.dtype == pl.Duration:
            times = self._relative(cells, place, unit)
        else:
            clock = Clock(timezone) if timezone else self.clock
            if is_birth is not None and is_birth.any() and not cells.dtype.is_temporal():
                cells = as_text(cells)
                cells = each(cells.set(~is_birth, None), mid_span).zip_with(is_birth, cells)
                self.has_short_years |= "%y" in (date_format or "")
            written = _written(cells, date_format, clock, whole_days)
            # Midnight may be a date, and a date is compared by the day.
            timed = written.filter(_WALL % DAY != 0, True if is_birth is None else ~is_birth)
            if timed["offset"].has_nulls():
                self.note("placed" if timezone else "bare", place)
            if timed["offset"].count():
                self.note("placed", place)
            times = _placed(written, clock)
        unread = as_text(cells.filter(times["time"].is_null()))
        blank = each(unread, lambda cell: text.normalise(cell) in _BLANK, pl.Boolean)
        is_blank = times["time"].is_null()
        return times.with_columns(is_blank=is_blank.scatter(is_blank.arg_true(), blank))

    def _relative(self, cells: pl.Series, place: str, unit: TimeUnit | None) -> pl.DataFrame:
        self.note("relative", place)
        if cells.dtype == pl.Duration or unit is None:
            lengths = cells.dt.total_microseconds()
        else:
            numbers = each(
                as_text(cells), lambda cell: text.number(text.normalise(cell)), pl.Float64
            )
            lengths = (numbers * _UNITS[unit]).round().cast(pl.Int64, strict=False)
        time, none = pl.when(lengths.abs() < _LONGEST).then(lengths), pl.lit(None, pl.Int64)
        return pl.select(
            start=time, time=time, day_start=none, day_end=none, day=none.cast(pl.Date)
        )


def _written(
    cells: pl.Series, date_format: str | None, clock: Clock, whole_days: bool
) -> pl.DataFrame:
    cell, none = pl.col("cell"), pl.lit(None, pl.Int64)
    if isinstance(cells.dtype, pl.Datetime | pl.Date):
        is_date, wall = cells.dtype == pl.Date, cell.cast(pl.Datetime("us")).dt.epoch("us")
        offset = none
        if getattr(cells.dtype, "time_zone", None):
            offset = (cell.dt.base_utc_offset() + cell.dt.dst_offset()).dt.total_microseconds()
        wall = pl.when(wall.is_between(FIRST, LAST)).then(wall + offset.fill_null(0))
        return cells.to_frame("cell").select(wall=wall, offset=offset, is_date=is_date)

    # Nearly every file is in ISO 8601, which Polars reads far faster than a cell at a time.
    cells = as_text(cells).str.strip_chars().replace("", None)
    ending = r"(?:Z|(?<sign>[+-])(?<hours>[01]\d):(?<minutes>[0-5]\d))$"
    has_offset = cell.str.contains(r":[\d.]+" + ending)
    iso = pl.when(cell.str.contains(r"^[12]\d{3}-") & (not date_format)).then(cell)
    bare = pl.when(has_offset).then(iso).str.replace(ending, "").fill_null(iso)
    parts = cells.to_frame("cell").select(
        pl.when(has_offset).then(cell).str.extract_groups(ending).struct.unnest(),
        has_offset=has_offset,
        time=bare.str.replace("T", " ").str.to_datetime(_ISO, time_unit="us", strict=False),
        day=iso.str.to_date("%Y-%m-%d", strict=False).cast(pl.Datetime("us")),
    )
    hours, minutes = (pl.concat_str("sign", name).cast(pl.Int64) for name in ("hours", "minutes"))
    found = parts.select(
        wall=pl.coalesce("time", "day").dt.epoch("us"),
        offset=pl.when("has_offset").then((hours * HOUR + minutes * HOUR // 60).fill_null(0)),
        is_date=pl.col("time").is_null(),
    )
    if not len(rows := (found["wall"].is_null() & cells.is_not_null()).arg_true()):
        return found
    rest = cells.gather(rows)
    form = date_format or shown_order(rest.unique())

    def read(cell: str) -> dict[str, int | None] | None:
        when = None if whole_days else last_day(cell)
        when = when or typed_time(cell, form, clock) or typed_time(cell, None, clock)
        if when is None:
            return None
        if not isinstance(when, datetime):
            return {"wall": UTC_CLOCK.place(when).start, "offset": None, "is_date": True}
        offset = wall_of(when) - instant(when) if when.tzinfo else None
        return {"wall": wall_of(when), "offset": offset, "is_date": False}

    others = each(rest, read, pl.Struct(_WRITTEN)).struct.unnest()
    return pl.DataFrame([column.scatter(rows, others[column.name]) for column in found])


def _placed(written: pl.DataFrame, clock: Clock) -> pl.DataFrame:
    bare, local = _WALL, _WALL
    if clock.name:
        bare, local = applied(clock.instants, _WALL), applied(clock.walls, _WALL - _OFFSET)
    midnight = pl.coalesce(pl.when(wall % DAY == 0).then(wall // DAY) for wall in (_WALL, local))
    days = written.select(
        "is_date",
        day=(_WALL // DAY).cast(pl.Date),
        moment=pl.coalesce(_WALL - _OFFSET, bare),
        day_start=applied(lambda numbers: clock.days(numbers).starts, midnight),
        day_end=applied(lambda numbers: clock.days(numbers).ends, midnight),
    )
    return days.select(
        start=pl.when("is_date").then("day_start").otherwise("moment"),
        time=pl.when("is_date").then("day_end").otherwise("moment"),
        day_start="day_start",
        day_end="day_end",
        day="day",
    )


def as_dates(where: pl.Expr | bool = True) -> dict[str, pl.Expr]:
    """`start` and `time`, with midnight as its whole day."""
    return {
        own: pl.coalesce(pl.when(where).then(day), own)
        for own, day in (("start", "day_start"), ("time", "day_end"))
    }


def applied(function: Callable[..., Array], *columns: pl.Expr) -> pl.Expr:
    """One of a `Clock`'s functions of arrays, on the rows that have no null."""

    def of(given: Sequence[pl.Series]) -> pl.Series:
        frame = pl.select(column.alias(str(place)) for place, column in enumerate(given))
        rows = frame.with_row_index().drop_nulls()
        found = function(*(column.to_numpy() for column in rows.drop("index")))
        return pl.Series(dtype=pl.Int64).clear(len(frame)).scatter(rows["index"], found)

    return pl.map_batches(columns, of, pl.Int64)


def day_of(instants: pl.Expr, times: TimeReader) -> pl.Expr:
    """On the hospital's calendar. Null where time is counted from each patient's own origin."""
    days = (applied(times.clock.walls, instants) // DAY).cast(pl.Date)
    return pl.when("relative" not in times.met).then(days)
