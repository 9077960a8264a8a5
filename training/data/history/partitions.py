"""A history on disk, split by patient, so that it is never in memory whole."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from service.inference.findings.bags import Array
from service.inference.history.events import ALWAYS, BIRTH, DAY, canonical
from training.data.history.form import SCHEMA
from training.data.io.cells import each
from training.runtime.progress import Progress

BUCKETS = 4096
EVENTS_AT_ONCE = 1_000_000


def bucket_of(subjects: pl.Expr) -> pl.Expr:
    return (subjects.hash() % BUCKETS).cast(pl.UInt16)


class Partitions:
    def __init__(self, folder: Path, parts: Iterable[pl.DataFrame], progress: Progress) -> None:
        self._files: list[Path] = []
        self._sizes = np.zeros(BUCKETS, np.int64)
        self.codes: set[str] = set()
        waiting: list[pl.DataFrame] = []
        for part in parts:
            waiting.append(_complete(part))
            self.codes.update(waiting[-1]["code"].unique())
            self._sizes += np.bincount(waiting[-1]["bucket"], minlength=BUCKETS)
            progress.tick(f"{len(self):,} events read")
            if sum(map(len, waiting)) >= EVENTS_AT_ONCE:
                self._write(folder, waiting)
        self._write(folder, waiting)

    def __len__(self) -> int:
        return int(self._sizes.sum())

    def _write(self, folder: Path, waiting: list[pl.DataFrame]) -> None:
        if waiting:
            self._files.append(folder / f"events-{len(self._files)}.parquet")
            # In order of bucket, so that a partition reads only its own row groups.
            events = pl.concat(waiting).sort("bucket")
            events.write_parquet(self._files[-1], compression="lz4", row_group_size=16_384)
            waiting.clear()

    @property
    def ranges(self) -> list[tuple[int, int]]:
        """Each partition's first and last bucket."""
        number = (np.cumsum(self._sizes) - self._sizes) // EVENTS_AT_ONCE
        starts = np.flatnonzero(np.diff(number, prepend=-1)).tolist()
        return list(zip(starts, [each - 1 for each in (*starts[1:], BUCKETS)], strict=True))

    def read(self, first: int, last: int) -> pl.DataFrame:
        events = pl.scan_parquet(self._files, glob=False)
        return events.filter(pl.col("bucket").is_between(first, last)).drop("bucket").collect()


def _complete(part: pl.DataFrame) -> pl.DataFrame:
    part = part.with_columns(each(part["code"], canonical))
    columns = (
        (pl.col(name) if name in part else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in SCHEMA.items()
    )
    return part.select(*columns, bucket=bucket_of(pl.col("subject").cast(pl.String)))


def near_windows(
    events: pl.DataFrame, predictions: pl.DataFrame, look_back_days: int | None
) -> Iterator[tuple[Array, Array]]:
    """Pairs of a prediction's index and an event's, in bounded batches of whole predictions.

    They hold at least the events that count: `Summariser` applies the exact rule.
    """
    as_of, count = predictions["as_of"].to_numpy(), len(events)
    lasting = pl.when(pl.col("code") == BIRTH).then(ALWAYS).otherwise("time")
    start = np.full(len(as_of), ALWAYS) if look_back_days is None else as_of - look_back_days * DAY
    times = np.r_[events.select(lasting).to_series(), start, as_of + DAY, ALWAYS]
    ranks = pl.Series(times).rank("dense").to_numpy().astype(np.int64)
    subjects = pl.concat([events["subject"], predictions["subject"]]).rank("dense").to_numpy()
    subjects = subjects.astype(np.int64) * (len(times) + 1)
    order = np.argsort(keys := subjects[:count] + ranks[:count])
    first, last = np.split(ranks[count:-1], 2)
    # Two runs for each prediction: what always holds, and the window.
    bounds = subjects[count:] + np.array([0 * first, 0 * first + 2, np.maximum(first, 2), last])
    edges = np.searchsorted(keys[order], bounds)
    starts, sizes = edges[::2].T, np.maximum(edges[1::2] - edges[::2], 0).T
    batch = np.cumsum(sizes.sum(axis=1)) // EVENTS_AT_ONCE
    for rows in np.split(np.arange(len(as_of)), np.flatnonzero(np.diff(batch)) + 1):
        own = sizes[rows].ravel()
        places = np.repeat(starts[rows].ravel() - np.cumsum(own) + own, own) + np.arange(own.sum())
        yield np.repeat(rows, sizes[rows].sum(axis=1)), order[places]
