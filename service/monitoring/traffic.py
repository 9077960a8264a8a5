"""Whether patients are being scored at all. Drift sees only those who were.

It asks nothing of the database, so it can be judged afresh while that is away.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from service.db.refusals import KEPT, UNASSIGNED, Refused
from service.db.runs import Cycle
from service.monitoring.report import Alarm, Scored, Traffic, TrafficStatus, Unscored
from service.monitoring.unscored import HOUR, Tolerance, explain

DATABASE_DOWN = (
    "Nobody is being scored: the database is not available, or refuses writes. Check that it is "
    "running and has disk space. The service then resumes by itself."
)
# By an alarm's check, the gravest first.
STATUSES: dict[str, TrafficStatus] = {
    "database": "down",
    "refusals": "refusing",
    "run_stopped": "incomplete",
    "run_failed": "incomplete",
    "run_unscored": "incomplete",
    "unassigned": "refusing",
    "silence": "silent",
    "version": "faulty",
}


@dataclass(frozen=True)
class Situation:
    """What a worker knows of one model, and of the service around it."""

    model: str
    now: datetime
    scored: Scored
    scored_by_all: Scored
    refused: Counter[Refused]  # Of every model.
    silent_hours: float
    is_database_down: bool = False
    is_faulty: bool = False
    cycle: Cycle | None = None
    left_by_run: Counter[str] = field(default_factory=Counter)  # Patients, by reason.


def traffic(situation: Situation) -> Traffic:
    model, scored = situation.model, situation.scored
    own, own_alarms = _refusals(situation, model, scored)
    unassigned, service_alarms = _refusals(situation, UNASSIGNED, situation.scored_by_all)
    found = [*own_alarms, *service_alarms, *_run_alarms(situation), *_other_alarms(situation)]
    alarms = sorted(found, key=lambda alarm: list(STATUSES).index(alarm.check))
    refusals = _by_code(own)
    return Traffic(
        status=STATUSES[alarms[0].check] if alarms else "ok" if scored.last_at else "no_traffic",
        scored=scored.day,
        refused=sum(refusals.values()),
        refusals=refusals,
        unassigned=_by_code(unassigned),
        unscored=[*own, *unassigned],
        last_scored_at=scored.last_at,
        alarms=alarms,
    )


def _by_code(rows: list[Unscored]) -> dict[str, int]:
    codes = Counter[str]()
    for row in rows:
        if row.is_risk_due:
            codes[row.cause.partition(".")[0]] += row.count
    return dict(codes.most_common())


def _refusals(
    situation: Situation, model: str, scored: Scored
) -> tuple[list[Unscored], list[Alarm]]:
    counts = {window: _since(situation, model, window) for window in (HOUR, KEPT)}
    alarmed = set[str]()
    for tolerance in Tolerance:
        for window, fewest, share in tolerance.value:
            causes = [each for each in counts[window] if explain(each).tolerance is tolerance]
            refused = sum(counts[window][each] for each in causes)
            answered = scored.hour if window == HOUR else scored.day
            if refused >= fewest and refused > share * (refused + answered):
                alarmed.update(causes)
    rows, alarms = [], []
    for cause, count in counts[KEPT].most_common():
        tolerance, why, action = explain(cause)
        row = Unscored(
            model=model or None,
            cause=cause,
            count=count,
            in_last_hour=counts[HOUR][cause],
            none_since=_none_since(situation, model, cause),
            why=why,
            action=action,
            is_risk_due=tolerance is not Tolerance.OUT_OF_SCOPE,
            is_alarming=cause in alarmed,
        )
        rows.append(row)
        if row.is_alarming:
            alarms.append(_alarm(row))
    return rows, alarms


def _since(situation: Situation, model: str, window: timedelta) -> Counter[str]:
    start, causes = (situation.now - window).timestamp(), Counter[str]()
    for each, count in situation.refused.items():
        if each.model == model and each.slot_end > start:
            causes[each.cause] += count
    return causes


def _none_since(situation: Situation, model: str, cause: str) -> datetime | None:
    ends = (r.slot_end for r in situation.refused if (r.model, r.cause) == (model, cause))
    last = datetime.fromtimestamp(max(ends), UTC)
    return last if last <= situation.now else None


def _alarm(row: Unscored) -> Alarm:
    lately = (
        f"none since {row.none_since:%H:%M} UTC"
        if row.none_since
        else "some in the last 10 minutes"
    )
    how_many = f"{row.count:,} refused in 24 hours, {lately}"
    if row.model:
        return Alarm(check="refusals", message=f"{row.why}: {how_many}. {row.action}")
    whose = "For the service as a whole, as their model is not known"
    return Alarm(check="unassigned", message=f"{whose}. {row.why}: {how_many}. {row.action}")


def _run_alarms(situation: Situation) -> Iterator[Alarm]:
    if (cycle := situation.cycle) is None:
        return
    if cycle.problem:
        message = f"The last run failed, so the worklist is out of date. It said: {cycle.problem}"
        yield Alarm(check="run_failed", message=message)
    last = cycle.succeeded_at
    if last is None or situation.now - last > cycle.overdue_after:
        since = f"since {last:%Y-%m-%d %H:%M} UTC" if last else "yet"
        message = f"No run has finished {since}. Tell the ward, and check that training.run is up."
        yield Alarm(check="run_stopped", message=message)
    if left := situation.left_by_run:
        why = "; ".join(f"{reason} ({count:,})" for reason, count in left.most_common(3))
        message = (
            f"Of the patients who were due a risk, the last good run left out {left.total():,}: "
            f"{why}. The worklist names them, so that the ward can assess them without it."
        )
        yield Alarm(check="run_unscored", message=message)


def _other_alarms(situation: Situation) -> Iterator[Alarm]:
    if situation.is_database_down:
        yield Alarm(check="database", message=DATABASE_DOWN)
    if situation.is_faulty:
        message = (
            "The promoted version cannot be loaded, so patients are scored by the one named here. "
            "Read why in the log, and copy the version again or roll back."
        )
        yield Alarm(check="version", message=message)
    last = situation.scored.last_at
    if last and (hours := (situation.now - last) / HOUR) > situation.silent_hours > 0:
        message = f"No patient has been scored for {hours:,.0f} hours. Check what sends them."
        yield Alarm(check="silence", message=message)
