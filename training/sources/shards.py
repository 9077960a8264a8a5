"""A history on disk, split by patient, so that it is never in memory whole."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from aminet.events import ALWAYS, canonical
from training.runtime.progress import Progress
from training.sources.cells import each
from training.sources.source import SCHEMA

BUCKETS = 4096
EVENTS_AT_ONCE = 500_000
_LATEST = pl.max_horizontal("time", "end").max()


def bucket_of(subjects: pl.Expr) -> pl.Expr:
    return (subjects.hash() % BUCKETS).cast(pl.UInt16)


class Partitions:
    def __init__(
        self, folder: Path, parts: Iterable[pl.DataFrame], progress: Progress, share: float = 1
    ) -> None:
        """Only about this `share` of the patients is kept."""
        self._files: list[Path] = []
        self._sizes = np.zeros(BUCKETS, np.int64)
        self.codes: set[str] = set()
        self.latest = ALWAYS  # The time of the last event.
        waiting: list[pl.DataFrame] = []
        for part in parts:
            waiting.append(_complete(part))
            self.codes.update(waiting[-1]["code"].unique())
            self.latest = max(self.latest, waiting[-1].select(_LATEST).item() or ALWAYS)
            if share < 1:
                waiting[-1] = waiting[-1].filter(pl.col("bucket") < share * BUCKETS)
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
