"""A study on one set of files."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

import polars as pl

from aminet.codes import matcher
from aminet.errors import TableError, listed
from aminet.study.definition import LAST_EVENT, IndexRule, Study
from aminet.text import similar
from aminet.time import ALWAYS, DAY, HOUR, NEVER, Clock, Time
from training.cohort.study import (
    AS_OF,
    AS_OF_END,
    DEAD,
    KNOWN,
    LOST,
    NO_INDEX,
    NO_STAY,
    NOT_OVER,
    NOTHING_YET,
    SAME_DAY,
    UNOBSERVED,
    as_of_times,
    dated,
    eligible,
    find_stays,
    followed,
    followed_in_stay,
    incidence,
    leave_out,
    nearest,
    with_a_record,
    with_deaths,
    with_outcomes,
    with_record_ends,
)
from training.options import CohortOptions
from training.sources.shards import Shards
from training.sources.source import PERIOD_END, Problems, Source

MOST_PREDICTIONS = 30_000_000
USUAL_CYCLE = HOUR // 4
READINGS_AGREE = 0.1  # Of the risk.
_VISIT = r"(?i)admi[st]|visit|encounter"  # An event table has only its code to say so.
_PLACE = ("subject", "source", "line")


@dataclass(frozen=True)
class AppliedStudy:
    rules: Study
    clock: Clock
    codes: Mapping[str, Collection[str]]  # As `Study.code_lists`, as the events spell them.
    until: Time | None
    records_end: int
    has_periods: bool
    most_predictions: int  # In one shard.
    needs_labels: bool  # Otherwise a prediction is made even if its outcome cannot be known.

    @classmethod
    def of(
        cls,
        study: CohortOptions,
        sources: Sequence[Source],
        shards: Shards,
        notes: list[str],
        *,
        needs_labels: bool,
        learns: bool,
    ) -> Self:
        """A code that no event has gets a note. A whole list of them stops the run, but for one
        that later files may well lack, such as the outcome's."""
        present, codes = sorted(shards.codes), {}
        needed = {"[index]", "[stay] start", *["[outcome]"] * needs_labels}
        for key, wanted in study.code_lists.items():
            matches = {
                w: matcher(c for s in sources for c in s.covered(study.with_aliases([w])))
                for w in wanted
            }
            found = {w: list(filter(match, present)) for w, match in matches.items()}
            unmatched = [code for code, own in found.items() if not own]
            if len(unmatched) == len(wanted) and (learns or key in needed):
                like = "".join(f" Did you mean {c!r}?" for c in similar(wanted[0], present)[:1])
                raise TableError(
                    f"{key}: no event has the code {listed(wanted)}.{like} Write each as "
                    "system|code, or as the event table has it."
                )
            if unmatched and (needs_labels or key != "[outcome]"):
                notes.append(f"No event has the {key} code {listed(unmatched)}.")
            codes[key] = {code for own in found.values() for code in own}
        day = study.outcome and study.outcome.until
        clock = Clock(study.timezone)
        until = clock.place(day) if isinstance(day, date) else None
        return cls(
            study,
            clock,
            codes,
            until,
            shards.latest if until is None else until.end,
            PERIOD_END in present,
            MOST_PREDICTIONS // len(shards.ranges),
            needs_labels,
        )

    def predictions(
        self, events: pl.DataFrame, given: pl.DataFrame | None, problems: Problems
    ) -> pl.DataFrame:
        """Those `given`, or else the index's, with why each is `excluded`.

        Where the study has an outcome, each has its `label`, its `days` of follow-up, and its
        `truth` within the horizon, which is null where that is not known.
        """
        rules, stays = self.rules, self.stays(events, problems)
        if given is None and self.needs_labels and not rules.stay:
            self._check_anchor(events, problems)
        found = self._at_index(events, stays) if given is None else given
        found = with_a_record(found.sort("subject", "as_of"), events)
        if "stay_end" not in found:
            found = self._in_stays(found, stays)
        having, without = (self.codes.get(f"[index] {key}") for key in ("with", "without"))
        found = eligible(found, events, rules.index or IndexRule(), having, without, self.clock)
        found = with_deaths(found, events)
        if rules.outcome:
            found = with_outcomes(found, events, rules.outcome, self.codes["[outcome]"])
            found = with_record_ends(found, events, self.until, has_periods=self.has_periods)
            if rules.outcome.during_stay:
                found = leave_out(found, pl.col("stay_end").is_null(), NO_STAY)
                found = followed_in_stay(found, rules.horizon, self.clock, self.records_end)
            else:
                found = followed(found, rules.horizon or 0, self.clock)
            is_open = pl.col("unobserved") | pl.col("unsure").fill_null(False)
            found = found.with_columns(truth=pl.when(~is_open).then("truth"))
        if self.needs_labels:
            found = leave_out(found, pl.col("unobserved"), UNOBSERVED)
        found = leave_out(found, pl.col("died") <= AS_OF, DEAD)
        if self.needs_labels:
            found = leave_out(found, pl.col("unsure"), SAME_DAY)
            found = leave_out(found, pl.col("pending"), NOT_OVER)
        return found

    def with_interim(
        self, events: pl.DataFrame, results: pl.DataFrame, found: pl.DataFrame
    ) -> pl.DataFrame:
        """With those that a run adds after each of the `results`, marked `is_interim`."""
        index, regular = self.rules.index, found.filter(pl.col("excluded").is_null())
        assert index is not None
        times = results.filter(pl.col("time") != ALWAYS, pl.col("lasts").ne_missing(True))
        times = times.select(*_PLACE, known=KNOWN, as_of=-(-KNOWN // USUAL_CYCLE) * USUAL_CYCLE)
        times = times.filter(self.records_end >= AS_OF).unique(["subject", "known"])
        before, following = (
            pl.lit(nearest(times, regular, "as_of", AS_OF, side, to=pl.col("known")))
            for side in ("<", ">=")
        )
        has_begun = AS_OF - before <= round((index.interval_days or 0) * DAY)
        times = times.filter(
            has_begun | index.begins_at_once, following.fill_null(NEVER) > AS_OF
        ).unique(["subject", "as_of"])
        given = times.select(*_PLACE, "as_of", as_of_end=AS_OF, excluded=pl.lit(None, pl.String))
        more = self.predictions(events, given, Problems()).filter(pl.col("excluded").is_null())
        if self.rules.predicts_in_stays:
            more = more.drop_nulls("stay_end")
        both = [found.with_columns(is_interim=False), more.with_columns(is_interim=True)]
        return pl.concat(both, how="diagonal_relaxed").sort("subject", "as_of")

    def check_record_ends(self, found: pl.DataFrame) -> None:
        """A patient whose record ends may be lost, or well. Stop if it matters which."""
        found, horizon = found.filter(pl.col("excluded").is_null()), self.rules.horizon or 0
        if self.has_periods or (self.rules.outcome and self.rules.outcome.until) or not len(found):
            return
        is_cut = pl.col("label") == LOST
        to_the_end = pl.when(is_cut).then((self.records_end - AS_OF) / DAY)
        lost, well = (
            incidence(each, horizon)
            for each in (found, found.with_columns(days=pl.max_horizontal("days", to_the_end)))
        )
        if abs(lost - well) > READINGS_AGREE * well:
            raise TableError(
                "Many patients' records end before the horizon. If they stayed well, the risk is "
                f"{well:.1%}, and if they were lost to follow-up it is {lost:.1%}. Say which under "
                "[outcome]: the day up to which every record is complete, such as until = "
                f'{self.clock.local(self.records_end):%Y-%m-%d}, or else until = "{LAST_EVENT}".'
            )

    def stays(self, events: pl.DataFrame, problems: Problems) -> pl.DataFrame:
        starts, ends = self.codes.get("[stay] start", ()), self.codes.get("[stay] end")
        return find_stays(events, starts, ends, self.clock, problems)

    def _check_anchor(self, events: pl.DataFrame, problems: Problems) -> None:
        """Readmission that is counted from admission, and not from discharge."""
        shared = set(self.codes["[index]"]).intersection(self.codes["[outcome]"])
        is_visit = (pl.col("resource") == "Encounter") | pl.col("code").str.contains(_VISIT)
        problems.without(
            dated(events, shared),
            is_visit.fill_null(False),
            "visits are both an index event and the outcome, so the horizon runs from each one's "
            'start. For readmission after discharge, give a [stay], and at = "end" under [index].',
        )

    def _at_index(self, events: pl.DataFrame, stays: pl.DataFrame) -> pl.DataFrame:
        rule = self.rules.index
        assert rule is not None
        anchors = stays.with_columns(stay_start="start", stay_end="end")
        if rule.codes:
            anchors = dated(events, self.codes["[index]"])
            # No prediction can be made of an event before it is known.
            is_late = pl.col("time") < KNOWN
            anchors = anchors.with_columns(
                start=pl.when(is_late).then(KNOWN).otherwise("start"), time=KNOWN
            )
            anchors = anchors.sort("subject", "start", "source", "line")
            anchors = anchors.unique(["subject", *["start"] * rule.every], keep="first")
            anchors = self._in_stays(anchors.select(*_PLACE, "start", "time", as_of="start"), stays)
            first = nearest(anchors, stays, "start", pl.col("end_start"), "<=")
            anchors = anchors.with_columns(
                end_start=pl.when(pl.col("stay_end").is_null()).then(NEVER).otherwise(first),
                end=pl.col("stay_end").fill_null(NEVER),
            )
        found = as_of_times(anchors, rule, self.clock, self.records_end, self.most_predictions)
        if not rule.codes and rule.at != "end":  # As of a stay that began before a feed did.
            found = leave_out(found, pl.col("known") > AS_OF_END, NOTHING_YET)
        found = found.select(*_PLACE, "as_of", "as_of_end", "excluded", "stay_start", "stay_end")
        others = events.select(_PLACE).unique("subject").join(found, on="subject", how="anti")
        others = others.with_columns(excluded=pl.lit(NO_INDEX))
        return pl.concat([found, others], how="diagonal")

    def _in_stays(self, found: pl.DataFrame, stays: pl.DataFrame) -> pl.DataFrame:
        """With the start and the end of the stay that each falls in, or nulls."""
        start, end = (nearest(found, stays, "start", pl.col(n), "<=") for n in ("start", "end"))
        inside = pl.when(pl.lit(end) > AS_OF)
        return found.with_columns(stay_start=inside.then(start), stay_end=inside.then(end))
