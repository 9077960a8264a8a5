"""The worklist: each current patient's latest prediction, highest risk first."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from aminet.findings.prediction import ScoredFinding
from aminet.model.manifest import Manifest
from aminet.origins import Origin
from aminet.study.definition import Study
from aminet.study.labels import Horizon
from aminet.time import Clock, instant
from service.db import reviews, runs
from service.db.engine import Connection
from service.db.logged import Ending, Point, Timelines, documents
from service.db.reviews import Review, Reviewed
from service.db.runs import Cycle, Stay
from service.db.times import logged_as_of

LEADING_FINDINGS = 5
TREND_POINTS = 24
# In the study's intervals. A prediction is due after one, and a run needs time to make it.
OVERDUE_AFTER = 1.5
NOT_SCORED_YET = "There is no prediction for this stay."


class TrendPoint(TypedDict):
    as_of: datetime
    probability: float


class ListedPatient(TypedDict):
    patient_id: str
    id: Annotated[str, Field(description="Of the latest prediction.")]
    as_of: datetime
    probability: float
    flagged: bool | None
    stale: Annotated[bool, Field(description="A later prediction is overdue.")]
    trend: Annotated[list[TrendPoint], Field(description="Oldest first, ending with this one.")]
    findings: Annotated[list[ScoredFinding], Field(description="The leading few.")]
    review: Annotated[Review | None, Field(description="The latest, until the snooze ends.")]


class UnscoredPatient(TypedDict):
    patient_id: str
    reason: str


class Worklist(TypedDict):
    as_of: datetime
    timezone: Annotated[str | None, Field(description="The hospital's, if the version has one.")]
    last_run_at: Annotated[datetime | None, Field(description="The end of the last good cycle.")]
    problem: Annotated[str | None, Field(description="Why the latest cycle failed, if it did.")]
    run_overdue_seconds: Annotated[float, Field(description="How old `last_run_at` may be.")]
    refusals: Annotated[list[str], Field(description="Why patients are being refused now, if so.")]
    total: Annotated[int, Field(description="Patients on the list, before `limit`.")]
    unscored: Annotated[list[UnscoredPatient], Field(description="Current, and with no risk.")]
    patients: list[ListedPatient]


def worklist(connection: Connection, manifest: Manifest, as_of: datetime, limit: int) -> Worklist:
    """As it stood at `as_of`, by the horizon and the study of the version in `manifest`."""
    model, study = manifest.name, manifest.study
    timelines = Timelines(connection, model, as_of)
    lasts = timedelta(days=manifest.target.horizon_days or 1)
    cycle = runs.cycles(connection).get(model, Cycle())
    stays, endings = defaultdict(list), defaultdict(list)
    for stay in runs.stays(connection, model):
        stays[stay.patient_id].append(stay)
    # Twice as far back, as an event may be reported on an earlier prediction than the latest.
    for ending in timelines.endings(as_of - 2 * lasts):
        endings[ending.patient_id].append(ending)

    current, accounted_for = [], set()
    for point in timelines.latest(as_of - lasts):
        theirs = stays[point.patient_id]
        own = [s for s in theirs if point.origin != Origin.RUN or _is_of(point, s)]
        is_open = any(_is_open(stay, study, as_of) for stay in own)
        is_over = any(_has_ended(stay, point, study, as_of) for stay in theirs)
        is_over = is_over or _is_reported_over(
            endings[point.patient_id], point, as_of, manifest.clock
        )
        is_listed = not is_over and (is_open or point.as_of > as_of - lasts)
        if is_listed:
            current.append(point)
        if is_listed or is_open:
            accounted_for.add(point.patient_id)
    current.sort(key=lambda point: (-point.probability, point.patient_id))

    unscored = runs.unscored(connection, model)
    if cycle.as_of and cycle.as_of <= as_of:  # Before that, they may not have been admitted.
        for patient_id in stays.keys() - accounted_for:
            if any(stay.open and not stay.ended_at for stay in stays[patient_id]):
                unscored.setdefault(patient_id, NOT_SCORED_YET)
    return {
        "as_of": as_of,
        "timezone": manifest.clock.name,
        "last_run_at": cycle.succeeded_at,
        "problem": cycle.problem,
        "run_overdue_seconds": cycle.overdue_after.total_seconds(),
        "refusals": [],  # The log cannot tell: they are monitoring's.
        "total": len(current),
        "unscored": [{"patient_id": p, "reason": why} for p, why in sorted(unscored.items())],
        "patients": list(_rows(timelines, current[:limit], study, lasts)),
    }


def _is_of(point: Point, stay: Stay) -> bool:
    return point.encounter_id == stay.encounter_id


def _is_open(stay: Stay, study: Study, as_of: datetime) -> bool:
    """One that has closed since was open at an earlier `as_of`."""
    ends_with_stay = bool(study.outcome and study.outcome.during_stay)
    return stay.open or (ends_with_stay and stay.ended_at is not None and stay.ended_at > as_of)


def _has_ended(stay: Stay, point: Point, study: Study, as_of: datetime) -> bool:
    """An end before the prediction was charted late, unless the event can come again."""
    if stay.ended_at is None or stay.ended_at > as_of:
        return False
    if stay.ended_at >= point.as_of:
        return True
    is_final = not stay.open or bool(study.outcome and study.outcome.first)
    return is_final and _is_of(point, stay)


def _is_reported_over(
    endings: Sequence[Ending], point: Point, as_of: datetime, clock: Clock
) -> bool:
    """By an outcome that came after the prediction. An undated one tells only of its own."""
    for prediction_id, _, observed, reported_at in endings:
        if observed.at is None:
            if prediction_id == point.id and reported_at <= as_of:
                return True
        elif clock.place(observed.at).start <= instant(as_of):
            label = Horizon(1, clock=clock).label(observed, logged_as_of(point.as_of, clock))
            if label.counts_as != "nothing":
                return True
    return False


def _rows(
    timelines: Timelines, shown: Sequence[Point], study: Study, lasts: timedelta
) -> Iterable[ListedPatient]:
    connection, as_of = timelines.connection, timelines.until
    patient_ids = [point.patient_id for point in shown]
    answers = {
        id: (answer["flagged"], answer["findings"][:LEADING_FINDINGS])
        for id, answer in documents(connection, "response", [point.id for point in shown])
    }
    trends = timelines.trends(patient_ids, TREND_POINTS)
    reviewed = reviews.latest(connection, timelines.model, patient_ids, as_of)
    fresh_for = timedelta(OVERDUE_AFTER * study.interval_days) if study.interval_days else lasts
    for point in shown:
        if point.id not in answers:  # It was erased meanwhile.
            continue
        flagged, findings = answers[point.id]
        yield {
            "patient_id": point.patient_id,
            "id": point.id,
            "as_of": point.as_of,
            "probability": point.probability,
            "flagged": flagged,
            "stale": as_of - point.as_of > fresh_for,
            "trend": [
                {"as_of": each.as_of, "probability": each.probability}
                for each in trends[point.patient_id]
                if not _are_of_different_stays(each, point)
            ],
            "findings": findings,
            "review": _standing(reviewed.get(point.patient_id), point, study, as_of),
        }


def _are_of_different_stays(one: Point, other: Point) -> bool:
    """Only a run's `encounter_id` is known to be a stay."""
    return one.origin == other.origin == Origin.RUN and one.encounter_id != other.encounter_id


def _standing(last: Reviewed | None, point: Point, study: Study, as_of: datetime) -> Review | None:
    """With no snooze, each prediction is an alert of its own, and needs its own review."""
    if last is None:
        return None
    if not study.snooze_hours:
        return last.review if last.prediction_id == point.id else None
    # On a list of the past, a review that was made later counts from its prediction.
    start = last.review["at"] if last.review["at"] <= as_of else last.as_of
    return last.review if as_of < start + timedelta(hours=study.snooze_hours) else None
