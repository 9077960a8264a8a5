"""An export as of one time, and the signs that it is half written, empty or stale."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from aminet.codes import BIRTH
from aminet.delimited import TEXT_FORMATS
from aminet.errors import TableError
from aminet.findings.vocabulary import History
from aminet.time import ALWAYS, HOUR, Time, instant
from training.cohort.history_reader import events_of, known_codes
from training.cohort.samples import AppliedStudy
from training.cohort.study import KNOWN
from training.options import CohortOptions, RunOptions
from training.runtime.progress import Progress
from training.sources.event_tables import is_named
from training.sources.files import JSON_LINES
from training.sources.history import find_sources
from training.sources.shards import Shards
from training.sources.source import PERIOD_END, File, Problems, Source
from training.sources.times import TimeReader

HOURLY_STALE_HOURS, STALE_HOURS = 6, 96  # The second outlasts a clinic's long weekend.
TAIL_BYTES = 2**22
_TIME, _CODE = pl.col("time"), pl.col("code")
IS_DATED = (_TIME != ALWAYS) & ~_CODE.is_in([BIRTH, PERIOD_END])


def is_hourly(options: RunOptions) -> bool:
    return (options.interval_days or 1) < 1


def stale_hours(options: RunOptions) -> float:
    return options.stale_hours or (HOURLY_STALE_HOURS if is_hourly(options) else STALE_HOURS)


class Export:
    """Opening one that cannot be trusted raises a `TableError` that says why."""

    def __init__(
        self,
        paths: Sequence[Path],
        options: RunOptions,
        history: History,
        as_of: int,
        scratch: Path,
    ) -> None:
        self.as_of, self.problems, self.name = as_of, Problems(), ", ".join(map(str, paths))
        before, times = _stamps(paths), TimeReader(options.timezone)
        self.clock = times.clock
        knows = known_codes(options.aliases, history)
        self._sources, flat = find_sources(paths, options, scratch, self.problems, knows, times)
        if flat:
            raise TableError(
                f"{flat[0]} is empty, or holds no history. If it is a table of events, name its "
                f'columns in the --config, under [events."{flat[0].name}"].'
            )
        for file in _files(self._sources):
            if _is_cut_off(file.path):
                raise TableError(f"{file.name} is half written: it ends in the middle of a row.")
        parts = events_of(self._sources, self.problems)
        self._shards = Shards(scratch, parts, times, options.lag_hours, Progress())
        if _stamps(paths) != before:
            raise TableError(f"{self.name} is half written: it changed while it was being read.")
        self._check_complete(options, self._shards.sources)
        # A booking or a mistyped year must not make an old export look fresh.
        dated = self._shards.scan().filter(IS_DATED)
        if dated.select(pl.len()).collect().item():
            self._check_zone(options, times)
        past = dated.filter(pl.col("start") <= instant(datetime.now(UTC)))
        self.earliest, latest = past.select(pl.min("start"), _TIME.max()).collect().row(0)
        self._check_fresh(options, latest)

    def study(self, rules: CohortOptions) -> AppliedStudy:
        """On records that are complete up to the as-of time, and end there."""
        notes = self.problems.remarks
        study = AppliedStudy.of(
            rules, self._sources, self._shards, notes, needs_labels=False, learns=False
        )
        return replace(study, until=Time(self.as_of, self.as_of), records_end=self.as_of)

    def shards(self) -> Iterator[pl.DataFrame]:
        """Some patients' events at a time. What ends after the as-of time is still going on."""
        end = pl.col("end")
        for buckets in self._shards.ranges:
            events = self._shards.read(*buckets)
            # Without its end, an observation period would not count at all.
            events = events.filter((self.as_of >= KNOWN) | (_CODE == PERIOD_END))
            yield events.with_columns(
                pl.when(end <= self.as_of).then(pl.col("end_start", "end")).name.keep()
            )

    def _check_zone(self, options: RunOptions, times: TimeReader) -> None:
        """The export's times are compared with the clock, or with --as-of and --since."""
        if not options.as_of:
            if not times.met:  # It has only dates, and which of them is today depends on the zone.
                times.note("bare", self.name)
            times.note("placed", "the clock")
        for flag, when in {"--as-of": options.as_of, "--since": options.since}.items():
            if isinstance(when, datetime):
                times.note("placed" if when.tzinfo else "bare", flag)

    def _check_complete(self, options: RunOptions, sources: set[str]) -> None:
        files = _files(self._sources)
        named = {key: [f for f in files if is_named(f, key)] for key in options.events}
        # With none of the study's files, the export is in another form, such as FHIR.
        for key, own in named.items() if any(named.values()) else ():
            if not any(file.name in sources for file in own):
                what = f"{own[0].name} is empty" if own else f"{self.name} lacks {key}"
                raise TableError(
                    f"{what}. If that is as it should be, give the other [events] in a --config."
                )

    def _check_fresh(self, options: RunOptions, latest: int | None) -> None:
        if latest is None:
            raise TableError(f"{self.name} is empty: it has no dated event up to now.")
        if self.as_of - latest > stale_hours(options) * HOUR:
            raise TableError(
                f"{self.name} is stale: it has no event in the last {stale_hours(options):g} "
                f"hours, and ends on {self.clock.local(latest):%Y-%m-%d}. For old records give "
                "--as-of, and for sparse ones --stale-hours."
            )


def _files(sources: Sequence[Source]) -> list[File]:
    return [file for source in sources for file in source.files]


def _stamps(paths: Sequence[Path]) -> dict[Path, tuple[int, int]]:
    files = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    found = {file: file.stat() for file in files if not file.is_dir()}
    return {file: (each.st_size, each.st_mtime_ns) for file, each in found.items()}


def _is_cut_off(path: Path) -> bool:
    """Of text. Other formats have a footer or a checksum, without which they cannot be read."""
    suffix = path.suffix.lower()
    if suffix not in (*TEXT_FORMATS, *JSON_LINES):
        return False
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
        tail = file.read().replace(b"\0", b"")  # As UTF-16 has them.
    *rows, last = tail.splitlines()[-20:] or [b""]
    if tail.endswith((b"\n", b"\r")) or not rows:
        return False
    if suffix in JSON_LINES:
        try:
            json.loads(last)
        except ValueError:
            return True
        return False
    marks = (b",", b";", b"\t", b"|")
    return any(last.count(mark) < min(row.count(mark) for row in rows) for mark in marks)
