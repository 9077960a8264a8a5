"""A patient's stays, from the events that start and end them."""

from collections.abc import Collection

import polars as pl

from service.inference.history.events import DAY
from training.data.history.form import Problems
from training.data.history.study.frames import NEVER, dated, is_date, nearest

_TIME, _END = pl.col("time"), pl.col("end")


def find_stays(
    events: pl.DataFrame, starts: Collection[str], ends: Collection[str] | None, problems: Problems
) -> pl.DataFrame:
    """Each has its start event's `time`, `start`, `source` and `line`, and an `end`, which is
    `NEVER` while it is open. With no `ends`, that is the start event's own."""
    stays = dated(events, starts)
    if ends is not None:
        stays = _with_ends(stays, dated(events, ends), problems)
    is_reversed = pl.col("start") > _END
    stays = problems.without(stays, is_reversed.fill_null(False), "stays end before they start")
    stays = stays.with_columns(_END.fill_null(NEVER)).sort("subject", "time", "end", "line")
    stays = stays.unique(["subject", "time"], keep="last", maintain_order=True)
    # The earlier stay goes on, since nothing later may decide who was predicted for.
    overlaps = (_END.cum_max().shift().over("subject") > _TIME).fill_null(False)
    stays = stays.with_columns(overlaps=overlaps).with_columns(number=(~overlaps).cum_sum())
    stays = stays.with_columns(_END.max().over("number"))
    what = "stays start before an earlier one has ended. Each is joined to that one."
    stays = problems.without(stays, pl.col("overlaps"), what)
    return stays.select("subject", "source", "line", "time", "start", "end")


def _with_ends(stays: pl.DataFrame, ended: pl.DataFrame, problems: Problems) -> pl.DataFrame:
    # One row of a table may give both, and then they belong together.
    row = ["subject", "source", "line"]
    stays = stays.join(ended.group_by(row).agg(own=_TIME.max()), row, "left")
    stays = stays.join(_day_cases(stays, ended), ["subject", "time"], "left")
    following = nearest(stays, ended, "time", _TIME, ">", to=_TIME)
    stays = stays.with_columns(end=pl.coalesce("own", "same_day", following))
    unused = ended.join(stays.select("subject", time=_END), ["subject", "time"], "anti")
    what = "ends of a stay have no start before them, so they end nothing."
    problems.without(unused.sort("source", "line"), pl.lit(True), what)
    return stays


def _day_cases(stays: pl.DataFrame, ended: pl.DataFrame) -> pl.DataFrame:
    """By the `time` of a start that has only a date, the end on the `same_day` that is its own.

    A date does not say which came first. The end is an earlier stay's only if one was going on.
    """
    day = (_TIME // DAY + 1) * DAY - 1
    starts = stays.group_by("subject", day).agg(is_vague=is_date(_TIME).any())
    ends = ended.group_by("subject", day).agg(same_day=_TIME.max())
    days = starts.join(ends, ["subject", "time"], "full", coalesce=True).sort("subject", "time")
    has_start, has_end = pl.col("is_vague").is_not_null(), pl.col("same_day").is_not_null()
    is_open = pl.when(has_start != has_end).then(has_start).forward_fill()
    was_open = is_open.shift().over("subject").fill_null(False)
    return days.filter("is_vague", ~was_open).select("subject", "time", "same_day")
