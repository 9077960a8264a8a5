"""What a run owes: who is current, which predictions are due, their findings and outcomes.

A prediction has `origin: run`, the `patient_id`, the stay's start as `encounter_id`, and its
`as_of`. Its risk is the one that `score` gives on the same files. Once logged it stands.

If the study repeats, a cycle also scores each current patient who has a result that their latest
prediction lacked, even one that was charted late or corrected. That prediction is as of now, and
has `interim: true`. It is listed and may alert, but it gets no outcome and counts in no measure of
accuracy. A new admission is scored at their first result, unless `[index]` says to wait.

A patient is current while their stay is open. If the study has no stays, or predicts at discharge,
they are current until their latest prediction's horizon has passed. Death or the outcome ends this
in either case. A discharge with a date and no time leaves a patient listed until midnight.

The worklist's `unscored` names each current patient who has no current risk, with the reason. Any
earlier risk stays listed, as stale.

- If the patient has no result in the look-back, where training's nearly always had one: their risk
  from age and sex alone is logged, and never listed.
- If the patient is being charted, but their stay is missing or has a wrong date: they are unscored.
  This applies to results that, in training, came only during stays.
- If the patient has gone from the export during a stay: they stay until the export shows an end, or
  someone takes them off.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from aminet.fields import MAX_NAME
from aminet.findings.encoder import LISTED_CODES, Encoder
from aminet.findings.vocabulary import Statement
from aminet.time import ALWAYS, DAY, NEVER, in_utc
from training.cohort import history_findings
from training.cohort.history_findings import LEFT_OUT
from training.cohort.results import AT, look_back_start, newest_results
from training.cohort.samples import AppliedStudy
from training.cohort.study import (
    AFTER_FIRST,
    AS_OF,
    AS_OF_END,
    DIED,
    LACKING,
    NO_AGE,
    NOTHING_YET,
    TOO_NEW,
    UNKNOWN,
    after,
    by_patient,
    dated,
    nearest,
)
from training.running.export import IS_DATED
from training.sources.source import Problems
from training.sources.times import applied

KEY = ["subject", "encounter", "as_of"]  # Of a model's predictions, in the log.
NOT_YET = "no prediction is due yet"
_STAY_END, _TRUTH, _EXCLUDED = pl.col("stay_end"), pl.col("truth"), pl.col("excluded")
_ENCOUNTER = "%Y-%m-%dT%H:%M:%S%.fZ"  # A stay goes by its start.
STARTED_AT = pl.col("encounter").str.to_datetime(_ENCOUNTER, time_unit="us", strict=False)
STARTED_AT = STARTED_AT.dt.epoch("us")


def at_times(study: AppliedStudy, events: pl.DataFrame, times: pl.DataFrame) -> pl.DataFrame:
    """`AppliedStudy.predictions` at each `subject` and `as_of`, whether or not the study would
    still choose that time: a corrected admission moves every hour of its stay."""
    index = study.rules.index
    at_moments = bool(index and (index.after_hours or index.interval_days))
    start, end = (applied(lambda t, n=n: study.clock.day_of(t)[n], AS_OF) for n in (0, 1))
    as_of_end = pl.when(start == AS_OF, not at_moments).then(end).otherwise(AS_OF)
    given = times.with_columns(excluded=pl.lit(None, pl.String), as_of_end=as_of_end)
    return study.predictions(events, given, Problems())


def followed_up(study: AppliedStudy, events: pl.DataFrame, made: pl.DataFrame) -> pl.DataFrame:
    """A row for each of the predictions `made` that these events speak of. A row that is absent
    says nothing, so one whose stay they lack is left out.

    Args:
        made: With the columns of `KEY`.

    Returns:
        `outcome`, `observed_at` and `competing` as the service takes them. The outcome is null
        while it is pending, and where the study would no longer count the prediction. `event`,
        `died` and `left` are when the patient stopped being at risk, and `is_open` is their stay's.
    """
    first = by_patient(made, events.filter(IS_DATED), pl.min("start"))
    found = at_times(study, events, made.filter(pl.lit(first) <= AS_OF))
    stay_end = nearest(found, study.stays(events, Problems()), "start", pl.col("end"), "<=")
    found = found.with_columns(stay_end=stay_end)
    found = found.filter(STARTED_AT.is_null() | (_STAY_END >= STARTED_AT))
    rule, horizon = study.rules.outcome, study.rules.horizon
    assert rule is not None
    due = after(study.clock, round(horizon * DAY)) if horizon else pl.lit(NEVER)
    if rule.during_stay:
        outcome, competing = _TRUTH, pl.lit(False)
        followed_to = pl.min_horizontal(due, _STAY_END, "death")
    else:
        competing = (pl.col("label") == DIED) & (pl.col("died") <= due)
        # An observation period that has closed censors. The service reads that from the date.
        is_lost = (pl.col("end") < study.records_end - DAY) & ~pl.col("unobserved")
        is_lost &= ~pl.col("unsure").fill_null(False)
        outcome = pl.coalesce(_TRUTH, pl.when(is_lost).then(False))
        followed_to = pl.when(competing).then("died").otherwise(pl.min_horizontal(due, "end"))
    outcome = pl.when(pl.col("excluded").is_null()).then(outcome)
    # An event that was charted late may lie before the prediction.
    outcomes = dated(events, study.codes["[outcome]"])
    earlier = nearest(found, outcomes, "start", pl.col("start"), "<=")
    return found.select(
        *KEY,
        "excluded",
        "died",
        event=pl.when(_EXCLUDED == AFTER_FIRST).then(earlier).otherwise("event"),
        outcome=outcome,
        observed_at=pl.when(outcome).then("event").when(~outcome).then(followed_to),
        competing=(competing & ~outcome).fill_null(False),
        left=pl.when(pl.lit(rule.during_stay) & (_STAY_END != NEVER)).then(_STAY_END),
        is_open=((_STAY_END == NEVER) & pl.col("encounter").is_not_null()).fill_null(False),
    )


def stays_of(followed: pl.DataFrame, *, first_only: bool) -> pl.DataFrame:
    """For each patient and encounter: `as_of` of the latest prediction, `open`, `ended_at` and
    `ended_by`. With `first_only` any event ends it. Otherwise only one after the latest prediction.
    """
    event = pl.col("event").min() if first_only else pl.col("event").last()
    groups = followed.sort("as_of").group_by("subject", "encounter")
    stays = groups.agg(AS_OF.last(), event, pl.min("died", "left"), open=pl.last("is_open"))
    ends = {"died": "death", "event": "event", "left": "discharge"}
    ended_at = pl.min_horizontal(*ends)
    ended_by = pl.coalesce(pl.when(ended_at == pl.col(n)).then(pl.lit(w)) for n, w in ends.items())
    return stays.select(*KEY, "open", ended_at=ended_at, ended_by=ended_by)


def changed(
    followed: pl.DataFrame, logged: pl.DataFrame, as_of: int, *, absence_tells: bool
) -> pl.DataFrame:
    """The outcomes that differ from the log's, with each prediction's `id`.

    An event's `absence_tells` that it was taken back only in a stay's own row, or in a feed.
    """
    both = followed.join(logged, KEY, nulls_equal=True, suffix="_logged")
    observed_at, was = pl.col("observed_at"), pl.col("outcome_logged")
    differs = pl.col("outcome").ne_missing(was)
    differs |= observed_at.is_not_null() & observed_at.ne_missing(pl.col("observed_at_logged"))
    # A run as of an earlier time knows less, and must not take back what a later one reported.
    is_later = (pl.col("observed_at_logged") > as_of) & observed_at.is_null() & _EXCLUDED.is_null()
    is_absent = was & pl.col("event").is_null() & _EXCLUDED.is_null() & (not absence_tells)
    is_absent |= _EXCLUDED.is_in([UNKNOWN, NOTHING_YET, NO_AGE, TOO_NEW, LACKING])
    stands = (is_later | is_absent).fill_null(False)
    return both.filter(differs & ~stands).select("id", "outcome", "observed_at", "competing")


class Period(NamedTuple):
    since: int | None  # Predictions that fell due after it are wanted.
    as_of: int
    with_latest: bool  # So is each current patient's latest, whenever it fell due.


class Census(NamedTuple):
    due: pl.DataFrame  # The columns of `KEY`, and `as_of_end`.
    # A row for each patient: `KEY` of their latest prediction, why they have none (`excluded`),
    # and whether their stay is `open`.
    current: pl.DataFrame


def take_census(
    study: AppliedStudy, events: pl.DataFrame, period: Period, problems: Problems
) -> Census:
    found = study.predictions(events, None, problems).drop_nulls("as_of")
    # As of a date, that whole day's events count, so the prediction waits for the day's end.
    found = found.filter(period.as_of >= AS_OF_END).with_columns(encounter=_encounter("stay_start"))
    current = _current(study, events, found.unique("subject", keep="last"))
    found = found.filter(_EXCLUDED.is_null())
    wanted = [found.filter((NEVER if period.since is None else period.since) < AS_OF_END)]
    if period.with_latest:
        wanted.append(found.join(current, ["subject", "as_of"], "semi"))
    due = pl.concat(wanted).select(*KEY, "as_of_end").unique(KEY)
    return Census(due, current)


def _encounter(start: str) -> pl.Expr:
    return pl.col(start).cast(pl.Datetime("us")).dt.to_string(_ENCOUNTER)


def _current(study: AppliedStudy, events: pl.DataFrame, latest: pl.DataFrame) -> pl.DataFrame:
    """Those in a stay, if the study predicts during stays, and those whose latest prediction was
    made outside one and still holds. Neither after their death, nor after their event."""
    rules, now = study.rules, study.records_end
    assert rules.outcome is not None
    in_stays = rules.predicts_in_stays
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
    present = present.filter(pl.col("died").is_null(), _EXCLUDED.ne_missing(AFTER_FIRST))
    own = latest.filter(_STAY_END == NEVER).select("subject", "as_of", "excluded", risk=is_at_risk)
    inside = present.select("subject", encounter=_encounter("stay_start"), now="excluded")
    inside = inside.join(own, "subject", "left").filter(pl.col("risk").fill_null(True))
    why_none = pl.when(AS_OF.is_null()).then(pl.coalesce("now", pl.lit(NOT_YET)))
    inside = inside.select(*KEY, excluded=pl.coalesce("excluded", why_none), open=True)
    return pl.concat([inside, outside]).unique("subject", keep="first")


def findings_of(
    plan: history_findings.Plan,
    encoder: Encoder,
    events: pl.DataFrame,
    due: pl.DataFrame,
    problems: Problems,
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each row of `due` whose patient has these events, with the fields of its request."""
    own = due.join(events, "subject", "semi").sort("subject", "as_of")
    own = own.with_columns(excluded=pl.lit(None, pl.String))
    for table, met in history_findings.in_batches(
        plan, *history_findings.numbered(events, own), Problems()
    ):
        problems.update(met)
        sent = [_as_sent(encoder, statement) for statement in table.statements]
        bounds = np.searchsorted(table.rows, np.arange(1, len(table)))
        rows = zip(
            table.records[due.columns].to_dicts(),
            np.split(table.statement_ids, bounds),
            strict=True,
        )
        left_out = table.records.get_column(LEFT_OUT, default=[None] * len(table))
        for (row, numbers), unused in zip(rows, left_out, strict=True):
            # The service leaves these out too, and so its answer says that they were.
            beside = {} if unused is None else {"events": list(map(_as_event, unused))}
            known = [each for number in numbers.tolist() if (each := sent[number])]
            if known:
                symptoms = [name for name, value in known if value is None]
                values = {name: value for name, value in known if value is not None}
                yield row, {"symptoms": symptoms, "values": values} | beside
            else:
                # The service decides, as for `score`, whether such a record has a risk.
                strange = [table.statements[number][0] for number in numbers[:LISTED_CODES]]
                yield row, {"symptoms": strange, "events": []} | beside


def _as_event(unused: dict[str, Any]) -> dict[str, Any]:
    text, unit = (unused[name] and unused[name][:MAX_NAME] for name in ("text", "unit"))
    value = text if unused["number"] is None else unused["number"]
    time = None if unused["time"] == ALWAYS else in_utc(unused["start"]).isoformat()
    return {"time": time, "code": unused["name"], "value": value, "unit": unit}


def _as_sent(encoder: Encoder, statement: Statement) -> tuple[str, float | str | None] | None:
    """None for what is no finding: it would move no risk, and only fill the log."""
    name, state, value = statement
    if encoder.finding(name) is None:
        return None
    return name, value if state == "value" else None


def basis_of(plan: history_findings.Plan, found: pl.DataFrame, results: pl.DataFrame) -> pl.Series:
    """By prediction, a checksum of its results, from its look-back's start to `as_of_end`."""
    hashes = pl.struct("concept", "at", "number", "text").hash() % 2**36
    results = results.select("subject", "at", hash=hashes.cast(pl.Int64)).unique()
    until, before = (
        nearest(found, results, "at", pl.col("hash").cum_sum(), "<=", to=edge).fill_null(0)
        for edge in (AS_OF_END, look_back_start(plan) - 1)
    )
    return (until - before).cast(pl.String)


def with_evidence(
    plan: history_findings.Plan, due: pl.DataFrame, results: pl.DataFrame
) -> pl.DataFrame:
    """With each one's `basis`, when its `newest` result was taken, and the `ages` of its latest
    value of each concept, in seconds."""
    due = due.with_columns(
        basis=basis_of(plan, due, results), newest=newest_results(plan, due, results)
    ).with_row_index()
    by = ["subject", "concept"]
    values = results.filter(pl.col("number").is_not_null() | pl.col("text").is_not_null())
    pairs = due["index", "subject", "as_of", "as_of_end"].join(values[by].unique(), "subject")
    latest = pairs.sort("as_of_end").join_asof(
        values.sort("at"), left_on="as_of_end", right_on="at", by=by, check_sortedness=False
    )
    age = pl.struct("concept", seconds=(AS_OF - pl.col("start")).clip(0) // 10**6)
    ages = latest.filter(look_back_start(plan) <= AT).group_by("index").agg(ages=age)
    return due.join(ages, "index", "left").drop("index")


def interim_of(
    plan: history_findings.Plan, current: pl.DataFrame, made: pl.DataFrame, results: pl.DataFrame
) -> pl.DataFrame:
    """As `Census.due`: now, for each patient who has a result that their latest prediction lacked.

    Args:
        made: Their predictions in the order in which they were made, with `KEY` and `basis`.
    """
    index, now = plan.study.rules.index, pl.lit(plan.study.records_end, pl.Int64)
    assert index is not None
    is_new = (_EXCLUDED == NOT_YET) & index.begins_at_once
    wanted = current.filter(_EXCLUDED.is_null() | is_new, bool(index.interval_days))
    latest = made.sort("as_of", maintain_order=True).unique(KEY[:2], keep="last")
    found = wanted.select(KEY[:2]).join(latest, KEY[:2], "left", nulls_equal=True)
    found = found.with_columns(AS_OF.fill_null(now), as_of_end=now)
    found = found.filter(pl.col("basis").ne_missing(basis_of(plan, found, results)))
    return found.select(*KEY[:2], as_of=now, as_of_end=now)
