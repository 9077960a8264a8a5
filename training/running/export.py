"""An export as of one time, and the signs that it is half written, empty or stale.

A fault is printed, is the worklist's `problem`, and makes the run's patients stale. No outcome
changes. A single run then exits with 1. The first good cycle makes up what was missed.

With these faults, the cycle still scores and alerts on what did arrive:

- A source or a usual result is quiet, empty or blank: its silence is longer than chance explains.
- A source is cut short: it lacks the older half of the look-back, for patients who were in.
- Patients are missing: over `--most-missing` (0.25) of them, and at least two, have no stay in the
  export, or no result for twice the usual time.
- Discharges are lost: two or more ended stays are open again, with no result since.

With these, it logs nothing:

- Half written: a file cannot be read, ends in the middle of a row, or changes while it is read.
- Empty: any other of the study's `[events]` files is missing or has no events, or no stay or index
  event is found.
- Old: there is no event in the last 96 hours, or `--stale-hours` if that is longer.
- Too short: far fewer patients than in training have events from long ago.
- Another ward's: it has none of the last cycle's patients. Give it a `--run-name`.
- Another unit: most of a file's results for one finding, within the look-back, seem to be in
  another unit.

`--most-missing 1` turns off the checks of who is in the export and how far back it goes.
"""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path, PurePath

import polars as pl

from aminet.codes import BIRTH
from aminet.delimited import TEXT_FORMATS
from aminet.errors import TableError
from aminet.fields import MAX_NAME
from aminet.model.manifest import Manifest
from aminet.model.options import ShownColumns
from aminet.time import ALWAYS, HOUR, Time, instant
from training.address import Location
from training.cohort.history_reader import events_of, known_codes
from training.cohort.results import source_of
from training.cohort.samples import AppliedStudy
from training.cohort.study import KNOWN
from training.options import CohortOptions, RunOptions
from training.runtime.progress import Progress
from training.sources.event_tables import is_named
from training.sources.feed import Feed
from training.sources.files import JSON_LINES
from training.sources.history import find_sources, source_names
from training.sources.shards import Shards
from training.sources.source import PERIOD_END, SCHEMA, SHOWN, File, Problems, Source, Window
from training.sources.times import TimeReader

OLD_RECORDS_HOURS = 96  # It outlasts a clinic's long weekend.
HOURLY_STALE_HOURS = 6  # For a version that learned no pace.
TAIL_BYTES = 2**22
_TIME, _CODE = pl.col("time"), pl.col("code")
_SHOWN = pl.Schema({name: SCHEMA[name] for name in ("subject", "time", "code", "text")})
IS_DATED = (_TIME != ALWAYS) & ~_CODE.is_in([BIRTH, PERIOD_END])


class Export:
    """Opening one that cannot be used raises a `TableError`. Lesser `faults` are kept."""

    def __init__(
        self,
        paths: Sequence[Location],
        options: RunOptions,
        manifest: Manifest,
        as_of: int,
        scratch: Path,
        window: Window,
    ) -> None:
        self.as_of, self.problems, self.name = as_of, Problems(), ", ".join(map(str, paths))
        before, times = _stamps(paths), TimeReader(options.timezone)
        self.clock = times.clock
        self.faults, self._shown = list[str](), [pl.DataFrame(schema=_SHOWN)]
        knows = known_codes(options.aliases, manifest.vocabulary.history)
        self._sources, flat = find_sources(
            paths, options, scratch, self.problems, knows, times, window
        )
        if flat:
            raise TableError(
                f"{flat[0]} is empty, or holds no history. If it is a table of events, name its "
                f'columns in the --config, under [events."{PurePath(str(flat[0])).name}"].'
            )
        for file in _files(self._sources):
            if _is_cut_off(file.path):
                raise TableError(f"{file.name} is half written: it ends in the middle of a row.")
        self.sources = source_names(self._sources, options)
        parts = map(self._without_shown, events_of(self._sources, self.problems))
        self._shards = Shards(scratch, parts, times, options.lag_hours, Progress())
        self.codes = self._shards.codes
        self.feed = next((source for source in self._sources if isinstance(source, Feed)), None)
        if self.feed and self.feed.hours_ahead and not options.as_of:
            self.faults.append(
                f"The feed's times are {self.feed.hours_ahead:.1f} hours ahead of this clock, so "
                "its results count late. Check both clocks, and the --timezone of aminet feed."
            )
        # Nothing can be expected of a feed from before it began.
        self.began_at = self.feed.began_at if self.feed else ALWAYS
        if _stamps(paths) != before:
            raise TableError(f"{self.name} is half written: it changed while it was being read.")
        self._check_complete(options, self._shards.sources)
        # A booking or a mistyped year must not make an old export look fresh.
        dated = self._shards.scan().filter(IS_DATED)
        if dated.select(pl.len()).collect().item():
            self._check_zone(options, times)
        past = dated.filter(pl.col("start") <= instant(datetime.now(UTC)))
        self._check_fresh(options, manifest, past.select(_TIME.max()).collect().item())
        newest = dated.filter(pl.col("start") <= as_of).group_by("source", "resource")
        newest = newest.agg(pl.max("start")).group_by(name=source_of(self.sources))
        self.records_until: dict[str, int] = dict(newest.agg(pl.max("start")).collect().rows())

    @property
    def cancelled_at(self) -> pl.Expr:
        """By `subject`, when a feed last said that their admission was a mistake."""
        times = self.feed.cancelled if self.feed else {}
        return pl.col("subject").replace_strict(times, default=None, return_dtype=pl.Int64)

    def shown(self) -> pl.DataFrame:
        """Each `subject`'s `name`, `ward` and `bed`, as last recorded."""
        latest, text = self._latest(pl.concat(self._shown)), pl.col("text").str.head(MAX_NAME)
        text = text.str.replace_all(r"\p{Cc}+", " ")
        fields = {
            name: text.filter(_CODE.eq(SHOWN + name)).first() for name in ShownColumns.model_fields
        }
        return latest.group_by("subject").agg(**fields)

    def _without_shown(self, part: pl.DataFrame) -> pl.DataFrame:
        """Names stay in memory, and out of the events."""
        is_shown = _CODE.str.starts_with(SHOWN)
        if len(own := part.filter(is_shown)):
            self._shown.append(self._latest(own.select(_SHOWN.names()).cast(_SHOWN)))
        return part.remove(is_shown)

    def _latest(self, shown: pl.DataFrame) -> pl.DataFrame:
        """A row of a later time stands only if there is no other."""
        order = pl.when(self.as_of >= _TIME).then(_TIME)
        return shown.sort(order, maintain_order=True).unique(["subject", "code"], keep="last")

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
            is_only_shown = options.events[key].is_only_shown
            if not (is_only_shown or any(file.name in sources for file in own)):
                what = f"{own[0].name} is empty" if own else f"{self.name} lacks {key}"
                fault = (
                    f"{what}. If that is as it should be, give the other [events] in a --config."
                )
                if not options.events[key].has_results:
                    raise TableError(fault)
                self.faults.append(fault)

    def _check_fresh(self, options: RunOptions, manifest: Manifest, latest: int | None) -> None:
        if latest is None:
            raise TableError(f"{self.name} is empty: it has no dated event up to now.")
        is_hourly = (options.interval_days or 1) < 1 and not manifest.pace
        hours = options.stale_hours or (HOURLY_STALE_HOURS if is_hourly else OLD_RECORDS_HOURS)
        if self.as_of - latest > hours * HOUR:
            fault = (
                f"{self.name} is stale: it has no event in the last {hours:g} hours, and ends on "
                f"{self.clock.local(latest):%Y-%m-%d}. For old records give --as-of, and for "
                "sparse ones --stale-hours."
            )
            if self.as_of - latest > OLD_RECORDS_HOURS * HOUR:
                raise TableError(fault)
            self.faults.append(fault)


def _files(sources: Sequence[Source]) -> list[File]:
    return [file for source in sources for file in source.files]


def _stamps(paths: Sequence[Location]) -> dict[Path, tuple[int, int]]:
    own = (path for path in paths if isinstance(path, Path))
    files = (file for path in own for file in (path.rglob("*") if path.is_dir() else [path]))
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
