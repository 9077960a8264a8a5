"""What `training.run` keeps in the database: its predictions' keys, and its last cycle."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from aminet.study.labels import Observed
from service.db import ids, patient_ids
from service.db.engine import insert_new
from service.db.outcomes import from_stored, latest_of
from service.db.tables import outcomes, predictions, run_predictions, run_stays, run_unscored, runs

_LISTS = (run_stays, run_unscored)


class Stay(NamedTuple):
    patient_id: str
    encounter_id: str | None
    open: bool
    ended_at: datetime | None  # Of the event, death or, under `during_stay`, discharge.


class Cycle(NamedTuple):
    """The last good cycle, with the problem of any that has failed since."""

    succeeded_at: datetime | None = None
    as_of: datetime | None = None
    problem: str | None = None
    every_minutes: float | None = None  # Not known of a run that a scheduler starts each time.

    @property
    def overdue_after(self) -> timedelta:
        """From `succeeded_at`. The next cycle needs time to finish."""
        return timedelta(minutes=max(60, 1.5 * (self.every_minutes or 0)))


class RunPrediction(NamedTuple):
    id: str
    as_of: datetime
    patient_id: str
    encounter_id: str | None
    version: str
    observed: Observed


def record_problem(connection: sa.Connection, model: str, problem: str) -> None:
    connection.execute(insert_new(connection, runs).values(model=model))
    connection.execute(runs.update().filter_by(model=model).values(problem=problem))


def record_cycle(
    connection: sa.Connection,
    model: str,
    as_of: datetime,
    stays: Sequence[Stay],
    unscored: Mapping[str, str],
    every_minutes: float | None = None,
    not_due: Collection[str] = (),
) -> None:
    """Replaces the lists, unless it tells of an earlier time than they do, as a backfill does.
    `unscored` has a reason for each patient id. Of those, the study leaves out the `not_due`."""
    erased = patient_ids.among(connection, {*unscored, *(s.patient_id for s in stays)}).erased
    connection.execute(insert_new(connection, runs).values(model=model))
    last = connection.scalar(sa.select(runs.c.as_of).filter_by(model=model).with_for_update())
    if last and as_of < last:
        return
    succeeded = Cycle(ids.now(), as_of, None, every_minutes)._asdict()
    connection.execute(runs.update().filter_by(model=model).values(succeeded))
    lists = (
        [stay._asdict() | {"encounter_id": stay.encounter_id or ""} for stay in stays],
        [
            {"patient_id": p, "reason": why, "is_due": p not in not_due}
            for p, why in unscored.items()
        ],
    )
    for table, rows in zip(_LISTS, lists, strict=True):
        connection.execute(table.delete().filter_by(model=model))
        if kept := [row | {"model": model} for row in rows if row["patient_id"] not in erased]:
            connection.execute(insert_new(connection, table), kept)


def cycles(connection: sa.Connection) -> dict[str, Cycle]:
    """By model."""
    rows = connection.execute(sa.select(*runs.c["model", *Cycle._fields]))
    return {model: Cycle(*rest) for model, *rest in rows}


def stays(connection: sa.Connection, model: str) -> list[Stay]:
    rows = connection.execute(sa.select(*run_stays.c[*Stay._fields]).filter_by(model=model))
    return [Stay(row.patient_id, row.encounter_id or None, row.open, row.ended_at) for row in rows]


def unscored(connection: sa.Connection, model: str) -> dict[str, str]:
    """The reasons, by patient id."""
    rows = connection.execute(run_unscored.select().filter_by(model=model))
    return {row.patient_id: row.reason for row in rows}


def unscored_counts(connection: sa.Connection) -> dict[str, Counter[str]]:
    """Of the patients who were due a risk: by model, then by reason."""
    counts, own = defaultdict[str, Counter[str]](Counter), run_unscored.c
    query = sa.select(own.model, own.reason, sa.func.count()).where(own.is_due)
    query = query.group_by(own.model, own.reason)
    for model, reason, count in connection.execute(query):
        counts[model][reason] = count
    return counts


def forget_patient(connection: sa.Connection, patient_id: str) -> None:
    for table in _LISTS:
        connection.execute(table.delete().filter_by(patient_id=patient_id))


def forget_lists(connection: sa.Connection, before: datetime) -> None:
    old = sa.select(runs.c.model).where(runs.c.succeeded_at < before)
    for table in _LISTS:
        connection.execute(table.delete().where(table.c.model.in_(old)))


def page(
    connection: sa.Connection,
    model: str,
    since: datetime | None,
    after: tuple[datetime, str] | None,
    limit: int,
) -> list[RunPrediction]:
    """In order of as-of time and id. `after` is those two of the page before's last."""
    own = run_predictions.c
    query = (
        sa.select(*own["prediction_id", "as_of", "patient_id", "encounter_id"])
        .add_columns(predictions.c.version, *outcomes.c["outcome", "observed_at"])
        .join_from(run_predictions, predictions, predictions.c.id == own.prediction_id)
        .outerjoin(outcomes, latest_of(own.prediction_id))
        .where(own.model == model)
    )
    if starts := [time for time in (since, after[0] if after else None) if time]:
        query = query.where(own.as_of >= max(starts))
    if after:
        query = query.where((own.as_of > after[0]) | (own.prediction_id > after[1]))
    rows = connection.execute(query.order_by(own.as_of, own.prediction_id).limit(limit))
    return [
        RunPrediction(id, as_of, patient_id, encounter_id or None, version, from_stored(*seen))
        for id, as_of, patient_id, encounter_id, version, *seen in rows
    ]
