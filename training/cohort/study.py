"""The rules of a study: stays, as-of times, who is eligible, and how follow-up ends.

A code that ends in `*` is a prefix. An alias of a study's code counts as that code. An OMOP concept
such as `omop|1118084` includes its descendants. A study may have 30 million predictions.

Follow-up ends with the outcome, with death, which competes, or with the patient's record. In OMOP
that is the end of the observation period, and elsewhere the patient's last event. A patient whose
record ends may be lost, or well. If those two readings give risks that differ by over a tenth,
training stops until you say which. Give `until` a date if patients who stay well leave no records,
or `"last event"` if they were lost.

No prediction is made before a patient's first event, after their death, or if they have two dates
of birth. Training also leaves out a prediction if:

- it is outside the observation period;
- its stay is open, and the outcome is not yet known;
- the outcome is on the as-of day, and has no time.

Faults in the records are read like this:

- If a stay starts at the instant that another ends: the end comes first, and the new stay is no
  readmission.
- If a start has only a date, and an end is on that day: it ends the stay that was going on or, if
  none was, this one. A readmission that has only the discharge's date does not count.
- If a stay ends before it starts, or an end has no start: it is left out, with a warning.
- If two stays overlap: they are one stay, with a warning.
- If a visit is both the index and the outcome, with no `[stay]`: the horizon runs from admission,
  with a warning.
- If a file of results is empty: the command stops.
- If none of a file's results is in any look-back: `fit` stops.
"""

from collections.abc import Collection
from typing import Literal

import polars as pl

from aminet.codes import BIRTH, DEATH
from aminet.errors import TableError
from aminet.language.answers import affirms
from aminet.metrics.censoring import FollowUp
from aminet.study.definition import IndexRule, OutcomeRule
from aminet.study.labels import CENSORED, COMPETING, EVENT, at_horizon
from aminet.time import ALWAYS, DAY, HOUR, NEVER, Clock, Time, Times
from training.sources.cells import each
from training.sources.source import PERIOD_END, PERIOD_START, Problems
from training.sources.times import applied

# A frame of predictions has `subject`, `as_of` and `excluded`, and is sorted by the first two.
# `as_of` is the start of its `Time`, and `as_of_end` the end.

AS_OF, AS_OF_END = pl.col("as_of"), pl.col("as_of_end")
_START, _TIME, _CODE = pl.col("start"), pl.col("time"), pl.col("code")
_END_START, _END = pl.col("end_start"), pl.col("end")
IS_DATE = _START < _TIME
KNOWN = pl.coalesce("known", "time")  # When an event became known.
STANDS = pl.col("until").fill_null(NEVER) == NEVER  # It was never corrected.
# A death is often timed a little after the discharge that it caused.
DEATH_AFTER_DISCHARGE = 6 * HOUR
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


def affirmed(events: pl.DataFrame, codes: Collection[str]) -> pl.DataFrame:
    """The events with these codes whose value is no denial, and is not a result still unknown."""
    own = events.filter(pl.col("code").is_in(list(codes)), pl.col("number").ne_missing(0), STANDS)
    return own.filter(*(each(own[name], affirms, pl.Boolean) for name in ("text", "answer")))


def dated(events: pl.DataFrame, codes: Collection[str]) -> pl.DataFrame:
    """The affirmed ones that have a time."""
    return affirmed(events, codes).filter(_TIME != ALWAYS)


def after(clock: Clock, length: pl.Expr | int) -> pl.Expr:
    """`Clock.after` each as-of time."""
    if not clock.name:
        return AS_OF + length
    lengths = AS_OF * 0 + length
    return applied(lambda *c: clock.after(Times(*c[:2]), c[2]), AS_OF, AS_OF_END, lengths)


def elapsed(clock: Clock, time: pl.Expr) -> pl.Expr:
    """`Clock.elapsed` since each as-of time."""
    if not clock.name:
        return time - AS_OF
    return applied(lambda *c: clock.elapsed(Times(*c[:2]), c[2]), AS_OF, AS_OF_END, time)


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


def any_has_happened(
    found: pl.DataFrame, events: pl.DataFrame, since: pl.Expr | None = None
) -> pl.Expr:
    """By prediction, whether any was known by then, as `Times.have_happened` decides. With `since`,
    one that happened before that does not count."""
    is_recent = pl.lit(True)
    if since is not None:
        own = pl.when(_TIME == ALWAYS).then(NEVER).otherwise(_TIME).cum_max()
        is_recent = pl.lit(nearest(found, events.with_columns(at=KNOWN), "at", own, "<=")) >= since
    events = events.with_columns(time=KNOWN)
    that_day = nearest(found, events.filter(IS_DATE), "time", _TIME, "<=", to=AS_OF_END)
    first = by_patient(found, events, _TIME.min())
    return (((pl.lit(first) <= AS_OF) & is_recent) | (pl.lit(that_day) == AS_OF_END)).fill_null(
        False
    )


def leave_out(found: pl.DataFrame, rows: pl.Expr, reason: str) -> pl.DataFrame:
    return found.with_columns(excluded=pl.coalesce("excluded", pl.when(rows).then(pl.lit(reason))))


def find_stays(
    events: pl.DataFrame,
    starts: Collection[str],
    ends: Collection[str] | None,
    clock: Clock,
    problems: Problems,
) -> pl.DataFrame:
    """Each has its start event's `time`, `start`, `source` and `line`, with `end_start` and `end`,
    which are `NEVER` while it is open. With no `ends`, those are the start event's own."""
    stays = dated(events, starts)
    if ends is not None:
        stays = _with_ends(stays, dated(events, ends), clock, problems)
    is_reversed = pl.col("start") > _END
    stays = problems.without(stays, is_reversed.fill_null(False), "stays end before they start")
    stays = stays.with_columns(pl.col("end_start", "end").fill_null(NEVER)).sort(
        "subject", "time", "end", "line"
    )
    stays = stays.unique(["subject", "time"], keep="last", maintain_order=True)
    # The earlier stay goes on, since nothing later may decide who was predicted for.
    overlaps = (_END.cum_max().shift().over("subject") > _TIME).fill_null(False)
    stays = stays.with_columns(overlaps=overlaps).with_columns(number=(~overlaps).cum_sum())
    stays = stays.with_columns(pl.col("end_start", "end").max().over("number"))
    what = "stays start before an earlier one has ended. Each is joined to that one."
    stays = problems.without(stays, pl.col("overlaps"), what)
    return stays.select("subject", "source", "line", "time", "start", "end_start", "end", "known")


def _with_ends(
    stays: pl.DataFrame, ended: pl.DataFrame, clock: Clock, problems: Problems
) -> pl.DataFrame:
    # One row of a table may give both, and then they belong together.
    row = ["subject", "source", "line"]
    stays = stays.join(ended.group_by(row).agg(own=_TIME.max()), row, "left")
    stays = stays.join(_day_cases(stays, ended, clock), ["subject", "time"], "left")
    following = nearest(stays, ended, "time", _TIME, ">", to=_TIME)
    is_loose = pl.col("is_paired").is_null()
    stays = stays.with_columns(
        end=pl.coalesce("own", pl.when(is_loose).then(pl.coalesce("same_day", following)))
    )
    spans = ended.group_by("subject", end=_TIME).agg(end_start=_START.min())
    stays = stays.drop("end_start").join(spans, ["subject", "end"], "left")
    unused = ended.join(stays.select("subject", time=_END), ["subject", "time"], "anti")
    what = "ends of a stay have no start before them, so they end nothing."
    problems.without(unused.sort("source", "line"), is_loose, what)
    return stays


def _day_cases(stays: pl.DataFrame, ended: pl.DataFrame, clock: Clock) -> pl.DataFrame:
    """By the `time` of a start that has only a date, the end on the `same_day` that is its own.

    A date does not say which came first. The end is an earlier stay's only if one was going on.
    """
    day = applied(lambda times: clock.day_of(times).ends, _TIME)
    starts = stays.select("subject", time=day, is_vague=IS_DATE).group_by("subject", "time").max()
    ends = ended.select("subject", time=day, same_day=_TIME).group_by("subject", "time").max()
    days = starts.join(ends, ["subject", "time"], "full", coalesce=True).sort("subject", "time")
    has_start, has_end = pl.col("is_vague").is_not_null(), pl.col("same_day").is_not_null()
    is_open = pl.when(has_start != has_end).then(has_start).forward_fill()
    was_open = is_open.shift().over("subject").fill_null(False)
    return days.filter("is_vague", ~was_open).select("subject", "time", "same_day")


def as_of_times(
    anchors: pl.DataFrame, rule: IndexRule, clock: Clock, records_end: int, most: int
) -> pl.DataFrame:
    """The predictions that follow from each index event or stay.

    Args:
        anchors: With the span of each, and that of its stay's end, which may be `NEVER`.
        records_end: The last time at which there may be a prediction.
        most: How many is too many.
    """
    anchors = anchors.with_columns(as_of=_START, as_of_end=_TIME, excluded=pl.lit(None, pl.String))
    if rule.at == "end":
        # As of its last date, a stay that began at some hour of that date would be still to come.
        as_of = pl.when(_END_START < _START).then(_END).otherwise(_END_START)
        return anchors.filter(_END != NEVER).with_columns(as_of=as_of, as_of_end=_END)
    if not (rule.after_hours or rule.interval_days):
        return anchors
    interval = max(round((rule.interval_days or 0) * DAY), 1)
    first = interval if rule.after_hours is None else round(rule.after_hours * HOUR)
    # A stay that ends on a date with no time may have ended at any hour of it.
    last = pl.when(_END == NEVER).then(records_end).otherwise(_END_START - (_END_START == _END))
    count = (elapsed(clock, last) - first) // interval + 1
    anchors = anchors.with_columns(count=count.clip(0, None if rule.interval_days else 1))
    if (total := anchors["count"].cast(pl.Float64).sum()) > most:
        raise TableError(
            f"[index]: this interval would make over {total:,.0f} predictions, which is too many. "
            "Give a longer every_hours or every_days, and check that the stays have ends."
        )
    anchors = anchors.filter((pl.col("count") > 0) | (_END != NEVER))
    anchors = leave_out(anchors, pl.col("count") == 0, TOO_SHORT)
    steps = anchors.with_columns(step=pl.int_ranges(pl.col("count").clip(1))).explode("step")
    steps = steps.with_columns(as_of=after(clock, first + pl.col("step") * interval))
    # An anchor with only a date is known when that is over.
    return steps.filter(AS_OF >= _TIME).with_columns(as_of_end=AS_OF)


def with_a_record(found: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    first = by_patient(found, events, _TIME.min())
    found = leave_out(found, pl.lit(first.is_null()), UNKNOWN)
    return leave_out(found, ~any_has_happened(found, events), NOTHING_YET)


def eligible(
    found: pl.DataFrame,
    events: pl.DataFrame,
    rule: IndexRule,
    having: Collection[str] | None,
    without: Collection[str] | None,
    clock: Clock,
) -> pl.DataFrame:
    """`having` and `without` are the rule's codes, as the events spell them.

    Only what was known at the as-of time decides.
    """
    births = dated(events, [BIRTH]).unique(["subject", "start"])
    second = by_patient(found, births, _TIME.sort().slice(1).first())
    found = leave_out(found, pl.lit(second) <= AS_OF_END, TWO_BIRTHS)
    if rule.min_age is not None or rule.max_age is not None:
        age = pl.lit(_ages(found, events, births, clock))
        found = leave_out(found, age.is_null(), NO_AGE)
        found = leave_out(found, age < pl.lit(rule.min_age), TOO_YOUNG)
        found = leave_out(found, age > pl.lit(rule.max_age), TOO_OLD)
    if rule.prior_days:
        seen = events.filter(_TIME != ALWAYS, _CODE != BIRTH)
        period = nearest(found, dated(events, [PERIOD_START]), "start", pl.col("start"), "<=")
        since = period.fill_null(by_patient(found, seen, _START.min()))
        is_known = pl.lit(since) <= after(clock, -rule.prior_days * DAY)
        found = leave_out(found, ~is_known.fill_null(False), TOO_NEW)

    def has_any(codes: Collection[str], days: float | None) -> pl.Expr:
        since = None if days is None else after(clock, -round(days * DAY))
        return any_has_happened(found, affirmed(events, codes), since)

    if having is not None:
        found = leave_out(found, ~has_any(having, rule.with_days), LACKING)
    return (
        found if without is None else leave_out(found, has_any(without, rule.without_days), HAVING)
    )


def _ages(
    found: pl.DataFrame, events: pl.DataFrame, births: pl.DataFrame, clock: Clock
) -> pl.Series:
    """In whole years, from the birth or else from the latest number under the code "age"."""
    born = nearest(found, births, "start", _START, "<=")
    years = clock.ages(born.fill_null(0).to_numpy(), found["as_of"].fill_null(0).to_numpy())
    told = events.filter(_CODE.str.to_lowercase() == "age")
    number = pl.coalesce("number", pl.col("text").cast(pl.Float64, strict=False))
    told = told.with_columns(
        number=number, time=KNOWN, start=pl.coalesce("known", _START)
    ).drop_nulls("number")
    by_date, by_moment = (
        nearest(found, told, on, pl.col("number").floor(), "<=") for on in ("start", "time")
    )
    stated = by_date.zip_with((found["as_of"] < found["as_of_end"]).fill_null(False), by_moment)
    return pl.Series(years, dtype=pl.Float64).zip_with(born.is_not_null(), stated)


OUTCOME, DIED, LOST, NO_OUTCOME = "outcome", "death", "end of record", "no outcome"
_ENDING = pl.col("label").replace_strict({OUTCOME: EVENT, DIED: COMPETING, LOST: CENSORED})


def with_deaths(found: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """`died` is the earliest that the death can have been, and `death` the latest."""
    deaths = _dated(events, [DEATH])
    return found.with_columns(
        died=by_patient(found, deaths, _START.min()), death=by_patient(found, deaths, _TIME.min())
    )


def _dated(events: pl.DataFrame, codes: Collection[str]) -> pl.DataFrame:
    """A death with no time of day came no earlier than that day's last timed event.
    `earliest` keeps the `start` that its own date gives."""
    own = dated(events, codes).with_columns(earliest=_START)
    is_vague = (_CODE == DEATH) & IS_DATE
    if not len(vague := own.filter(is_vague)):
        return own
    timed = events.join(vague, "subject", "semi").filter(~IS_DATE)
    last = pl.lit(nearest(own, timed, "time", _TIME, "<=", to=_TIME))
    later = pl.when(is_vague).then(pl.max_horizontal(_START, last)).otherwise(_START)
    return own.with_columns(start=later)


def with_outcomes(
    found: pl.DataFrame, events: pl.DataFrame, rule: OutcomeRule, codes: Collection[str]
) -> pl.DataFrame:
    """`event` is the next one's time. `unsure` is whether one with no time is on the as-of day."""
    own = _dated(events, codes)
    if rule.first:
        latest = pl.lit(nearest(found, own, "start", _TIME.cum_max(), "<="))
        found = leave_out(found, latest >= pl.col("stay_start").fill_null(-NEVER), AFTER_FIRST)
    # An outcome counts if it starts after this.
    edge = AS_OF + max(round((rule.after_hours or 0) * HOUR) - 1, 0)
    return found.with_columns(
        event=nearest(found, own, "start", _START, ">", to=edge),
        earliest=nearest(found, own, "start", pl.col("earliest"), ">", to=edge),
        unsure=pl.lit(nearest(found, own, "start", _TIME.cum_max(), "<", to=AS_OF)) > edge,
    )


def with_record_ends(
    found: pl.DataFrame, events: pl.DataFrame, until: Time | None, *, has_periods: bool
) -> pl.DataFrame:
    """`end_start` and `end` are when the record ends. An as-of time outside it is `unobserved`."""
    if has_periods:
        starts, ends = (dated(events, [code]) for code in (PERIOD_START, PERIOD_END))
        begun = nearest(found, starts, "start", _TIME.cum_count(), "<=").fill_null(0)
        ended = nearest(found, ends, "time", _TIME.cum_count(), "<").fill_null(0)
        start, end = (nearest(found, ends, "time", edge, ">=") for edge in (_START, _TIME))
        found = found.with_columns(
            end_start=start, end=end, unobserved=(begun <= ended) | end.is_null()
        )
    else:
        last = by_patient(found, events, pl.max_horizontal(_START, _END_START).max())
        found = found.with_columns(end_start=last, end=last, unobserved=False)
    if until is None:
        return found
    return found.with_columns(
        end_start=pl.min_horizontal(_END_START, until.start) if has_periods else until.start,
        end=pl.min_horizontal(_END, until.end) if has_periods else until.end,
        unobserved=pl.col("unobserved") | (until.end < AS_OF),
    )


def followed(found: pl.DataFrame, horizon: float, clock: Clock) -> pl.DataFrame:
    """Follow-up ends with the outcome, with death, which competes, or with the record."""
    has_event = pl.col("event") <= pl.min_horizontal(_END, "death")
    has_died = pl.col("died") <= _END
    stop = pl.when(has_event).then("event").when(has_died).then("died")
    label = pl.when(has_event).then(pl.lit(OUTCOME)).when(has_died).then(pl.lit(DIED))
    length = elapsed(clock, stop.otherwise(_END_START)).clip(0)
    found = found.with_columns(label=label.otherwise(pl.lit(LOST)), days=length)
    is_event, is_known = at_horizon(pl.col("days"), _ENDING, round(horizon * DAY))
    truth = pl.when(is_known).then(is_event)
    return found.with_columns(pl.col("days") / DAY, truth=truth, pending=False)


def incidence(found: pl.DataFrame, horizon: float) -> float:
    """Of predictions as `followed` gives them."""
    return FollowUp(*(c.to_numpy() for c in found.select("days", _ENDING))).incidence(horizon)


def followed_in_stay(
    found: pl.DataFrame, horizon: float | None, clock: Clock, records_end: int
) -> pl.DataFrame:
    """Follow-up ends with the stay or the horizon, and nothing is censored."""
    due = pl.min_horizontal("death", after(clock, round(horizon * DAY)) if horizon else NEVER)
    # A death that has only the date of the stay's last day is in it, whatever is charted later.
    is_in_stay = pl.col("earliest") <= pl.col("stay_end")
    is_soon_after = pl.col("death") <= pl.col("stay_end") + DEATH_AFTER_DISCHARGE
    is_in_stay |= (pl.col("event") == pl.col("died")) & is_soon_after
    is_event = ((pl.col("event") <= due) & is_in_stay).fill_null(False)
    # With an event or without, or else the last stays would seem to have too many.
    pending = (pl.col("stay_end") == NEVER) & pl.col("death").is_null() & (due > records_end)
    return found.with_columns(
        label=pl.when(is_event).then(pl.lit(OUTCOME)).otherwise(pl.lit(NO_OUTCOME)),
        days=pl.when(is_event).then((pl.col("event") - AS_OF) / DAY),
        truth=pl.when(is_event | ~pending).then(is_event),
        pending=pending,
    )
