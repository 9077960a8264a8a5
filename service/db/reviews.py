"""What a clinician did about a prediction. A review is no outcome, and a later one adds a row."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

import sqlalchemy as sa
from typing_extensions import TypedDict

from aminet.origins import unreal_origins
from service.db import ids, outcomes
from service.db.engine import chunks
from service.db.tables import predictions, reviews

Status = Literal["seen", "acted", "dismissed"]
_SHOWN = reviews.c["status", "note", "caller", "at"]


class Review(TypedDict):
    status: Status
    note: str | None
    by: str | None
    at: datetime


class Reviewed(NamedTuple):
    prediction_id: str
    as_of: datetime
    review: Review


def record(
    connection: sa.Connection, prediction_id: str, status: Status, note: str | None, by: str | None
) -> Review | None:
    """None if there is no such prediction."""
    if not outcomes.lock(connection, [prediction_id]):
        return None
    patient_id = connection.scalar(sa.select(predictions.c.patient_id).filter_by(id=prediction_id))
    at = ids.now()
    whose = {"prediction_id": prediction_id, "patient_id": patient_id}
    connection.execute(reviews.insert().values(**whose, status=status, note=note, caller=by, at=at))
    return _review(status, note, by, at)


def reviewed(connection: sa.Connection, prediction_ids: Sequence[str]) -> set[str]:
    """Those of these predictions that have a review."""
    column, found = reviews.c.prediction_id, set[str]()
    for some in chunks(prediction_ids):
        found.update(connection.scalars(sa.select(column).where(column.in_(some))))
    return found


def histories(
    connection: sa.Connection, prediction_ids: Sequence[str]
) -> defaultdict[str, list[Review]]:
    """By prediction, oldest first."""
    query = sa.select(reviews.c.prediction_id, *_SHOWN).order_by(reviews.c.id)
    found = defaultdict(list)
    for each, *shown in connection.execute(
        query.where(reviews.c.prediction_id.in_(prediction_ids))
    ):
        found[each].append(_review(*shown))
    return found


def latest(
    connection: sa.Connection, model: str, patient_ids: Sequence[str], as_of: datetime
) -> dict[str, Reviewed]:
    """Each patient's last review of a real prediction by this model, at or before `as_of`."""
    query = (
        sa.select(reviews.c.patient_id, reviews.c.prediction_id, predictions.c.as_of, *_SHOWN)
        .join_from(reviews, predictions, predictions.c.id == reviews.c.prediction_id)
        # Not the bare column, or SQLite might walk the model's whole log.
        .where(predictions.c.model.concat("") == model, predictions.c.as_of <= as_of)
        .where(predictions.c.origin.not_in([each.value for each in unreal_origins()]))
        .order_by(reviews.c.patient_id, reviews.c.id)
    )
    found = {}
    for some in chunks(patient_ids):
        rows = connection.execute(query.where(reviews.c.patient_id.in_(some)))
        for patient_id, prediction_id, time, *shown in rows:
            found[patient_id] = Reviewed(prediction_id, time, _review(*shown))
    return found


def _review(status: Status, note: str | None, by: str | None, at: datetime) -> Review:
    return {"status": status, "note": note, "by": by, "at": at}
