"""When each prediction is made, who is left out, and how each one's follow-up ends."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from service.inference.history.events import ALWAYS, DAY, DEATH, end_of, has_happened, start_of
from service.inference.history.interpreter import key_of
from service.inference.history.study import Study
from service.parsing import text
from service.parsing.errors import TableError, listed
from training.data.history.form import PERIOD_END, PERIOD_START, Form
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
class AppliedStudy:
    """A study on one set of files: its codes are spelled as their events have them."""

    index: Collection[str] | None
    every: bool
    outcome: Collection[str] | None
    until: int | None
    has_periods: bool

    @classmethod
    def of(
        cls, study: Study, forms: Sequence[Form], codes: Collection[str], notes: list[str]
    ) -> Self:
        """`codes` are all that the events have. Each of the study's that is not gets a note."""
        present, index, outcome = set(map(key_of, codes)), study.index, study.outcome

        def spelled(what: str, wanted: Sequence[str]) -> list[str]:
            keys = {w: {key_of(c) for f in forms for c in f.covered([w])} & present for w in wanted}
            unmatched = [code for code, own in keys.items() if not own]
            if len(unmatched) == len(wanted):
                raise TableError(
                    f"[{what}]: no event has the code {listed(wanted)}. Write each as system|code, "
                    "or as the event table has it."
                )
            if unmatched:
                notes.append(f"No event has the {what} code {listed(unmatched)}.")
            matched = set().union(*keys.values())
            return [code for code in codes if key_of(code) in matched]

        return cls(
            index=spelled("index", index.codes) if index else None,
            every=bool(index and index.every),
            outcome=spelled("outcome", outcome.codes) if outcome else None,
            until=end_of(outcome.until) if outcome and outcome.until else None,
            has_periods=PERIOD_END in codes,
        )

    def predictions(self, events: pl.DataFrame, given: pl.DataFrame | None) -> pl.DataFrame:
        """Those `given`, or else found. Both have `subject`, `as_of` and `excluded`."""
        found = self._at_index(events) if given is None else given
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
            days=(stop - as_of).clip(0) / DAY,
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
