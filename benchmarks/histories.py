"""Reading a history at its own size and at ten times that.

Example:
  python -m benchmarks.histories DATA/history
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.measure import cost_of, print_table
from training.options import CohortOptions
from training.sources.history import find_sources
from training.sources.source import Problems
from training.sources.times import TimeReader

TIMES = 10


def enlarged(folder: Path, scratch: Path) -> tuple[Path, Path]:
    """Copies of each stay under new ids, with times and values shifted so that none repeats."""
    events, labels = (
        pl.scan_parquet(folder / "icu_events.parquet"),
        pl.scan_csv(folder / "icu_labels.csv"),
    )
    ids = [pl.col("subject_id") + copy * 10**7 for copy in range(TIMES)]
    copies = (
        events.with_columns(
            own,
            pl.col("time") + pl.duration(seconds=copy),
            pl.col("numeric_value") * (1 + copy / 100),
        )
        for copy, own in enumerate(ids)
    )
    pl.concat(copies).sink_parquet(scratch / "events.parquet")
    pl.concat(labels.with_columns(own) for own in ids).sink_csv(scratch / "labels.csv")
    return scratch / "events.parquet", scratch / "labels.csv"


def reading_seconds(events: Path) -> float:
    """From the file to typed events, before any study."""
    with tempfile.TemporaryDirectory() as scratch:
        start, reading = time.perf_counter(), (CohortOptions(), Path(scratch), Problems())
        (source,), _ = find_sources([events], *reading, lambda _: False, TimeReader(None))
        sum(map(len, source.events()))
        return time.perf_counter() - start


def rows(folder: Path) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as scratch:
        own = folder / "icu_events.parquet", folder / "icu_labels.csv"
        for events, labels in (own, enlarged(folder, Path(scratch))):
            count = pl.scan_parquet(events).select(pl.len()).collect().item()
            ours = cost_of(
                "training.fit", events, "--at", labels, "--look-back-days", 2, "--dry-run"
            )
            peer = cost_of(__spec__.name, folder, "--peer", events)
            yield [
                f"{count:,}",
                f"{reading_seconds(events):.1f} s",
                *(f"{c.seconds:.1f} s, {c.megabytes:,.0f} MB" for c in (ours, peer)),
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder of histories.")
    parser.add_argument("--peer", type=Path, help="Only summarise this file, in plain Polars.")
    arguments = parser.parse_args()
    if arguments.peer:
        value = pl.col("numeric_value")
        summaries = {"last": value.sort_by("time").last(), "low": value.min(), "high": value.max()}
        pl.scan_parquet(arguments.peer).group_by("subject_id", "code").agg(
            value.mean(), **summaries
        ).collect()
    else:
        print_table(
            ["Events", "Reading them", "`fit --dry-run`", "A bare Polars group-by"],
            rows(arguments.data),
        )


if __name__ == "__main__":
    main()
