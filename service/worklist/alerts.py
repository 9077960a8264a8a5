"""Which patients a receiver has yet to be told of."""

from collections.abc import Iterator
from datetime import timedelta

from typing_extensions import TypedDict

from aminet.metrics.alerts import is_worse
from service.db import alerts
from service.db.logged import Point
from service.worklist.census import Census
from service.worklist.listing import ListedPatient, is_of_stay, may_be_flagged, rows


class DueAlert(TypedDict):
    """All that a message may hold, with the `id` by which it is claimed."""

    id: str
    ward: str | None
    bed: str | None


def due_alerts(census: Census, run: str, receiver: str) -> Iterator[DueAlert]:
    """For the patients of this run, and those of no run. Only a latest prediction can be due."""
    cycle = census.cycles.get(run)
    if cycle and cycle.as_of and census.as_of < cycle.as_of:
        return
    points = {
        point.patient_id: point
        for point in census.listed
        if may_be_flagged(census, point)
        and run in ([stay.run for stay in census.stays_of(point)] or [run])
    }
    sent = alerts.last_sent(census.timelines.connection, census.manifest.name, receiver, [*points])
    for row in rows(census, list(points.values())):
        last = sent.get(row["patient_id"])
        if row["needs_review"] and not (
            last and _covers(census, last, points[row["patient_id"]], row)
        ):
            yield {"id": row["id"], "ward": row["ward"], "bed": row["bed"]}


def _covers(census: Census, last: alerts.Sent, point: Point, row: ListedPatient) -> bool:
    """As a review would. But once it has been answered, that review's end is news."""
    if last.point.id == point.id:
        return True
    snooze = timedelta(hours=census.manifest.study.snooze_hours or 0)
    return (
        is_of_stay(census, last.point, point)
        and point.as_of - last.point.as_of < snooze
        and not is_worse(point.probability, last.point.probability)
        and not any(review["at"] > last.at for review in row["reviews"])
    )
