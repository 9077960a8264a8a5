"""Which alerts each receiver has had, and who is sending one now."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

import sqlalchemy as sa

from service.db import ids, runs
from service.db.engine import chunks
from service.db.logged import Point
from service.db.tables import alerts, predictions

# Longer than Apprise waits for a receiver. After it, a run that was killed has lost its claim.
LEASE = timedelta(seconds=30)
Claim = Literal["yours", "busy", "sent"]
_C = alerts.c


class Sent(NamedTuple):
    point: Point
    at: datetime


def last_sent(
    connection: sa.Connection, model: str, receiver: str, patient_ids: Sequence[str]
) -> dict[str, Sent]:
    """By patient."""
    query = sa.select(*predictions.c[*Point._fields], _C.sent_at).order_by(_C.sent_at)
    query = query.join_from(alerts, predictions, predictions.c.id == _C.prediction_id)
    query = query.where(_C.model == model, _C.receiver == receiver, _C.sent_at.is_not(None))
    return {
        row.patient_id: Sent(Point._make(row[:-1]), row.sent_at)
        for some in chunks(patient_ids)
        for row in connection.execute(query.where(_C.patient_id.in_(some)))
    }


def claim(
    connection: sa.Connection, model: str, receiver: str, prediction_id: str, listed_at: datetime
) -> Claim:
    """It counts as `sent` if any alert for its patient has been, since it was found to be due."""
    runs.lock(connection, model)
    whose = sa.select(predictions.c.patient_id).filter_by(id=prediction_id, model=model)
    if (patient_id := connection.scalar(whose)) is None:
        return "sent"
    theirs, now = {"model": model, "receiver": receiver, "patient_id": patient_id}, ids.now()
    for row in connection.execute(alerts.select().filter_by(**theirs)).all():
        if row.sent_at and (row.sent_at >= listed_at or row.prediction_id == prediction_id):
            return "sent"
        if not row.sent_at and row.claimed_until > now:
            return "busy"
    connection.execute(alerts.delete().filter_by(**theirs, sent_at=None))
    new = alerts.insert().values(**theirs, prediction_id=prediction_id, claimed_until=now + LEASE)
    connection.execute(new)
    return "yours"


def release(connection: sa.Connection, receiver: str, prediction_id: str, *, sent: bool) -> None:
    own = alerts.update().filter_by(prediction_id=prediction_id, receiver=receiver, sent_at=None)
    connection.execute(own.values(claimed_until=ids.now(), sent_at=ids.now() if sent else None))
