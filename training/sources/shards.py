"""A history on disk, split by patient, so that it is never in memory whole."""

from collections.abc import Callable, Iterable, Mapping
from math import ceil
from pathlib import Path

import numpy as np
import polars as pl

from aminet.codes import BIRTH, canonical, lags
from aminet.time import ALWAYS, Clock
from training.runtime.progress import Progress
from training.sources.cells import each
from training.sources.source import SCHEMA
from training.sources.times import TimeReader, applied, as_dates

BUCKETS = 4096
EVENTS_AT_ONCE = 300_000
_TIME, _CODE = pl.col("time"), pl.col("code")
# So many different midnights, and no other hour, are no chance, even among results on the hour.
FEWEST_MIDNIGHTS = {"code": 3, "source": 2}


def bucket_of(subjects: pl.Expr) -> pl.Expr:
    return (subjects.hash() % BUCKETS).cast(pl.UInt16)


class Shards:
    def __init__(
        self,
        folder: Path,
        parts: Iterable[pl.DataFrame],
        times: TimeReader,
        lag_hours: Mapping[str, float],
        progress: Progress,
        share: float = 1,
    ) -> None:
        """Only about this `share` of the patients is read back."""
        self._files: list[Path] = []
        self._sizes, self._times = (
            np.zeros(ceil(share * BUCKETS) if share < 1 else BUCKETS, np.int64),
            times,
        )
        waiting, lag_of = list[pl.DataFrame](), lags(lag_hours) if lag_hours else None
        for part in parts:
            waiting.append(_complete(part, lag_of))
            self._sizes += np.bincount(waiting[-1]["bucket"], minlength=BUCKETS)[: len(self._sizes)]
            progress.tick(f"{len(self):,} events read")
            if sum(map(len, waiting)) >= EVENTS_AT_ONCE:
                self._write(folder, waiting)
        self._write(folder, waiting or [_complete(pl.DataFrame(schema=SCHEMA), None)])

        self.codes, dated_codes = self._survey("code")
        self.sources, dated_sources = self._survey("source")
        self._holds_dates = _CODE.is_in(dated_codes) | pl.col("source").is_in(dated_sources)
        latest = self.scan().select(pl.max_horizontal("time", "end").max()).collect().item()
        self.latest: int = ALWAYS if latest is None else latest  # The time of the last event.

    def _survey(self, key: str) -> tuple[set[str], list[str]]:
        """All the values of this column, and those whose times are always at midnight."""
        events = pl.scan_parquet(self._files, glob=False)
        is_timed, day = (pl.col("start") == _TIME) & (_TIME != ALWAYS), pl.col("day_start")
        found = events.group_by(key).agg(has_hours=(is_timed & day.is_null()).any())
        every = found.collect(engine="streaming")
        days = events.filter(pl.col(key).is_in(every.remove("has_hours")[key].implode()), is_timed)
        counts = days.select(key, day).unique().group_by(key).len().collect(engine="streaming")
        return set(every[key]), counts.filter(pl.col("len") >= FEWEST_MIDNIGHTS[key])[key].to_list()

    def __len__(self) -> int:
        return int(self._sizes.sum())

    def _write(self, folder: Path, waiting: list[pl.DataFrame]) -> None:
        self._files.append(folder / f"events-{len(self._files)}.parquet")
        # In order of bucket, so that a shard reads only its own row groups.
        events = pl.concat(waiting).sort("bucket")
        events.write_parquet(self._files[-1], compression="lz4", row_group_size=16_384)
        waiting.clear()

    @property
    def ranges(self) -> list[tuple[int, int]]:
        """Each shard's first and last bucket."""
        number = (np.cumsum(self._sizes) - self._sizes) // EVENTS_AT_ONCE
        starts = np.flatnonzero(np.diff(number, prepend=-1)).tolist()
        return list(zip(starts, [n - 1 for n in (*starts[1:], len(self._sizes))], strict=True))

    def scan(self) -> pl.LazyFrame:
        """A code or a file that is always at midnight holds dates, which a program saved so."""
        events = pl.scan_parquet(self._files, glob=False)
        events = events.with_columns(**as_dates(self._holds_dates))
        known = pl.when(
            pl.any_horizontal(pl.col("known", "lag").is_not_null()), _TIME != ALWAYS
        ).then(pl.max_horizontal("known", _TIME + pl.col("lag").fill_null(0)))
        return events.with_columns(known=known).drop("day_start", "day_end", "lag")

    def read(self, first: int, last: int) -> pl.DataFrame:
        own = self.scan().filter(pl.col("bucket").is_between(first, last))
        events = own.drop("bucket").collect()
        return _with_centuries(events, self._times.clock) if self._times.has_short_years else events


def _complete(part: pl.DataFrame, lag_of: Callable[[str], int | None] | None) -> pl.DataFrame:
    code = each(part["code"], canonical)
    columns = (
        (pl.col(name) if name in part else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in SCHEMA.items()
    )
    return part.with_columns(code).select(
        *columns,
        lag=each(code, lag_of, pl.Int64) if lag_of else pl.lit(None, pl.Int64),
        bucket=bucket_of(pl.col("subject").cast(pl.String)),
    )


def _with_centuries(events: pl.DataFrame, clock: Clock) -> pl.DataFrame:
    """Of a year with two digits: a birth that would follow all the patient's events is a century
    earlier."""
    last = _TIME.filter(_CODE != BIRTH).max().over("subject")
    is_late = (_CODE == BIRTH) & (pl.col("start") > last) & (last != ALWAYS)

    def earlier(name: str) -> pl.Expr:
        wall = applied(clock.walls, pl.when(is_late).then(name)).cast(pl.Datetime("us"))
        return pl.coalesce(applied(clock.instants, wall.dt.offset_by("-100y").dt.epoch("us")), name)

    return events.with_columns(start=earlier("start"), time=earlier("time"))
