"""Who is current, and which of the study's predictions are due."""

from typing import NamedTuple

import polars as pl

from service.inference.history.events import DAY
from training.data.history.form import Problems
from training.data.history.study import frames
from training.data.history.study.applied import AppliedStudy
from training.data.history.study.frames import AS_OF, NEVER, by_patient
from training.running.export import IS_DATED
from training.running.follow_up import KEY, at_times

NOT_YET = "no prediction is due yet"
_EXCLUDED, _STAY_END = pl.col("excluded"), pl.col("stay_end")


class Period(NamedTuple):
    since: int | None  # Predictions that fell due after it are wanted.
    as_of: int
    with_latest: bool  # So is each current patient's latest, whenever it fell due.


class Census(NamedTuple):
    due: pl.DataFrame  # The columns of `KEY`, and `is_date`.
    # A row for each patient: `KEY` of their latest prediction, why they have none (`excluded`),
    # whether their stay is `open`, and the time of their `last_event`.
    current: pl.DataFrame


def take_census(
    study: AppliedStudy, events: pl.DataFrame, period: Period, problems: Problems
) -> Census:
    found = study.predictions(events, None, problems).drop_nulls("as_of")
    # As of a date, that whole day's events count, so the prediction waits for the day's end.
    due_at = AS_OF + pl.when("is_date").then(DAY - 1).otherwise(0)
    found = found.filter(due_at <= period.as_of).with_columns(encounter=_encounter("stay_start"))
    current = _current(study, events, found.unique("subject", keep="last"))
    found = found.filter(_EXCLUDED.is_null())
    wanted = [found.filter(due_at > (NEVER if period.since is None else period.since))]
    if period.with_latest:
        wanted.append(found.join(current, ["subject", "as_of"], "semi"))
    last_event = by_patient(current, events.filter(IS_DATED), pl.col("time").max())
    due = pl.concat(wanted).select(*KEY, "is_date").unique(KEY)
    return Census(due, current.with_columns(last_event=last_event))


def _encounter(start: str) -> pl.Expr:
    return pl.col(start).cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")


def _current(study: AppliedStudy, events: pl.DataFrame, latest: pl.DataFrame) -> pl.DataFrame:
    """Those in a stay, if the study predicts during stays, and those whose latest prediction was
    made outside one and still holds. Neither after their death, nor after their event."""
    rules, now = study.rules, study.records_end
    assert rules.index is not None
    assert rules.outcome is not None
    in_stays = bool(rules.stay) and rules.index.at != "end"
    goes_on = bool(rules.interval_days) and not rules.outcome.first
    is_at_risk = pl.col("died").is_null() & (pl.col("event").is_null() | goes_on)
    lasts = round(max(rules.horizon or 1, rules.interval_days or 0) * DAY)
    outside = latest.filter(
        _STAY_END.is_null() | (not in_stays), is_at_risk, _EXCLUDED.is_null(), AS_OF + lasts > now
    ).select(*KEY, "excluded", open=False)
    if not in_stays:
        return outside
    stays = study.stays(events, Problems()).filter(pl.col("end") == NEVER)
    present = at_times(study, events, stays.select("subject", as_of=pl.lit(now, pl.Int64)))
    present = present.filter(pl.col("died").is_null(), _EXCLUDED.ne_missing(frames.AFTER_FIRST))
    own = latest.filter(_STAY_END == NEVER).select("subject", "as_of", "excluded", risk=is_at_risk)
    inside = present.select("subject", encounter=_encounter("stay_start"), now="excluded")
    inside = inside.join(own, "subject", "left").filter(pl.col("risk").fill_null(True))
    why_none = pl.when(AS_OF.is_null()).then(pl.coalesce("now", pl.lit(NOT_YET)))
    inside = inside.select(*KEY, excluded=pl.coalesce("excluded", why_none), open=True)
    return pl.concat([inside, outside]).unique("subject", keep="first")
