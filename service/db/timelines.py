"""Patients' predictions in order of their as-of times. Each query reads a period or a patient
from an index, and so takes no longer as the log grows."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from service.db.outcomes import COMPETING, Observed, from_stored, latest_of
from service.db.tables import outcomes, predictions, run_stays
from service.origins import unreal_origins

_C = predictions.c


class Point(NamedTuple):
    id: str
    patient_id: str
    encounter_id: str | None
    origin: str
    as_of: datetime
    probability: float


class Ending(NamedTuple):
    """A report of the event, or of something that ruled it out."""

    prediction_id: str
    patient_id: str
    observed: Observed
    reported_at: datetime


@dataclass(frozen=True)
class Timelines:
    """One model's predictions of real patients, at or before `until`."""

    connection: sa.Connection
    model: str
    until: datetime

    def latest(self, after: datetime) -> list[Point]:
        """The last of each patient who has one after that time, or whom the last run named."""
        # Not the bare column, or SQLite might walk the index of all patients, to save a sort.
        recent = sa.select(_C.patient_id.concat("").label("patient_id"))
        patients = sa.union(
            recent.where(*self._real(_C), _C.as_of > after),
            sa.select(run_stays.c.patient_id).filter_by(model=self.model),
        ).subquery()
        own = predictions.alias().c
        last = (
            sa.select(own.id)
            .where(*self._real(own), own.patient_id == patients.c.patient_id)
            .order_by(own.as_of.desc(), own.id.desc())
            .limit(1)
        )
        wanted = sa.select(last.scalar_subquery()).select_from(patients)
        rows = self.connection.execute(sa.select(*_C[*Point._fields]).where(_C.id.in_(wanted)))
        return list(map(Point._make, rows))

    def trends(self, patient_ids: list[str], most: int) -> dict[str, list[Point]]:
        """Each patient's last few, oldest first."""
        query = (
            sa.select(*_C[*Point._fields])
            .where(*self._real(_C), _C.patient_id == sa.bindparam("patient"))
            .order_by(_C.as_of.desc(), _C.id.desc())
            .limit(most)
        )
        return {
            each: list(map(Point._make, self.connection.execute(query, {"patient": each})))[::-1]
            for each in patient_ids
        }

    def endings(self, after: datetime) -> list[Ending]:
        """The reports that stand on the predictions after that time."""
        query = (
            sa.select(_C.id, _C.patient_id, *outcomes.c["outcome", "observed_at", "reported_at"])
            .join_from(predictions, outcomes, latest_of(_C.id))
            .where(*self._real(_C), _C.as_of > after, outcomes.c.outcome.in_(["true", COMPETING]))
        )
        return [
            Ending(id, patient_id, from_stored(outcome, at), reported_at)
            for id, patient_id, outcome, at, reported_at in self.connection.execute(query)
        ]

    def _real(self, columns: Any) -> list[sa.ColumnElement[bool]]:
        return [
            columns.model == self.model,
            columns.patient_id.is_not(None),
            columns.as_of <= self.until,
            *(columns.origin != origin.value for origin in unreal_origins()),
        ]
