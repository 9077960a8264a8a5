"""Who is predicted for. Only what was known at the as-of time decides."""

from collections.abc import Collection

import polars as pl

from service.inference.history.events import ALWAYS, BIRTH, DAY, age_in_years
from service.inference.history.study import IndexRule
from training.data.history.form import PERIOD_START
from training.data.history.study import frames
from training.data.history.study.frames import AS_OF, by_patient, has_happened, leave_out, nearest

_TIME, _CODE = pl.col("time"), pl.col("code")


def with_a_record(found: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    first = by_patient(found, events, _TIME.min())
    found = leave_out(found, pl.lit(first.is_null()), frames.UNKNOWN)
    return leave_out(found, ~frames.any_has_happened(found, events), frames.NOTHING_YET)


def eligible(
    found: pl.DataFrame,
    events: pl.DataFrame,
    rule: IndexRule,
    having: Collection[str] | None,
    without: Collection[str] | None,
) -> pl.DataFrame:
    """`having` and `without` are the rule's codes, as the events spell them."""
    births = frames.dated(events, [BIRTH]).unique(["subject", "start"])
    second = by_patient(found, births, _TIME.sort().slice(1).first())
    found = leave_out(found, has_happened(second), frames.TWO_BIRTHS)
    if rule.min_age is not None or rule.max_age is not None:
        age = pl.lit(_ages(found, events, births))
        found = leave_out(found, age.is_null(), frames.NO_AGE)
        found = leave_out(found, age < pl.lit(rule.min_age), frames.TOO_YOUNG)
        found = leave_out(found, age > pl.lit(rule.max_age), frames.TOO_OLD)
    if rule.prior_days:
        seen = events.filter(_TIME != ALWAYS, _CODE != BIRTH)
        period = nearest(
            found, frames.dated(events, [PERIOD_START]), "start", pl.col("start"), "<="
        )
        since = period.fill_null(by_patient(found, seen, frames.start_of(_TIME).min()))
        is_known = pl.lit(since) + rule.prior_days * DAY <= AS_OF
        found = leave_out(found, ~is_known.fill_null(False), frames.TOO_NEW)

    def has_any(codes: Collection[str]) -> pl.Expr:
        return frames.any_has_happened(found, frames.affirmed(events, codes))

    if having is not None:
        found = leave_out(found, ~has_any(having), frames.LACKING)
    return found if without is None else leave_out(found, has_any(without), frames.HAVING)


def _ages(found: pl.DataFrame, events: pl.DataFrame, births: pl.DataFrame) -> pl.Series:
    """In whole years, from the birth or else from the latest number under the code "age"."""
    born = nearest(found, births, "start", _TIME, "<=")
    years = age_in_years(born.fill_null(0).to_numpy(), found["as_of"].fill_null(0).to_numpy())
    told = events.filter(_CODE.str.to_lowercase() == "age")
    number = pl.coalesce("number", pl.col("text").cast(pl.Float64, strict=False))
    told = told.with_columns(number=number, start=frames.start_of(_TIME)).drop_nulls("number")
    by_date, by_moment = (
        nearest(found, told, on, pl.col("number").floor(), "<=") for on in ("start", "time")
    )
    stated = by_date.zip_with(found["is_date"].fill_null(False), by_moment)
    return pl.Series(years, dtype=pl.Float64).zip_with(born.is_not_null(), stated)
