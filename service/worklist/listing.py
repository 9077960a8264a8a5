"""The worklist: each current patient's latest prediction, highest risk first.

An empty list does not mean a well ward. Read it with `unscored`, `last_run_at`, `problem` and
`refusals`.

Each prediction that is shown is recorded in the audit trail.

A risk is stale if any of these holds:

- It is older than one and a half of the study's intervals or, with no interval, than the horizon.
- Its newest result is older than that of 99 in 100 training predictions.
- Its run has a fault, or has the patient as unscored.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any

import orjson
from pydantic import Field
from typing_extensions import TypedDict

from aminet.findings.prediction import Caution, ScoredFinding
from aminet.metrics.alerts import is_worse
from aminet.origins import Origin
from service.db import reviews
from service.db.logged import Point, documents
from service.db.reviews import Reviewed, SeenReview
from service.db.runs import Cycle
from service.worklist.census import Census
from service.worklist.wording import Reason, Wording

LEADING_FINDINGS = 5
TREND_POINTS = 24
# In the study's intervals. A prediction is due after one, and a run needs time to make it.
OVERDUE_AFTER = 1.5


class TrendPoint(TypedDict):
    as_of: datetime
    probability: float


class Whereabouts(TypedDict):
    patient_id: str
    name: Annotated[str | None, Field(description="As last recorded, as are the next two.")]
    ward: str | None
    bed: str | None


class ListedPatient(Whereabouts):
    id: Annotated[str, Field(description="Of the latest prediction.")]
    as_of: datetime
    interim: Annotated[bool, Field(description="Made for a new result, between the usual times.")]
    probability: float
    flagged: bool | None
    observed_at: Annotated[datetime | None, Field(description="Of the newest result, in a run.")]
    stale: Annotated[bool, Field(description="The risk or its results are old, or may be.")]
    trend: Annotated[list[TrendPoint], Field(description="Oldest first, ending with this one.")]
    findings: Annotated[list[ScoredFinding], Field(description="The leading few.")]
    reasons: Annotated[list[Reason], Field(description="What raises the risk most.")]
    warnings: Annotated[list[Caution], Field(description="In words for a nurse.")]
    needs_review: Annotated[bool, Field(description="Flagged, and no review stands.")]
    review: Annotated[SeenReview | None, Field(description="The one that stands.")]
    reviews: Annotated[list[SeenReview], Field(description="All of this stay's, oldest first.")]
    may_take_off: bool


class UnscoredPatient(Whereabouts):
    reason: Annotated[str, Field(description="Why they have no risk.")]
    may_take_off: bool


class LeftPatient(Whereabouts):
    at: Annotated[datetime, Field(description="When they left.")]
    reason: Annotated[str, Field(description="Why.")]


class Worklist(TypedDict):
    as_of: datetime
    timezone: Annotated[str | None, Field(description="The hospital's, if the version has one.")]
    last_run_at: Annotated[datetime | None, Field(description="The end of the last good cycle.")]
    problem: Annotated[str | None, Field(description="What is wrong with a run, if anything.")]
    records_failing: Annotated[bool, Field(description="Whether that is in its records.")]
    alerts_failing: Annotated[bool, Field(description="Whether its alerts cannot be sent.")]
    run_overdue_seconds: Annotated[float, Field(description="How old `last_run_at` may be.")]
    records_until: Annotated[dict[str, datetime], Field(description="Each source's newest event.")]
    refusals: Annotated[list[str], Field(description="Why patients are being refused now, if so.")]
    wards: Annotated[list[str], Field(description="Those of all its patients.")]
    total: Annotated[int, Field(description="Patients on the list, before `limit`.")]
    unscored: Annotated[list[UnscoredPatient], Field(description="Current, and with no risk.")]
    left: Annotated[list[LeftPatient], Field(description="In the last 12 hours, latest first.")]
    patients: Annotated[list[ListedPatient], Field(description="Highest risk first.")]


def worklist(census: Census, limit: int, ward: str | None = None) -> Worklist:
    """Whoever has no known ward, and is flagged or unscored, is on every ward's list."""
    manifest, cycles = census.manifest, census.cycles

    def ward_of(patient_id: str) -> str | None:
        return whereabouts(census, patient_id)["ward"]

    def is_wanted(patient_id: str, *, is_urgent: bool) -> bool:
        own = ward_of(patient_id)
        return ward in (None, own) or (is_urgent and own is None)

    listed = [
        p for p in census.listed if is_wanted(p.patient_id, is_urgent=may_be_flagged(census, p))
    ]
    everyone = [*(point.patient_id for point in census.listed), *census.unscored]
    # The run that is nearest to being overdue stands for all.
    first_due = min(cycles.values(), key=_deadline, default=Cycle())
    problems = (
        _of_run(run, text)
        for run, cycle in cycles.items()
        for text in filter(None, (cycle.problem, cycle.alerts_problem))
    )
    return {
        "as_of": census.as_of,
        "timezone": manifest.clock.name,
        "last_run_at": first_due.succeeded_at,
        "problem": " ".join(problems) or None,
        "records_failing": any(cycle.problem for cycle in cycles.values()),
        "alerts_failing": any(cycle.alerts_problem for cycle in cycles.values()),
        "run_overdue_seconds": first_due.overdue_after.total_seconds(),
        "records_until": {
            _of_run(run, source): datetime.fromisoformat(time)
            for run, cycle in cycles.items()
            for source, time in orjson.loads(cycle.records_until or "{}").items()
        },
        "refusals": [],  # The log cannot tell: they are monitoring's.
        "wards": sorted(set(filter(None, map(ward_of, everyone)))),
        "total": len(listed),
        "unscored": [
            {**whereabouts(census, id), "reason": why, "may_take_off": census.may_take_off(id)}
            for id, why in sorted(census.unscored.items())
            if is_wanted(id, is_urgent=True)
        ],
        "left": [
            {**whereabouts(census, id), "at": gone.at, "reason": gone.reason}
            for id, gone in sorted(census.left.items(), key=lambda item: item[1], reverse=True)
            if is_wanted(id, is_urgent=False)
        ],
        "patients": list(rows(census, listed[:limit])),
    }


def _deadline(cycle: Cycle) -> float:
    return (cycle.succeeded_at + cycle.overdue_after).timestamp() if cycle.succeeded_at else 0


def _of_run(run: str, text: str) -> str:
    return f"{run}: {text}" if run else text


def may_be_flagged(census: Census, point: Point) -> bool:
    """Another version may have had another threshold."""
    threshold = census.manifest.threshold
    is_active = point.version == census.manifest.version
    return not is_active or (threshold is not None and point.probability >= threshold)


def whereabouts(census: Census, patient_id: str) -> Whereabouts:
    name, ward, bed = own[1:4] if (own := census.shown.get(patient_id)) else (None, None, None)
    return {"patient_id": patient_id, "name": name, "ward": ward, "bed": bed}


def rows(census: Census, shown: Sequence[Point]) -> Iterator[ListedPatient]:
    manifest, connection = census.manifest, census.timelines.connection
    patient_ids, wording = [point.patient_id for point in shown], Wording(manifest.vocabulary)
    of_runs = [point.id for point in shown if point.is_runs]
    details = {id: sent.get("run") or {} for id, sent in documents(connection, "request", of_runs)}
    by_id, answers = {point.id: point for point in shown}, dict[str, Any]()
    for id, answer in documents(connection, "response", list(by_id)):
        ages, findings = details.get(id, {}).get("ages", {}), answer["findings"]
        answers[id] = {
            "flagged": answer["flagged"],
            "findings": findings[:LEADING_FINDINGS],
            "reasons": wording.reasons(findings, by_id[id].as_of, ages),
            "warnings": wording.warnings(answer["warnings"]),
        }
    trends = census.timelines.trends(shown, TREND_POINTS)
    reviewed = reviews.of_patients(connection, manifest.name, patient_ids, census.as_of)
    last_seen = [own[-1].seen.id for own in reviewed.values()]
    was_flagged = {id: seen["flagged"] for id, seen in documents(connection, "response", last_seen)}
    for point in (point for point in shown if point.id in answers):  # Others have been erased.
        answer, newest = answers[point.id], details.get(point.id, {}).get("observed_at")
        observed_at = datetime.fromisoformat(newest) if newest else None
        trend = [p for p in trends[point.patient_id] if is_of_stay(census, p, point, loosely=True)]
        own = [r for r in reviewed[point.patient_id] if is_of_stay(census, r.seen, point)]
        stands = own and _stands(
            census, own[-1], trend, was_flagged | {point.id: answer["flagged"]}
        )
        yield {
            **whereabouts(census, point.patient_id),
            "id": point.id,
            "as_of": point.as_of,
            "interim": point.origin == Origin.INTERIM,
            "probability": point.probability,
            "flagged": answer["flagged"],
            "observed_at": observed_at,
            "stale": _is_stale(census, point, observed_at, bool(details.get(point.id))),
            "trend": [{"as_of": p.as_of, "probability": p.probability} for p in trend],
            "findings": answer["findings"],
            "reasons": answer["reasons"],
            "warnings": answer["warnings"],
            "needs_review": bool(answer["flagged"] and not stands),
            "review": own[-1].review if stands else None,
            "reviews": [each.review for each in own],
            "may_take_off": census.may_take_off(point.patient_id),
        }


def is_of_stay(census: Census, earlier: Point, point: Point, *, loosely: bool = False) -> bool:
    """Whether both are of one stay, even if its start has been corrected between them. Callers'
    encounters are taken `loosely`, as some give each prediction its own."""
    if not point.is_runs:
        return loosely or earlier.encounter_id == point.encounter_id
    starts = (stay.started_at for stay in census.stays_of(point) if stay.started_at)
    is_same = earlier.is_runs and earlier.encounter_id == point.encounter_id
    return is_same or any(start < earlier.as_of for start in starts)


def _is_stale(census: Census, point: Point, observed_at: datetime | None, is_known: bool) -> bool:
    """`is_known` is whether the prediction says what results it had."""
    days, pace = census.manifest.study.interval_days, census.manifest.pace
    if census.as_of - point.as_of > (timedelta(OVERDUE_AFTER * days) if days else census.lasts):
        return True
    if not point.is_runs:
        return False
    age = (point.as_of - observed_at) / timedelta(microseconds=1) if observed_at else float("inf")
    if is_known and pace and pace.is_old(age):
        return True
    own = [census.cycles[stay.run] for stay in census.stays_of(point)] or census.cycles.values()
    is_failing = any(cycle.problem for cycle in own)
    return is_failing or point.patient_id in census.unscored


def _stands(
    census: Census, last: Reviewed, trend: Sequence[Point], flags: Mapping[str, bool | None]
) -> bool:
    """A review covers only what its reviewer saw. With no snooze, that is one prediction."""
    seen, at, manifest = last.seen, last.review["at"], census.manifest
    if not manifest.study.snooze_hours:
        return seen.id == trend[-1].id
    # On a list of the past, a review that was made later counts from its prediction.
    start = at if at <= census.as_of else seen.as_of
    if census.as_of >= start + timedelta(hours=manifest.study.snooze_hours):
        return False
    since = [p for p in trend if (p.as_of, p.id) > (seen.as_of, seen.id) or p is trend[-1]]
    threshold = 2 if manifest.threshold is None else manifest.threshold
    is_flagged = any(flags.get(p.id, p.probability >= threshold) for p in since)
    if is_flagged and not flags.get(seen.id):
        return False
    return not any(is_worse(point.probability, seen.probability) for point in since)
