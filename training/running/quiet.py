"""Whether an export is quieter than chance explains: a source, a usual result, or its patients.

A version learns how often a typical patient in a stay has each result, and how often stays start
and end. A result is usual if half of its predictions had it. Outside stays, the rate is the
export's own. A silence is a fault if it meets both of these:

- At that rate, about 7 events or more were due from the patients who were in. Newly charted
  patients with no stay also count against a quiet file of stays.
- It lacks three times as many as any silence at the same hour of the last 14 days or, outside
  stays, of the last 8 weeks.

An export may be late by a quarter of the study's interval or, with none, a twentieth of its
horizon, up to 36 hours. If yours comes later than that, give `--stale-hours`. An export with no
event for that long is then a fault too.

A version from release afdb910 or before learned no pace. It notices only long silences, and does
not notice a missing admission or a short export. Retrain it with `fit --from`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import log
from typing import NamedTuple

import numpy as np
import polars as pl

from aminet.arrays import Array
from aminet.findings.vocabulary import Concept
from aminet.model.manifest import Manifest
from aminet.study.pace import Arrivals, Pace
from aminet.time import DAY, HOUR, Clock
from training.cohort.results import AT, source_of
from training.options import RunOptions

# Surprise is minus the log of a chance: for a silence, the number of events that it lacks.
TOO_SURPRISING = log(1000)
# Nights, weekends and rounds are quiet too. So a silence must also be this many times as
# surprising as any at the same hour of the earlier days or, outside stays, of the earlier weeks.
BEYOND_EARLIER, EARLIER_DAYS, EARLIER_WEEKS = 3, 14, 8
UNPLACED_SURPRISE = log(100)  # Of a newly charted patient who has no stay.
USUAL = 0.5  # The share of predictions that have a usual result.
LONGEST_DELAY = 36 * HOUR
STAYS = "admissions or discharges"
_ADVICE = "Check its columns and codes, or name what it no longer has in --drop."


class Stream(NamedTuple):
    """The events of one source, or of one usual result in it."""

    source: str
    concept: str | None = None


def is_far_rarer(count: int, total: int, share: float, limit: float = TOO_SURPRISING) -> bool:
    """Whether `count` of `total` is under a quarter of the usual `share`, and by Chernoff's bound
    no chance."""
    share = min(share, 0.99)
    if count >= share / 4 * total:
        return False
    seen = ((count, share), (total - count, 1 - share))
    return sum(n * log(n / (total * expected)) for n, expected in seen if n) > limit


def usual_delay(options: RunOptions) -> int:
    """How late an export may be: a small part of the time that a prediction serves for."""
    if options.stale_hours:
        return round(options.stale_hours * HOUR)
    days = (options.interval_days or 0) / 4 or (options.horizon or 5) / 20
    return min(round(days * DAY), LONGEST_DELAY)


def compared_days(options: RunOptions) -> range:
    """How many days ago each of the silences was that today's is compared with."""
    if options.predicts_in_stays:
        return range(1, EARLIER_DAYS + 1)
    return range(7, 7 * EARLIER_WEEKS + 1, 7)


def shares_of(manifest: Manifest, concepts: Sequence[Concept]) -> dict[str, float]:
    """By concept, the share of training predictions that had it."""
    shares = {finding.name: sum(finding.shares) for finding in manifest.vocabulary.findings}
    return {c.name: max(shares.get(name, 0) for name in c.findings) for c in concepts}


def pace_of(manifest: Manifest, options: RunOptions, concepts: Sequence[Concept]) -> Pace:
    """A version that learned none still knows that a usual result came once in a look-back."""
    if manifest.pace:
        return manifest.pace
    days = options.look_back if options.predicts_in_stays else None
    arrivals = {
        name: Arrivals(source="the export", per_day=share / (days or np.inf), only_in_stays=False)
        for name, share in shares_of(manifest, concepts).items()
    }
    return Pace(concepts=arrivals, stay_events_per_day=0, usual_age_hours=None, reach=[])


class Streams:
    """Give it every shard, and then ask for its `faults`."""

    def __init__(
        self,
        pace: Pace,
        shares: Mapping[str, float],
        options: RunOptions,
        sources: Mapping[str, str],
        as_of: int,
    ) -> None:
        self._pace, self._sources, self._as_of = pace, sources, as_of
        self._arrivals = {name: own for name, own in pace.concepts.items() if name in shares}
        self._usual = {name: shares[name] for name in self._arrivals if shares[name] >= USUAL}
        self._in_stays, self._delay = options.predicts_in_stays, usual_delay(options)
        self._look_back = round(min(options.look_back or 400, 400) * DAY)
        self._shifts = np.array(compared_days(options)) * DAY
        self.since = as_of - self._delay - int(self._shifts[-1]) - self._look_back
        self._moments: list[pl.DataFrame] = []
        self._stays: list[pl.DataFrame] = []
        self._files: defaultdict[str, set[str]] = defaultdict(set)  # By training's source.

    def add(self, results: pl.DataFrame, of_stays: pl.DataFrame, stays: pl.DataFrame) -> None:
        """`of_stays` are the events that start and end the `stays`, or else the index's."""
        by_concept = {name: own.source for name, own in self._arrivals.items()}
        stream = pl.col("concept").replace_strict(by_concept, default=None, return_dtype=pl.String)
        events = pl.concat(
            [results.with_columns(stream=stream), of_stays.with_columns(stream=pl.lit(STAYS))],
            how="diagonal",
        ).filter(pl.col("stream").is_not_null(), self.since <= AT)
        for name, file in events.select("stream", source_of(self._sources)).unique().rows():
            self._files[name].add(file)
        usual = events.filter(pl.col("concept").is_in(list(self._usual)))
        events = pl.concat([events.with_columns(concept=pl.lit(None, pl.String)), usual])
        # Outside stays the rate is the export's own, and one visit's events count as one.
        visit = AT if self._in_stays else pl.struct("subject", AT // DAY)
        latest = events.group_by("stream", "concept", visit=visit).agg(AT.max())
        self._moments.append(latest.drop("visit"))
        self._stays.append(stays.filter(pl.col("end") >= self.since)["start", "end"])

    def faults(
        self, present: Mapping[str, int], current: int, unplaced: Array, clock: Clock
    ) -> Iterator[str]:
        """
        Args:
            present: By concept, how many of the `current` patients' predictions have it.
            unplaced: For each charted patient who has no stay, when their charting began.
        """
        moments = (
            pl.concat(self._moments).sort("at").partition_by("stream", "concept", as_dict=True)
        )
        times = defaultdict[Stream, Array](lambda: np.zeros(0, np.int64))
        times.update({Stream(*key): own["at"].to_numpy() for key, own in moments.items()})
        stays, rates = pl.concat(self._stays).to_numpy(), {STAYS: self._pace.stay_events_per_day}
        for one in self._arrivals.values():
            rates[one.source] = max(rates.get(one.source, 0), one.per_day)
        silent = {
            source
            for source, rate in rates.items()
            if self._is_quiet(times[Stream(source)], rate, stays, TOO_SURPRISING)
        }
        last_of_stays = times[Stream(STAYS)].max(initial=self.since)
        if newly := int((unplaced > last_of_stays).sum()):
            lacking = rates[STAYS] * _days(stays, last_of_stays, self._as_of - self._delay)
            if lacking and lacking + newly * UNPLACED_SURPRISE > TOO_SURPRISING:
                silent.add(STAYS)
        limit = TOO_SURPRISING + log(len(self._usual) or 1)
        for source, rate in rates.items():
            where, own = " and ".join(sorted(self._files[source])) or source, times[Stream(source)]
            usual = [name for name in self._usual if self._arrivals[name].source == source]
            quiet = [
                name
                for name in usual
                if source in silent
                or self._is_quiet(
                    times[Stream(source, name)], self._arrivals[name].per_day, stays, limit
                )
            ]
            if quiet or source in silent:
                newest = np.concatenate([times[Stream(source, name)] for name in quiet] or [own])
                what = ", ".join(quiet) or (STAYS if source == STAYS else "events")
                yield _silence(where, what, newest, clock)
            elif self._starts_late(own, rate, stays):
                yield f"{where} is cut short: it starts only at {_shown(own[0], clock)}."
            elif rare := [
                name
                for name in ([] if self._in_stays else usual)
                if is_far_rarer(present.get(name, 0), current, self._usual[name], limit)
            ]:
                yield f"{where} has {', '.join(rare)} for far fewer patients than usual. {_ADVICE}"

    def _is_quiet(self, times: Array, per_day: float, stays: Array, limit: float) -> bool:
        if not self._in_stays:  # Over the silence too, or a few events by chance would set a pace.
            per_day = len(times) / max((self._as_of - times.min(initial=self._as_of)) / DAY, 7)

        def surprise(last: int, until: int) -> float:
            return per_day * (_days(stays, last, until) if self._in_stays else (until - last) / DAY)

        until = self._as_of - self._delay
        now = surprise(int(times.max(initial=self.since)), until)
        if now <= limit:
            return False
        earlier = until - self._shifts
        befores = np.searchsorted(times, earlier, "right")
        ended = (befores > 0) & (befores < len(times))  # This one says nothing of what is usual.
        usual = map(surprise, times[befores[ended] - 1].tolist(), earlier[ended].tolist())
        return now > BEYOND_EARLIER * max(usual, default=0)

    def _starts_late(self, times: Array, per_day: float, stays: Array) -> bool:
        """Whether the source lacks the older half of the look-back, of patients who were in."""
        start = self._as_of - self._look_back
        if not len(times) or times[0] < start + self._look_back // 2:
            return False
        return per_day * _days(stays, start, int(times[0])) > BEYOND_EARLIER * TOO_SURPRISING


def _days(stays: Array, start: int, end: int) -> float:
    """That patients spent in these (stay, 2) stays between two instants."""
    return float((np.diff(stays.clip(start, max(start, end))) / DAY).sum())


def _silence(where: str, what: str, times: Array, clock: Clock) -> str:
    if len(times):
        return f"{where} is stale: it has no {what} since {_shown(times.max(), clock)}."
    return f"{where} has no {what}, though training's records did. {_ADVICE}"


def _shown(time: int, clock: Clock) -> str:
    return f"{clock.local(int(time)):%Y-%m-%d %H:%M %Z}"
