"""Whether patients are being scored at all. Drift sees only those who were.

It asks nothing of the database, so it can be judged afresh while that is away.

Each `check` is given here with its status, and its alert in Prometheus:

- `database` (`down`, `AminetDatabaseDown`): the database is away, or refuses writes.
- `refusals` (`refusing`, `AminetPatientsRefused`): too many of this model's patients were refused.
- `run_stopped` (`incomplete`, `AminetRunStopped`): a run's next good cycle is overdue.
- `run_failed` (`incomplete`, `AminetRunFailed`): its last cycle had a fault.
- `run_unscored` (`incomplete`, `AminetRunLeftPatients`): its last cycle gave no risk to a patient
  who was due one.
- `run_alerts` (`incomplete`, `AminetAlertsNotSent`): its alerts cannot be sent.
- `silence` (`silent`, `AminetSilent`): the model has scored patients before, but none for
  `AMINET_SILENT_HOURS`.
- `version` (`faulty`, `AminetModelFaulty`): the promoted version cannot be loaded.

The service has a status of its own, in `service` and at `GET /monitoring`. It is `down`, `ok`, or
`refusing` with the check `unassigned` and the alert `AminetServiceRefusing`. Requests whose model
is not known count there, and turn no model red.

One more alert, `AminetIssuerDown`, fires when the keys for signing in cannot be fetched for five
minutes. If no version of a model can be loaded, its monitoring route answers 503.

Ten refused requests in a row raise an alarm, until someone is scored. Refusals also raise one at
these numbers, so an alarm may outlast its fault by an hour or a day. A share is of all patients,
scored or refused. The last hour may reach back 70 minutes.

- The database, the model or the issuer failed; a revoked key; a missing scope; too large a batch or
  body. In the last hour: any. In 24 hours: over 20%.
- Overload, a rate limit, a timeout. In the last hour: 5, and over 1%. In 24 hours: 5, and over 20%.
- A request that cannot be scored; an expired sign-in. In the last hour: 5, and over 20%. In 24
  hours: 5, and over 20%.
- An unknown key or a bad token. In the last hour: 5, and over 20%. In 24 hours: 20, and over 50%.
- No key at all; a request from another site. In the last hour: 20, and over 20%. In 24 hours:
  never.

These are counted:

- Each patient of a batch counts. A request that was refused before its body was read, as for a
  revoked key, counts once. So does a run's cycle that is refused.
- Trials never count, and nor do replays if `AMINET_MONITOR_REPLAYS` is false.
- A refusal whose model is not known, such as an unread `/predict` or one for a model that is not
  served, is the service's own. Every model shows these in `unassigned`, and as rows whose `model`
  is null.
- A CDS call counts as scored if it got a risk, even in a silent trial. It counts as
  `no_known_findings` if the model knows nothing in the record, and as out of scope if the patient
  has died.

While the database is away, the report has the current `traffic` of that replica, and the last
figures. The counts are stored when the database is back, unless their worker stops first. After 10
seconds in which the database cannot be read, callers with a key get 503 in place of the report.
`/metrics` goes on.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import Enum
from typing import NamedTuple

from aminet.errors import RefusalError
from service.db import monitoring
from service.db.feed import TAKEN, Count
from service.db.monitoring import KEPT, UNASSIGNED, Refused
from service.db.runs import Cycle
from service.monitoring.report import Alarm, Scored, ServiceHealth, Traffic, TrafficStatus, Unscored

HOUR = timedelta(hours=1)


class Limit(NamedTuple):
    """It is passed by at least `fewest` refusals that are over `share` of a window's patients."""

    window: timedelta
    fewest: int
    share: float


class Tolerance(Enum):
    """The hour shows a sudden fault under heavy traffic, and the day a night's batch."""

    BLOCKED = (Limit(HOUR, 1, 0), Limit(KEPT, 1, 0.2))  # It will not pass by itself.
    BUSY = (Limit(HOUR, 5, 0.01), Limit(KEPT, 5, 0.2))  # A retry may have been answered.
    BAD_REQUEST = (Limit(HOUR, 5, 0.2), Limit(KEPT, 5, 0.2))
    WRONG_KEY = (Limit(HOUR, 5, 0.2), Limit(KEPT, 20, 0.5))
    STRANGER = (Limit(HOUR, 20, 0.2),)  # Anyone can send these, so they are soon forgotten.
    OUT_OF_SCOPE = ()  # No risk was due.


class Explanation(NamedTuple):
    tolerance: Tolerance
    why: str
    action: str


_AGAIN = "Have these patients sent again."
_ASK = "Ask whoever sends them what has changed. Each answer names the fault."
_SPLIT = "Have the caller send less at a time"
_NETWORK = "Check the network, and the caller's timeout."
_MAKE_A_KEY = "If the caller is yours, give it a key with aminet keys add."
_CAUSES = {
    Tolerance.BLOCKED: {
        "database_unavailable": (
            "The database could not record the prediction",
            f"Check that it is running, takes writes and has disk space. {_AGAIN}",
        ),
        "model_unavailable": (
            "The model could not be loaded",
            f"Read why in the log, and copy the version again or roll back. {_AGAIN}",
        ),
        "internal_error": (
            "The service or the model failed",
            "Look for request_failed in the log. If it began with a promotion, roll back.",
        ),
        "unauthorized.revoked": (
            "The caller's key was revoked",
            "Give it a new key, or have it stop.",
        ),
        "issuer_unavailable": (
            "Sign-ins could not be checked",
            "Look for issuer_unavailable in the log, and check that the issuer can be reached.",
        ),
        "forbidden": (
            "The caller lacks the scope to ask",
            "Give it the scope predict, and outcomes too for a run. The log names the request.",
        ),
        "batch_too_large": ("The batch was too large", f"{_SPLIT}, or raise AMINET_MAX_BATCH."),
        "body_too_large": (
            "The request was too large to read",
            f"{_SPLIT}, or raise AMINET_MAX_BODY_BYTES.",
        ),
    },
    Tolerance.BUSY: {
        "rate_limited": (
            "The caller went over its rate limit",
            "Have it slow down or send batches, or raise its limit.",
        ),
        "overloaded": ("The service was overloaded", "Add workers or replicas."),
        "too_much_work": ("The request was too much work", f"{_SPLIT}."),
        "caller_left": ("The caller stopped waiting", "Add workers, or lengthen its timeout."),
        "body_timeout": ("The upload took too long", _NETWORK),
        "body_incomplete": ("The upload was cut short", _NETWORK),
    },
    Tolerance.BAD_REQUEST: {
        "unauthorized.expired": (
            "The caller's sign-in had expired",
            "Have it renew its token in time, and check both clocks.",
        ),
        "model_not_found": (
            "No such model is served",
            "Correct the name, or restore the model.",
        ),
        "model_required": ("No model was named", "Name one, or set AMINET_DEFAULT_MODEL."),
        "version_not_found": ("The model has no such version", "Have the caller name none."),
        "no_known_findings": (
            "The record held nothing that the model knows",
            "Compare the names and codes that are sent with the model's vocabulary.",
        ),
        "prefetch_incomplete": (
            "The EHR did not send all of the record",
            "Have it fill every prefetch query, or list its server in AMINET_FHIR_SERVERS.",
        ),
        "incomplete_record": ("The record was incomplete", "Have the caller send every page."),
        "no_patient": ("The record named no patient", _ASK),
        "mixed_patients": ("The record mixed several patients", _ASK),
        "unreadable_value": ("A value could not be read", _ASK),
        "doubtful_findings": (
            "The answer hung on a name that the model does not know",
            "Have the caller correct it, or add an alias. Each answer has suggestions.",
        ),
        "implausible_value": (
            "A number was impossible, or seemed to be in another unit",
            "Have the caller send each number with its unit. Each answer names the finding.",
        ),
        "conflicting_findings": ("Findings contradicted each other", _ASK),
        "too_many_findings": ("There were too many findings", _ASK),
        "invalid_json": ("The request was not JSON", _ASK),
        "invalid_request": ("The request was malformed", _ASK),
        "idempotency_key_reused": ("An Idempotency-Key was used for another request", _ASK),
    },
    Tolerance.WRONG_KEY: {
        "unauthorized.unknown": ("The caller's key is not known here", _MAKE_A_KEY),
        "unauthorized.invalid": (
            "The caller's token was refused",
            "If the caller is yours, its answer names the fault, such as the issuer or audience.",
        ),
    },
    Tolerance.STRANGER: {
        "unauthorized": ("The caller sent no valid key or token", _MAKE_A_KEY),
        "forbidden.cross_site": (
            "A page on another site tried to act for someone who is signed in",
            "If it is a CDS client of yours, list it in AMINET_CDS_ORIGINS.",
        ),
        "loopback_only": ("Another machine called, and the service has no keys", _MAKE_A_KEY),
        "host_not_allowed": ("The call came by an unknown host name, with no key", _MAKE_A_KEY),
    },
    Tolerance.OUT_OF_SCOPE: {
        "deceased": ("The patient has died", "Nothing: no risk is due."),
        "erased": ("The patient was erased", "Nothing: no risk is due."),
        "purged": ("The prediction is older than the log keeps", "Nothing: no risk is due."),
    },
}
_EXPLANATIONS = {
    cause: Explanation(tolerance, *words)
    for tolerance, causes in _CAUSES.items()
    for cause, words in causes.items()
}


def cause_of(refusal: RefusalError) -> str:
    """Its code and, after a dot, any `reason` that is explained apart."""
    detailed = f"{refusal.code}.{refusal.details.get('reason')}"
    return detailed if detailed in _EXPLANATIONS else refusal.code


def explain(cause: str) -> Explanation:
    unknown = Explanation(Tolerance.BAD_REQUEST, f"The request was refused as {cause}", _ASK)
    return _EXPLANATIONS.get(cause, unknown)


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
    "run_alerts": "incomplete",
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
    broken: Collection[str] = ()  # The models, or `UNASSIGNED`, whose latest requests all failed.
    cycles: Mapping[str, Cycle] = field(default_factory=dict)  # By the run's name.
    left_by_runs: Mapping[str, Counter[str]] = field(default_factory=dict)  # Patients, by reason.
    feed: Collection[Count] = ()


def traffic(situation: Situation) -> Traffic:
    model, scored = situation.model, situation.scored
    own, own_alarms = _refusals(situation, model, scored)
    unassigned, _ = _refusals(situation, UNASSIGNED, situation.scored_by_all)
    of_runs = (alarm for run in situation.cycles for alarm in _run_alarms(situation, run))
    found = [*own_alarms, *of_runs, *_other_alarms(situation)]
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


def service_health(situation: Situation) -> ServiceHealth:
    _, alarms = _refusals(situation, UNASSIGNED, situation.scored_by_all)
    alarms += _feed_alarms(situation)
    if situation.is_database_down:
        down = Alarm(check="database", message=DATABASE_DOWN)
        return ServiceHealth(status="down", alarms=[down, *alarms])
    return ServiceHealth(status="refusing" if alarms else "ok", alarms=alarms)


def _feed_alarms(situation: Situation) -> Iterator[Alarm]:
    for stream, cause, count, last_at in situation.feed:
        if cause not in TAKEN and last_at and situation.now - last_at < HOUR:
            message = (
                f"The HL7 feed rejects messages ({stream}: {cause.replace('_', ' ')}): {count:,} "
                f"so far, the last at {last_at:%H:%M} UTC. Each answer names the fault. Have them "
                "mended and sent again."
            )
            yield Alarm(check="feed", message=message)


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
    in_a_row = monitoring.latest(situation.refused, model) if model in situation.broken else ()
    alarmed = {refusal.cause for refusal in in_a_row}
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
            alarms.append(alarm_of(row))
    return rows, alarms


def _since(situation: Situation, model: str, window: timedelta) -> Counter[str]:
    start, causes = (situation.now - window).timestamp(), Counter[str]()
    for each, count in situation.refused.items():
        if each.model == model and each.slot_end > start and not each.is_moment:
            causes[each.cause] += count
    return causes


def _none_since(situation: Situation, model: str, cause: str) -> datetime | None:
    ends = (r.slot_end for r in situation.refused if (r.model, r.cause) == (model, cause))
    last = datetime.fromtimestamp(max(ends), UTC)
    return last if last <= situation.now else None


def alarm_of(row: Unscored) -> Alarm:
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


def _run_alarms(situation: Situation, run: str) -> Iterator[Alarm]:
    cycle, whose = situation.cycles[run], f"The run {run}" if run else "The run"
    if cycle.problem:
        message = f"{whose} has a fault, so the worklist is out of date. It said: {cycle.problem}"
        yield Alarm(check="run_failed", message=message)
    last = cycle.succeeded_at
    if last is None or situation.now - last > cycle.overdue_after:
        since = f"since {last:%Y-%m-%d %H:%M} UTC" if last else "yet"
        message = f"{whose} has had no good cycle {since}. Tell the ward, and check training.run."
        yield Alarm(check="run_stopped", message=message)
    if left := situation.left_by_runs.get(run):
        why = "; ".join(f"{reason} ({count:,})" for reason, count in left.most_common(3))
        message = (
            f"{whose} left out {left.total():,} of the patients who were due a risk: {why}. The "
            "worklist names them, so that the ward can assess them without it."
        )
        yield Alarm(check="run_unscored", message=message)
    if cycle.alerts_problem:
        message = f"{whose} cannot send its alerts. It said: {cycle.alerts_problem}"
        yield Alarm(check="run_alerts", message=message)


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
