"""What the rules of a study share: its events, and lookups by the as-of time.

A frame of predictions has `subject`, `as_of` and `excluded`, and is sorted by the first two.
"""

from collections.abc import Collection
from typing import Literal

import polars as pl

from service.inference.history.events import ALWAYS, DAY
from service.parsing.answers import affirms
from training.data.io.cells import each

NEVER = 2**62
AS_OF = pl.col("as_of")
# Why a prediction is left out, in the order in which that is decided.
STEPS = (
    NO_INDEX := "no index event",
    UNKNOWN := "the patient is not in the history",
    NOTHING_YET := "no event by the as-of time",
    TOO_SHORT := "the stay ended before its first prediction",
    NO_STAY := "not during a stay",
    TWO_BIRTHS := "two dates of birth",
    NO_AGE := "age is not known",
    TOO_YOUNG := "under min_age",
    TOO_OLD := "over max_age",
    TOO_NEW := "observed for under prior_days",
    LACKING := "has no code of `with`",
    HAVING := "has a code of `without`",
    AFTER_FIRST := "at or after the first outcome",
    UNOBSERVED := "outside the observation period",
    DEAD := "died by the as-of time",
    SAME_DAY := "the outcome is on the as-of day, with no time",
    NOT_OVER := "the stay goes on, and its outcome is not yet known",
)


def is_date(times: pl.Expr) -> pl.Expr:
    return (times + 1) % DAY == 0


def start_of(times: pl.Expr) -> pl.Expr:
    """A date with no time as its first instant."""
    return pl.when(is_date(times)).then(times + 1 - DAY).otherwise(times)


def affirmed(events: pl.DataFrame, codes: Collection[str]) -> pl.DataFrame:
    """The events with these codes whose value is no denial, and is not a result still unknown."""
    own = events.filter(pl.col("code").is_in(list(codes)), pl.col("number").ne_missing(0))
    return own.filter(*(each(own[name], affirms, pl.Boolean) for name in ("text", "answer")))


def dated(events: pl.DataFrame, codes: Collection[str]) -> pl.DataFrame:
    """The affirmed ones that have a time. `start` is the earliest that each can have been."""
    own = affirmed(events, codes).filter(pl.col("time") != ALWAYS)
    return own.with_columns(start=start_of(pl.col("time")))


def nearest(
    found: pl.DataFrame,
    others: pl.DataFrame,
    on: str,
    value: pl.Expr,
    side: Literal["<", "<=", ">", ">="],
    to: pl.Expr = AS_OF,
) -> pl.Series:
    """By prediction, `value` of the patient's nearest row whose `on` is on that `side` of `to`.

    `value` is computed over each patient's rows in order, so it may be a running total.
    """
    others = others.sort("subject", on).select("subject", key=on, value=value.over("subject"))
    keys = found.select("subject", key=to.fill_null(ALWAYS)).with_row_index()
    return (
        keys.sort("subject", "key")
        .join_asof(
            others,
            on="key",
            by="subject",
            strategy="backward" if side[0] == "<" else "forward",
            allow_exact_matches=side.endswith("="),
            check_sortedness=False,
        )
        .sort("index")["value"]
    )


def by_patient(found: pl.DataFrame, others: pl.DataFrame, figure: pl.Expr) -> pl.Series:
    """By prediction, `figure` of all the patient's rows."""
    own = others.group_by("subject").agg(figure=figure)
    return found.select("subject").join(own, "subject", "left", maintain_order="left")["figure"]


def has_happened(times: pl.Series) -> pl.Expr:
    """By prediction. As of a date, that date's events with no time count too."""
    time = pl.lit(times)
    return (time <= AS_OF) | (pl.col("is_date") & (time == AS_OF + DAY - 1))


def any_has_happened(found: pl.DataFrame, events: pl.DataFrame) -> pl.Expr:
    """By prediction. A date is apart from a time, which may be earlier and yet not count."""
    time = pl.col("time")
    dates, times = (
        has_happened(by_patient(found, events.filter(kind), time.min()))
        for kind in (is_date(time), ~is_date(time))
    )
    return (dates | times).fill_null(False)


def leave_out(found: pl.DataFrame, rows: pl.Expr, reason: str) -> pl.DataFrame:
    return found.with_columns(excluded=pl.coalesce("excluded", pl.when(rows).then(pl.lit(reason))))
