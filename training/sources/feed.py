"""The events of a feed that `aminet feed` has stored.

A run reads the record as it stands at its as-of time. Any other reader gets each result as it was
sent, `known` from its message `until` it was corrected.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, groupby
from operator import itemgetter
from typing import Any

import polars as pl

from aminet.codes import BIRTH, DEATH, matcher
from aminet.feed.statements import MERGES, NOTICES, RESULTS, survivors
from aminet.feed.visits import Heard, Step, Visit, visits_of
from aminet.time import ALWAYS, HOUR, NEVER, Time
from training.options import CohortOptions
from training.sources.cells import as_numbers
from training.sources.revisions import versions
from training.sources.source import SCHEMA, SHOWN, File, Source
from training.sources.times import TimeReader, applied

NAMES = {RESULTS: "The feed of results", NOTICES: "The feed of admissions", MERGES: "The feed"}
ROWS_AT_ONCE = 500_000
MOST_AHEAD, JUDGED = HOUR // 4, 20  # The latest statements, by which the sender's clock is.
_SENT = ("first_sent", "last_sent")
_NUMBERS = (*_SENT, "received", "is_bare", "start", "end")
_EVENT = pl.Schema(
    {n: SCHEMA[n] for n in ("subject", "line", "code", "text", "start", "time", "known")}
    | {"end_start": SCHEMA["end_start"], "end": SCHEMA["end"]}
)
_FOR_EVER = Time(ALWAYS, ALWAYS)


class Feed(Source):
    """Its attributes are known once the events have been read.

    Attributes:
        merged: By an id that was merged away, the one that stands for it.
        cancelled: By patient, when an admission of theirs last was.
        began_at: When the oldest statement that was read was sent.
        hours_ahead: Of the sender's clock, if that is too far.
        codes: Of results, each with its words.
    """

    def __init__(
        self, files: Sequence[File], options: CohortOptions, times: TimeReader, as_of: int | None
    ) -> None:
        self.files, self._options, self._times, self._as_of = files, options, times, as_of
        self.merged, self.cancelled, self.codes = (
            dict[str, str](),
            dict[str, int](),
            dict[str, str](),
        )
        self.began_at, self.hours_ahead = NEVER, 0.0
        self._lines = count(1)  # A visit's admission and its discharge share one.
        stay = options.stay
        self._starts_stay = matcher(options.with_aliases(stay.start) if stay else ["*"])

    def events(self) -> Iterator[pl.DataFrame]:
        merges = self._scan(MERGES).sort("last_sent", "received").collect()
        self.merged = survivors(merges["patient_id", "into_id"].rows())
        for notices in self._parts(NOTICES):
            yield self._of_notices(notices)
        for results in self._parts(RESULTS):
            yield self._of_results(results)

    def _scan(self, table: str) -> pl.LazyFrame:
        rows = pl.scan_parquet(next(f.path for f in self.files if f.key == table), glob=False)
        names = rows.collect_schema().names()
        return rows.cast({name: pl.Int64 if name in _NUMBERS else pl.String for name in names})

    def _parts(self, table: str) -> Iterator[pl.DataFrame]:
        """Some patients' statements at a time, with their times placed."""
        rows = self._scan(table).with_columns(subject=pl.col("patient_id").replace(self.merged))
        parts = -(-rows.select(pl.len()).collect().item() // ROWS_AT_ONCE)
        for number in range(parts):
            part = rows.filter(pl.col("subject").hash() % parts == number).collect()
            for is_bare in part["is_bare"].unique():
                self._times.note("bare" if is_bare else "placed", NAMES[MERGES])
            bare = [
                name for name in (*_SENT, "start", "end") if name in part and part["is_bare"].max()
            ]
            part = part.with_columns(
                pl.when(is_bare=1)
                .then(applied(self._times.clock.instants, pl.col(name)))
                .otherwise(name)
                .alias(name)
                for name in bare
            )
            if self._as_of is not None:
                self._judge_clock(part)
                part = part.filter(pl.col("first_sent") <= self._as_of).with_columns(
                    last_sent=pl.when(pl.col("last_sent") <= self._as_of)
                    .then("last_sent")
                    .otherwise("first_sent")
                )
            if len(part):
                self.began_at = min(self.began_at, part.select(pl.min("first_sent")).item())
                yield part

    def _judge_clock(self, part: pl.DataFrame) -> None:
        """A wrong zone would make every result count hours late, and look fresh when it did."""
        ahead = (pl.col("first_sent") - pl.col("received")).median()
        if (lead := part.top_k(JUDGED, by="received").select(ahead).item() or 0) > MOST_AHEAD:
            self.hours_ahead = lead / HOUR

    def _of_results(self, results: pl.DataFrame) -> pl.DataFrame:
        named = results.drop_nulls("value").unique("code")
        self.codes |= dict(named.select("code", pl.col("name").fill_null("")).rows())
        found = versions(results, only_latest=self._as_of is not None)
        numbers = as_numbers(found["value"])
        return found.select(
            "subject", "code", "name", "unit", "start", "known", "until", time="end",
            number=numbers, text=pl.when(numbers.is_null()).then("value"),
            source=pl.lit(NAMES[RESULTS]), line=pl.int_range(1, pl.len() + 1),
        )  # fmt: skip

    def _of_notices(self, notices: pl.DataFrame) -> pl.DataFrame:
        twice = notices.with_columns(sent=pl.concat_list(_SENT).list.unique()).explode("sent")
        columns = ("subject", "sent", "visit", "kind", "says", "is_bare")
        ordered = twice.sort("subject", "sent", "received").select(columns).iter_rows()
        rows, births = list[tuple[Any, ...]](), dict[str, str]()
        for subject, own in groupby(ordered, itemgetter(0)):
            heard = [
                Heard.stored(sent, visit, kind, says, self._times.clock if is_bare else None)
                for _, sent, visit, kind, says, is_bare in own
            ]
            person, visits = _person(heard), visits_of(heard)
            rows += ((subject, *row) for row in self._of_patient(person, visits))
            if born := person["born"][0]:
                births[subject] = born
            if cancelled := [visit.cancelled_at for visit in visits if visit.cancelled_at]:
                self.cancelled[subject] = max(cancelled)
        events = pl.DataFrame(rows, _EVENT, orient="row")
        if births:
            days = pl.Series(list(births.values()))
            times = self._times.read(days, NAMES[NOTICES], is_birth=days.is_not_null())
            born = times.select(
                "start", "time", subject=pl.Series(list(births)), code=pl.lit(BIRTH)
            )
            events = pl.concat([events, born.drop_nulls()], how="diagonal")
        # To a run they are all known, and so count from their own times, as an export's do.
        known = pl.when(pl.lit(self._as_of is None) & (pl.col("time") != ALWAYS)).then("known")
        return events.with_columns(
            pl.col("line").fill_null(0), known=known, until=NEVER, is_paired=True,
            lasts=pl.when(pl.col("time") == ALWAYS).then(True), source=pl.lit(NAMES[NOTICES]),
        )  # fmt: skip

    def _of_patient(
        self, person: Mapping[str, tuple[Any, int]], visits: Sequence[Visit]
    ) -> Iterator[tuple[Any, ...]]:
        """As `_EVENT`, less the subject."""

        def event(line: int, prefix: str, step: Step, end: Step | None = None) -> tuple[Any, ...]:
            return (
                line,
                prefix + step.what,
                None,
                *step.at,
                step.known,
                *(end.at if end else (None, None)),
            )

        for visit in visits:
            line = next(self._lines)
            yield from (event(line, "ADMISSION//", s, visit.discharge) for s in visit.classes)
            if visit.classes or not visit.cancelled_at:
                yield from (event(line, "TRANSFER//", step) for step in visit.transfers)
                yield from (event(line, "DISCHARGE//", s) for s in filter(None, [visit.discharge]))
        if sex := person["sex"][0]:
            yield event(0, "GENDER//", Step(_FOR_EVER, ALWAYS, sex))
        died, known = person["died"]
        if died:
            yield event(0, DEATH, Step(Time(known, known) if died is True else died, known, ""))
        if self._options.is_live:
            ward, bed = self._place(visits)
            for field, text in {"name": person["name"][0], "ward": ward, "bed": bed}.items():
                yield 0, SHOWN + field, text or None, *_FOR_EVER, None, None, None

    def _place(self, visits: Sequence[Visit]) -> tuple[str, str]:
        """Of the stay, and not of a visit to a clinic during it."""

        def claim(visit: Visit) -> tuple[bool, bool, bool, Time]:
            is_stay = any(self._starts_stay(f"ADMISSION//{step.what}") for step in visit.classes)
            return is_stay, visit.is_open, visit.is_in_bed, visit.classes[0].at

        found = max((visit for visit in visits if visit.classes), key=claim, default=None)
        return found.places[-1] if found and found.places else ("", "")


def _person(heard: Sequence[Heard]) -> Mapping[str, tuple[Any, int]]:
    """Each field as it was last given, and since when. A laboratory's copy may be out of date, so
    it stands only where admissions have given none."""
    fields = defaultdict[str, tuple[Any, int]](lambda: (None, 0))
    for kind in ("mention person", "person"):
        for notice in (each for each in heard if each.kind == kind):
            for name, value in notice.says.items():
                if value != fields[name][0]:
                    fields[name] = value, notice.sent
    return fields
