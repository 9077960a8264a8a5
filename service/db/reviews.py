"""What a clinician did about a prediction. A review is no outcome, and a later one adds a row.

A review covers only what its reviewer saw. It stands until the study's `snooze_hours` have passed,
until a patient who was not flagged is flagged, or until their odds have doubled. If `as_of` is
before `at`, the hours count from the reviewed prediction. With no snooze, a review stands until the
next prediction.

The same review within 5 seconds is recorded once.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Annotated, Literal, NamedTuple

import sqlalchemy as sa
from pydantic import Field
from typing_extensions import TypedDict

from aminet.origins import unreal_origins
from service.callers import Caller
from service.db import ids, outcomes
from service.db.engine import chunks
from service.db.logged import Point
from service.db.tables import predictions, reviews

Status = Literal["seen", "acted", "dismissed"]
DOUBLE_CLICK = timedelta(seconds=5)
_SHOWN = reviews.c["status", "note", "caller", "at"]


class Review(TypedDict):
    status: Annotated[Status, Field(description="What was done.")]
    note: Annotated[str | None, Field(description="Plain text.")]
    by: Annotated[str | None, Field(description="The person's or the key's name.")]
    at: Annotated[datetime, Field(description="When.")]


class SeenReview(Review):
    probability: Annotated[float, Field(description="The risk that its reviewer saw.")]


class Reviewed(NamedTuple):
    seen: Point
    review: SeenReview


def record(
    connection: sa.Connection, prediction_id: str, status: Status, note: str | None, by: Caller
) -> SeenReview | None:
    """None if there is no such prediction. A second click on the same button adds nothing."""
    if not outcomes.lock(connection, [prediction_id]):
        return None
    seen = sa.select(*predictions.c["patient_id", "probability"]).filter_by(id=prediction_id)
    (patient_id, probability), at = connection.execute(seen).one(), ids.now()
    last = reviews.select().filter_by(prediction_id=prediction_id).order_by(reviews.c.id.desc())
    row, same = connection.execute(last.limit(1)).first(), (status, by.name, by.sub)
    is_recent = row and at - row.at < DOUBLE_CLICK and (row.status, row.caller, row.sub) == same
    if row and is_recent and note in (None, row.note):
        note, at = row.note, row.at
    else:
        whose = {"prediction_id": prediction_id, "patient_id": patient_id, "sub": by.sub}
        new = reviews.insert().values(**whose, status=status, note=note, caller=by.name, at=at)
        connection.execute(new)
    return {**_review(status, note, by.name, at), "probability": probability}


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


def of_patients(
    connection: sa.Connection, model: str, patient_ids: Sequence[str], as_of: datetime
) -> defaultdict[str, list[Reviewed]]:
    """Of their real predictions by this model, at or before `as_of`. Oldest first."""
    query = (
        sa.select(*predictions.c[*Point._fields], *_SHOWN)
        .join_from(reviews, predictions, predictions.c.id == reviews.c.prediction_id)
        # Not the bare column, or SQLite might walk the model's whole log.
        .where(predictions.c.model.concat("") == model, predictions.c.as_of <= as_of)
        .where(predictions.c.origin.not_in([each.value for each in unreal_origins()]))
        .order_by(reviews.c.patient_id, reviews.c.id)
    )
    found = defaultdict(list)
    for some in chunks(patient_ids):
        for *point, status, note, by, at in connection.execute(
            query.where(reviews.c.patient_id.in_(some))
        ):
            seen = Point._make(point)
            review: SeenReview = {**_review(status, note, by, at), "probability": seen.probability}
            found[seen.patient_id].append(Reviewed(seen, review))
    return found


def _review(status: Status, note: str | None, by: str | None, at: datetime) -> Review:
    return {"status": status, "note": note, "by": by, "at": at}
