"""When each prediction is made, who is left out, and how each one's follow-up ends."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from service.inference.history.events import ALWAYS, DAY, DEATH, has_happened, start_of
from service.parsing import text
from training.data.history.form import PERIOD_END, PERIOD_START
from training.data.io.cells import each

OUTCOME, DIED, CENSORED = "outcome", "death", "end of record"
# Why a prediction is left out, in the order in which that is decided.
STEPS = (
    NO_INDEX := "no index event",
    UNKNOWN := "the patient is not in the history",
    NOTHING_YET := "no event by the as-of time",
    UNOBSERVED := "outside the observation period",
    DEAD := "died by the as-of time",
    SAME_DAY := "the outcome is on the as-of day, with no time",
)


@dataclass(frozen=True)
class Study:
    """Its codes are spelled as the events have them."""

    index: Collection[str] | None
    every: bool
    outcome: Collection[str] | None
    until: int | None
    has_periods: bool

    def predictions(self, events: pl.DataFrame, listed: pl.DataFrame | None) -> pl.DataFrame:
        """Those `listed`, or else found. Both have `subject`, `as_of` and `excluded`."""
        found = self._at_index(events) if listed is None else listed
        first = events.group_by("subject").agg(first=pl.col("time").min())
        found = found.join(first, on="subject", how="left", maintain_order="left")
        has_begun = has_happened(*(found[n].fill_null(0).to_numpy() for n in ("first", "as_of")))
        found = _leave_out(found, pl.col("first").is_null(), UNKNOWN)
        found = _leave_out(found, pl.lit(pl.Series(~has_begun)), NOTHING_YET).drop("first")
        return found if self.outcome is None else self._followed(found, events, self.outcome)

    def _at_index(self, events: pl.DataFrame) -> pl.DataFrame:
        starts = _dated(events, self.index or ()).sort("subject", "start", "source", "line")
        starts = starts.unique(["subject", *["start"] * self.every], keep="first")
        found = starts.select("subject", "source", "line", as_of="start")
        others = events.join(found, on="subject", how="anti").unique("subject")
        others = others.select("subject", "source", "line", excluded=pl.lit(NO_INDEX))
        return pl.concat([found, others], how="diagonal")

    def _followed(
        self, found: pl.DataFrame, events: pl.DataFrame, outcome: Collection[str]
    ) -> pl.DataFrame:
        found = found.with_row_index("number")

        def beside(codes: Collection[str], **figures: pl.Expr) -> pl.DataFrame:
            pairs = found.join(_dated(events, codes)["subject", "time", "start"], on="subject")
            own = pairs.group_by("number").agg(**figures)
            return found.join(own, on="number", how="left", maintain_order="left")

        time, start, as_of = pl.col("time"), pl.col("start"), pl.col("as_of")
        is_unsure = (start < as_of) & (as_of < time)
        found = beside(outcome, event=start.filter(start > as_of).min(), unsure=is_unsure.any())
        found = beside([DEATH], death=time.min(), died=start.min())
        if self.has_periods:
            found = beside([PERIOD_START], begun=(start <= as_of).sum())
            found = beside(
                [PERIOD_END], ended=(time < as_of).sum(), end=time.filter(time >= as_of).min()
            )
            is_inside = (pl.col("begun") > pl.col("ended")) & pl.col("end").is_not_null()
            found = _leave_out(found, ~is_inside.fill_null(False), UNOBSERVED)
        else:
            last = events.group_by("subject").agg(end=time.max())
            found = found.join(last, on="subject", how="left", maintain_order="left")
        if self.until is not None:
            end = pl.min_horizontal("end", self.until) if self.has_periods else pl.lit(self.until)
            found = _leave_out(found.with_columns(end=end), as_of > self.until, UNOBSERVED)
        found = _leave_out(found, pl.col("died") <= as_of, DEAD)
        found = _leave_out(found, pl.col("unsure"), SAME_DAY)

        end = pl.col("end")
        has_event = pl.col("event") <= pl.min_horizontal(end, "death")
        has_died = pl.col("died") <= end
        last_day = pl.when((end + 1) % DAY == 0).then(end + 1 - DAY).otherwise(end)
        stop = pl.when(has_event).then("event").when(has_died).then("died").otherwise(last_day)
        label = pl.when(has_event).then(pl.lit(OUTCOME)).when(has_died).then(pl.lit(DIED))
        return found.with_columns(
            label=label.otherwise(pl.lit(CENSORED)),
            follow_up=((stop - as_of).clip(0) / DAY).cast(pl.String) + " days",
        )


def _dated(events: pl.DataFrame, codes: Collection[str]) -> pl.DataFrame:
    """Those that have a time and are no denial. `start` is the earliest that each can have been."""
    own = events.filter(pl.col("code").is_in(list(codes)), pl.col("time") != ALWAYS)
    own = own.remove(
        each(own["text"], lambda c: text.test_result(text.fold(c)) is False, pl.Boolean)
    )
    return own.with_columns(start=pl.Series(start_of(own["time"].to_numpy())))


def _leave_out(found: pl.DataFrame, rows: pl.Expr, reason: str) -> pl.DataFrame:
    return found.with_columns(excluded=pl.coalesce("excluded", pl.when(rows).then(pl.lit(reason))))
