"""A patient's stays, from the events that start and end them."""

from collections.abc import Collection

import polars as pl

from training.data.history.form import Problems
from training.data.history.study.frames import NEVER, dated, nearest

_TIME, _END = pl.col("time"), pl.col("end")


def find_stays(
    events: pl.DataFrame, starts: Collection[str], ends: Collection[str] | None, problems: Problems
) -> pl.DataFrame:
    """Each has its start event's `time`, `start`, `source` and `line`, and an `end`, which is
    `NEVER` while it is open. With no `ends`, that is the start event's own."""
    stays = dated(events, starts)
    if ends is not None:
        ended = dated(events, ends)
        # One row of a table may give both, and then they belong together.
        row = ["subject", "source", "line"]
        own = ended.group_by(row).agg(own=_TIME.max())
        stays = stays.join(own, row, "left")
        following = nearest(stays, ended, "time", _TIME, ">", to=_TIME)
        stays = stays.with_columns(end=pl.coalesce("own", following))
    is_reversed = pl.col("start") > _END
    stays = problems.without(stays, is_reversed.fill_null(False), "stays end before they start")
    stays = stays.with_columns(_END.fill_null(NEVER)).sort("subject", "time", "end", "line")
    stays = stays.unique(["subject", "time"], keep="last", maintain_order=True)
    # The earlier stay goes on, since nothing later may decide who was predicted for.
    overlaps = (_END.cum_max().shift().over("subject") > _TIME).fill_null(False)
    stays = stays.with_columns(overlaps=overlaps).with_columns(number=(~overlaps).cum_sum())
    stays = stays.with_columns(_END.max().over("number"))
    what = "stays overlap an earlier one that has not ended. They count as part of that"
    stays = problems.without(stays, pl.col("overlaps"), what)
    return stays.select("subject", "source", "line", "time", "start", "end")
