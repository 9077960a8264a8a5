"""A history's events as `/predict` takes them, for a replay. They are held in memory."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from aminet.codes import BIRTH, matcher
from aminet.findings.interpreter import with_marks
from aminet.time import ALWAYS, DAY, Time, Times, in_utc, instant
from training.address import Location
from training.cohort.study import KNOWN
from training.options import CohortOptions
from training.runtime.progress import Progress
from training.sources.history import find_sources, scratch_folder
from training.sources.shards import BUCKETS, Shards
from training.sources.source import Problems, whole
from training.sources.times import TimeReader


class Requests:
    """`findings` and `look_back_days` are the served model's, as its vocabulary gives them."""

    def __init__(
        self,
        paths: Sequence[Location],
        options: CohortOptions,
        findings: Sequence[Mapping[str, Any]],
        look_back_days: float | None,
    ) -> None:
        self._look_back_days, times = look_back_days, TimeReader(options.timezone)
        self._clock = times.clock
        knows = matcher(code for finding in findings for code in finding.get("codes") or ())
        lasting = [finding for finding in findings if finding.get("lasts")]
        names = [name for each in lasting for name in (*each["codes"], *each.get("aliases", ()))]
        with scratch_folder() as scratch:
            sources, _ = find_sources(paths, options, scratch, Problems(), knows, times)
            parts = (part.drop_nulls("subject") for source in sources for part in source.events())
            events = Shards(scratch, parts, times, options.lag_hours, Progress()).read(
                0, BUCKETS - 1
            )
        code = pl.col("code")
        lasts = code.is_in([*filter(matcher(with_marks(names)), events["code"].unique()), BIRTH])
        events = events.with_columns(lasts=lasts).remove(code.str.starts_with("aminet|") & ~lasts)
        self._by_patient = events.partition_by("subject", as_dict=True)

    def of(self, patient: str, as_of: Time, moved_to: datetime) -> dict[str, Any]:
        """`as_of` and the `events` known by then, all moved by whole days to near `moved_to`."""
        events, clock = self._by_patient[pl.select(whole(pl.lit(patient))).item(),], self._clock
        known = Times(*(column.to_numpy() for column in events.select("start", KNOWN)))
        counts = clock.in_window(known, as_of, self._look_back_days)
        events = events.filter(counts | (events["lasts"].to_numpy() & known.have_happened(as_of)))
        days = (instant(moved_to) - as_of.start) // DAY

        def moved(time: Time, days: int = days) -> str:
            if time.is_date:
                return (clock.local(time.start).date() + timedelta(days)).isoformat()
            return in_utc(time.start + days * DAY).isoformat()

        def sent(
            start: int, end: int, code: str, number: float | None, *rest: str
        ) -> dict[str, Any]:
            when = None if end == ALWAYS else moved(Time(start, end))
            if when and code == BIRTH:  # Leap days would change an age near a birthday.
                age = int(clock.ages(np.array([start]), np.array([as_of.start]))[0])
                when = moved(as_of, days - round((age + 0.5) * 365.25))
            value = rest[0] if number is None else number
            return {"time": when, "code": code, "value": value, "unit": rest[1]}

        rows = events["start", "time", "code", "number", "text", "unit"].iter_rows()
        return {"as_of": moved(as_of), "events": [sent(*row) for row in rows]}
