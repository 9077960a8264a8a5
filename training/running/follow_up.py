"""What the records show of predictions that were made: their outcomes, and their stays' ends."""

import polars as pl

from service.inference.history.events import DAY
from training.data.history.form import Problems
from training.data.history.study import frames, outcomes
from training.data.history.study.applied import AppliedStudy
from training.data.history.study.frames import AS_OF, NEVER, by_patient, start_of
from training.running.export import IS_DATED

KEY = ["subject", "encounter", "as_of"]  # Of a model's predictions, in the log.
_STAY_END, _TRUTH = pl.col("stay_end"), pl.col("truth")


def at_times(study: AppliedStudy, events: pl.DataFrame, times: pl.DataFrame) -> pl.DataFrame:
    """`AppliedStudy.predictions` at each `subject` and `as_of`, whether or not the study would
    still choose that time: a corrected admission moves every hour of its stay."""
    index = study.rules.index
    at_moments = bool(index and (index.after_hours or index.interval_days))
    is_date = (AS_OF % DAY == 0) & (not at_moments)
    given = times.with_columns(excluded=pl.lit(None, pl.String), is_date=is_date)
    return study.predictions(events, given, Problems())


def followed_up(study: AppliedStudy, events: pl.DataFrame, made: pl.DataFrame) -> pl.DataFrame:
    """A row for each of the predictions `made` that these events reach back to.

    Args:
        made: With the columns of `KEY`.

    Returns:
        `outcome`, `observed_at` and `competing` as the service takes them. The outcome is null
        while it is pending, and where the study would no longer count the prediction. `event`,
        `died` and `left` are when the patient stopped being at risk, and `is_open` is their stay's.
    """
    first = by_patient(made, events.filter(IS_DATED), start_of(pl.col("time")).min())
    found = at_times(study, events, made.filter(pl.lit(first) <= AS_OF))
    rule, horizon = study.rules.outcome, study.rules.horizon
    assert rule is not None
    due = AS_OF + round(horizon * DAY) if horizon else pl.lit(NEVER)
    if rule.during_stay:
        outcome, competing = _TRUTH, pl.lit(False)
        followed_to = pl.min_horizontal(due, _STAY_END, "death")
    else:
        competing = (pl.col("label") == outcomes.DIED) & (pl.col("died") <= due)
        # An observation period that has closed censors. The service reads that from the date.
        is_lost = (pl.col("end") < study.records_end - DAY) & ~pl.col("unobserved")
        is_lost &= ~pl.col("unsure").fill_null(False)
        outcome = pl.coalesce(_TRUTH, pl.when(is_lost).then(False))
        followed_to = pl.when(competing).then("died").otherwise(pl.min_horizontal(due, "end"))
    outcome = pl.when(pl.col("excluded").is_null()).then(outcome)
    return found.select(
        *KEY,
        "excluded",
        "event",
        "died",
        outcome=outcome,
        observed_at=pl.when(outcome).then("event").when(~outcome).then(followed_to),
        competing=(competing & ~outcome).fill_null(False),
        left=pl.when(pl.lit(rule.during_stay) & (_STAY_END != NEVER)).then(_STAY_END),
        is_open=(_STAY_END == NEVER).fill_null(False),
    )


def stays_of(followed: pl.DataFrame, *, first_only: bool) -> pl.DataFrame:
    """For each patient and encounter: `as_of` of the latest prediction, `open` and `ended_at`.

    With `first_only` any event ends it. Otherwise only one that follows the latest prediction.
    """
    event = pl.col("event").min() if first_only else pl.col("event").last()
    dated = pl.min_horizontal(event, pl.col("died").min(), pl.col("left").min())
    # As when an admission is cancelled, or an event is charted before the first prediction.
    is_void = pl.col("excluded").last().is_in([frames.NO_STAY, frames.AFTER_FIRST])
    stays = followed.sort("as_of").group_by("subject", "encounter")
    return stays.agg(
        AS_OF.last(),
        open=pl.col("is_open").last(),
        ended_at=pl.coalesce(dated, pl.when(is_void).then(AS_OF.last())),
    )


def changed(followed: pl.DataFrame, logged: pl.DataFrame, as_of: int) -> pl.DataFrame:
    """The outcomes that differ from the log's, with each prediction's `id`."""
    both = followed.join(logged, KEY, nulls_equal=True, suffix="_logged")
    observed_at = pl.col("observed_at")
    differs = pl.col("outcome").ne_missing(pl.col("outcome_logged"))
    differs |= observed_at.is_not_null() & observed_at.ne_missing(pl.col("observed_at_logged"))
    # A run as of an earlier time knows less, and must not take back what a later one reported.
    is_later = (pl.col("observed_at_logged") > start_of(pl.lit(as_of))).fill_null(False)
    is_later &= observed_at.is_null() & pl.col("excluded").is_null()
    return both.filter(differs & ~is_later).select("id", "outcome", "observed_at", "competing")
