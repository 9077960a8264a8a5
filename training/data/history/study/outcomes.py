"""How each prediction's follow-up ends."""

from collections.abc import Collection

import polars as pl

from service import censoring
from service.inference.history.events import DAY, DEATH
from service.inference.history.study import OutcomeRule
from training.data.history.form import PERIOD_END, PERIOD_START
from training.data.history.study import frames
from training.data.history.study.frames import AS_OF, NEVER, by_patient, leave_out, nearest

OUTCOME, DIED, CENSORED, NO_OUTCOME = "outcome", "death", "end of record", "no outcome"
_TIME, _START, _END = pl.col("time"), pl.col("start"), pl.col("end")


def with_deaths(found: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """`died` is the earliest that the death can have been, and `death` the latest."""
    deaths = _dated(events, [DEATH])
    return found.with_columns(
        died=by_patient(found, deaths, _START.min()), death=by_patient(found, deaths, _TIME.min())
    )


def _dated(events: pl.DataFrame, codes: Collection[str]) -> pl.DataFrame:
    """A death with no time of day came no earlier than that day's last timed event.
    `earliest` keeps the `start` that its own date gives."""
    own = frames.dated(events, codes).with_columns(earliest=_START)
    is_vague = (pl.col("code") == DEATH) & (_START % DAY == 0)
    if not len(vague := own.filter(is_vague)):
        return own
    timed = events.join(vague, "subject", "semi").filter(~frames.is_date(_TIME))
    last = pl.lit(nearest(own, timed, "time", _TIME, "<", to=_START + DAY))
    later = pl.when(is_vague).then(pl.max_horizontal(_START, last)).otherwise(_START)
    return own.with_columns(start=later).with_columns(time=pl.max_horizontal(_TIME, _START))


def with_outcomes(
    found: pl.DataFrame, events: pl.DataFrame, rule: OutcomeRule, codes: Collection[str]
) -> pl.DataFrame:
    """`event` is the next one's time. `unsure` is whether one with no time is on the as-of day."""
    own = _dated(events, codes)
    if rule.first:
        latest = pl.lit(nearest(found, own, "start", _TIME.cum_max(), "<="))
        found = leave_out(
            found, latest >= pl.col("stay_start").fill_null(-NEVER), frames.AFTER_FIRST
        )
    return found.with_columns(
        event=nearest(found, own, "start", _START, ">"),
        earliest=nearest(found, own, "start", pl.col("earliest"), ">"),
        unsure=pl.lit(nearest(found, own, "start", _TIME.cum_max(), "<")) > AS_OF,
    )


def with_record_ends(
    found: pl.DataFrame, events: pl.DataFrame, until: int | None, *, has_periods: bool
) -> pl.DataFrame:
    """`end` is when the record ends. The as-of time may be outside it: `unobserved`."""
    if has_periods:
        starts, ends = (frames.dated(events, [code]) for code in (PERIOD_START, PERIOD_END))
        begun = nearest(found, starts, "start", _TIME.cum_count(), "<=").fill_null(0)
        ended = nearest(found, ends, "time", _TIME.cum_count(), "<").fill_null(0)
        end = nearest(found, ends, "time", _TIME, ">=")
        found = found.with_columns(end=end, unobserved=(begun <= ended) | end.is_null())
    else:
        surely = pl.max_horizontal(frames.start_of(_TIME), frames.start_of(_END))
        last = by_patient(found, events, surely.max())
        found = found.with_columns(end=last, unobserved=False)
    if until is None:
        return found
    return found.with_columns(
        end=pl.min_horizontal(_END, until) if has_periods else pl.lit(until),
        unobserved=pl.col("unobserved") | (until < AS_OF),
    )


def followed(found: pl.DataFrame, horizon: float) -> pl.DataFrame:
    """Follow-up ends with the outcome, with death, which competes, or with the record."""
    has_event = pl.col("event") <= pl.min_horizontal(_END, "death")
    has_died = pl.col("died") <= _END
    stop = pl.when(has_event).then("event").when(has_died).then("died")
    label = pl.when(has_event).then(pl.lit(OUTCOME)).when(has_died).then(pl.lit(DIED))
    length, due = (stop.otherwise(frames.start_of(_END)) - AS_OF).clip(0), round(horizon * DAY)
    found = found.with_columns(label=label.otherwise(pl.lit(CENSORED)), days=length / DAY)
    is_known = (pl.col("label") != CENSORED) | (length >= due)
    is_event = (pl.col("label") == OUTCOME) & (length <= due)
    return found.with_columns(truth=pl.when(is_known).then(is_event), pending=False)


def incidence(found: pl.DataFrame, horizon: float) -> float:
    """Of predictions as `followed` gives them."""
    ends = {OUTCOME: censoring.EVENT, DIED: censoring.COMPETING, CENSORED: censoring.CENSORED}
    days, labels = found["days"].to_numpy(), found["label"].replace_strict(ends).to_numpy()
    return censoring.FollowUp(days, labels).incidence(horizon)


def followed_in_stay(found: pl.DataFrame, horizon: float | None, records_end: int) -> pl.DataFrame:
    """Follow-up ends with the stay or the horizon, and nothing is censored."""
    due = pl.min_horizontal("death", AS_OF + round(horizon * DAY) if horizon else NEVER)
    # A death that has only the date of the stay's last day is in it, whatever is charted later.
    is_in_stay = pl.col("earliest") <= pl.col("stay_end")
    is_event = ((pl.col("event") <= due) & is_in_stay).fill_null(False)
    # With an event or without, or else the last stays would seem to have too many.
    pending = (pl.col("stay_end") == NEVER) & pl.col("death").is_null() & (due > records_end)
    return found.with_columns(
        label=pl.when(is_event).then(pl.lit(OUTCOME)).otherwise(pl.lit(NO_OUTCOME)),
        days=pl.when(is_event).then((pl.col("event") - AS_OF) / DAY),
        truth=pl.when(is_event | ~pending).then(is_event),
        pending=pending,
    )
