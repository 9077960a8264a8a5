"""What `training.run` keeps in the database: its predictions' keys, and each run's last cycle."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

import orjson
import sqlalchemy as sa

from aminet.study.labels import Observed
from service.callers import Caller
from service.db import ids, merges, patient_ids
from service.db.engine import insert_new
from service.db.outcomes import from_stored, latest_of
from service.db.tables import (
    outcomes,
    predictions,
    removals,
    run_patients,
    run_predictions,
    run_stays,
    run_unscored,
    runs,
)

LEFT_SHOWN = timedelta(hours=12)
_LISTS = (run_stays, run_unscored, run_patients)
OF_PATIENTS = (*_LISTS, removals)
EndedBy = Literal["event", "death", "discharge", "cancellation"]


class Stay(NamedTuple):
    patient_id: str
    encounter_id: str | None
    open: bool
    ended_at: datetime | None  # Of the event, death or, under `during_stay`, discharge.
    started_at: datetime | None = None
    ended_by: EndedBy | None = None
    is_missing: bool = False  # From the export, which is no discharge.
    noticed_at: datetime | None = None  # When the list last showed it, if that was after its end.
    run: str = ""

    @property
    def left_at(self) -> datetime | None:
        return self.noticed_at or self.ended_at


class Unscored(NamedTuple):
    patient_id: str
    reason: str
    is_due: bool
    run: str = ""


class Shown(NamedTuple):
    patient_id: str
    name: str | None
    ward: str | None
    bed: str | None
    is_current: bool
    kept_until: datetime | None = None
    run: str = ""


class Removal(NamedTuple):
    patient_id: str
    at: datetime
    caller: str | None
    note: str


class Lists(NamedTuple):
    stays: Sequence[Stay]
    unscored: Sequence[Unscored]
    patients: Sequence[Shown]


class Cycle(NamedTuple):
    succeeded_at: datetime | None = None  # The end of the last good one.
    as_of: datetime | None = None  # Of the lists.
    problem: str | None = None  # Of the latest.
    every_minutes: float | None = None  # Not known of a run that a scheduler starts each time.
    began_at: datetime | None = None  # The first one's as-of time.
    complete_until: datetime | None = None  # The last good one's.
    records_until: str | None = None  # JSON: by source, the time of its newest event.
    alerts_problem: str | None = None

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
    interim: bool
    basis: str | None
    observed: Observed


def _rows(connection: sa.Connection, kind: Any, table: sa.Table, **where: Any) -> list[Any]:
    found = connection.execute(sa.select(*table.c[*kind._fields]).filter_by(**where))
    return list(map(kind._make, found))


def lists(connection: sa.Connection, model: str, **run: str) -> Lists:
    """Of all the model's runs, or of one."""
    stays = _rows(connection, Stay, run_stays, model=model, **run)
    return Lists(
        [stay._replace(encounter_id=stay.encounter_id or None) for stay in stays],
        _rows(connection, Unscored, run_unscored, model=model, **run),
        _rows(connection, Shown, run_patients, model=model, **run),
    )


def update(connection: sa.Connection, model: str, run: str, **fields: Any) -> None:
    """`fields` are a `Cycle`'s."""
    connection.execute(insert_new(connection, runs).values(model=model, run=run))
    connection.execute(runs.update().filter_by(model=model, run=run).values(fields))


def lock(connection: sa.Connection, model: str) -> None:
    """Until the transaction ends, no other changes this model's lists or alerts."""
    connection.execute(
        sa.select(runs.c.run).filter_by(model=model).order_by("run").with_for_update()
    )


def record_cycle(
    connection: sa.Connection,
    model: str,
    run: str,
    as_of: datetime,
    sent: Lists,
    *,
    fault: str | None,
    every_minutes: float | None,
    records_until: Mapping[str, datetime],
) -> None:
    """Replaces the run's lists, unless it is of an earlier time than they are, as a backfill is."""
    named = {row.patient_id for rows in sent for row in rows}
    erased = patient_ids.among(connection, named).erased
    connection.execute(insert_new(connection, runs).values(model=model, run=run))
    lock(connection, model)
    last = cycles(connection, model=model)[model][run]
    if last.as_of and as_of < last.as_of:
        return
    now = last._replace(
        as_of=as_of,
        problem=fault,
        every_minutes=every_minutes,
        began_at=last.began_at or as_of,
        complete_until=(last.complete_until if fault else None) or as_of,
        succeeded_at=last.succeeded_at if fault else ids.now(),
        records_until=orjson.dumps(records_until).decode(),
    )
    update(connection, model, run, **now._asdict())
    found = [patient.patient_id for patient in sent.patients if patient.is_current]
    missing = {stay.patient_id for stay in sent.stays if stay.is_missing}
    removed = standing_removals(connection, model)
    back = removals.c.patient_id.in_(removed.keys() & (set(found) - missing))
    connection.execute(
        removals.update().where(removals.c.model == model, back).values(stands=False)
    )
    taken_off = removed.keys() & missing
    renewed: Sequence[Sequence[Any]] = _renewed(
        lists(connection, model, run=run), sent, last.as_of, as_of
    )
    for table, rows in zip(_LISTS, renewed, strict=True):
        gone = erased if table is run_patients else erased | taken_off
        kept = [
            row._asdict() | {"model": model, "run": run}
            for row in rows
            if row.patient_id not in gone
        ]
        connection.execute(table.delete().filter_by(model=model, run=run))
        if table is run_stays:
            kept = [row | {"encounter_id": row["encounter_id"] or ""} for row in kept]
        if kept:
            connection.execute(insert_new(connection, table), kept)
    merges.follow(connection, named)  # One may have come while the cycle was reading.


def _renewed(old: Lists, sent: Lists, last_as_of: datetime | None, as_of: datetime) -> Lists:
    """The sent lists, with what only the old ones know. A name lasts while its patient is shown."""
    before, stays, left_at = {stay[:2]: stay for stay in old.stays}, [], dict[str, datetime]()
    for stay in sent.stays:
        if stay.ended_at and (was := before.get(stay[:2])):
            is_late = last_as_of is not None and not was.ended_at and stay.ended_at < last_as_of
            noticed_at = last_as_of if is_late else was.noticed_at
            stay = stay._replace(noticed_at=noticed_at, ended_by=stay.ended_by or was.ended_by)
        if stay.left_at:
            left_at[stay.patient_id] = max(stay.left_at, left_at.get(stay.patient_id, stay.left_at))
        stays.append(stay)
    patients = {row.patient_id: row._replace(is_current=False) for row in old.patients}
    for row in sent.patients:
        earlier = patients.get(row.patient_id)
        is_nameless = earlier and not (row.name or row.ward or row.bed)
        patients[row.patient_id] = (
            earlier._replace(is_current=row.is_current) if earlier and is_nameless else row
        )
    kept = []
    for id, row in patients.items():
        last_shown = as_of if row.is_current else left_at.get(id)
        until = last_shown + LEFT_SHOWN if last_shown else row.kept_until
        if until and until > as_of:
            kept.append(row._replace(kept_until=until))
    return Lists(stays, sent.unscored, kept)


def cycles(connection: sa.Connection, **model: str) -> defaultdict[str, dict[str, Cycle]]:
    """By model, then by the run's name."""
    found = defaultdict[str, dict[str, Cycle]](dict)
    query = sa.select(*runs.c["model", "run", *Cycle._fields]).filter_by(**model).order_by("run")
    for name, run, *rest in connection.execute(query):
        found[name][run] = Cycle(*rest)
    return found


def end_run(connection: sa.Connection, model: str, run: str) -> bool:
    """Forgets its lists and its faults. False if there is no such run."""
    for table in _LISTS:
        connection.execute(table.delete().filter_by(model=model, run=run))
    return bool(connection.execute(runs.delete().filter_by(model=model, run=run)).rowcount)


def standing_removals(connection: sa.Connection, model: str) -> dict[str, Removal]:
    """Each patient's latest."""
    found = _rows(connection, Removal, removals, model=model, stands=True)
    return {removal.patient_id: removal for removal in sorted(found)}


def take_off(connection: sa.Connection, model: str, patient_id: str, note: str, by: Caller) -> None:
    lock(connection, model)
    whose = {"model": model, "patient_id": patient_id}
    said = {"at": ids.now(), "caller": by.name, "sub": by.sub, "note": note, "stands": True}
    connection.execute(removals.insert().values(whose | said))
    connection.execute(run_stays.delete().filter_by(**whose, is_missing=True))
    connection.execute(run_unscored.delete().filter_by(**whose))


def unscored_counts(connection: sa.Connection) -> dict[tuple[str, str], Counter[str]]:
    """Of the patients who were due a risk: by model and run, then by reason."""
    counts = defaultdict[tuple[str, str], Counter[str]](Counter)
    keys = run_unscored.c.model, run_unscored.c.run, run_unscored.c.reason
    query = sa.select(*keys, sa.func.count()).where(run_unscored.c.is_due).group_by(*keys)
    for model, run, reason, count in connection.execute(query):
        counts[model, run][reason] = count
    return counts


def forget_patient(connection: sa.Connection, patient_id: str) -> None:
    for table in OF_PATIENTS:
        connection.execute(table.delete().filter_by(patient_id=patient_id))


def forget_lists(connection: sa.Connection, before: datetime) -> None:
    is_old = sa.func.coalesce(runs.c.succeeded_at, runs.c.as_of) < before
    old = sa.select(runs.c.model, runs.c.run).where(is_old)
    for table in _LISTS:
        connection.execute(table.delete().where(sa.tuple_(table.c.model, table.c.run).in_(old)))
    connection.execute(removals.delete().where(removals.c.at < before))


def page(
    connection: sa.Connection,
    model: str,
    since: datetime | None,
    after: tuple[datetime, str] | None,
    limit: int,
    *,
    open_stays: bool = False,
) -> list[RunPrediction]:
    """In order of as-of time and id. `after` is those two of the page before's last."""
    own = run_predictions.c
    query = (
        sa.select(*own["prediction_id", "as_of", "patient_id", "encounter_id"])
        .add_columns(predictions.c.version, own.interim != "", own.basis)
        .add_columns(*outcomes.c["outcome", "observed_at"])
        .join_from(run_predictions, predictions, predictions.c.id == own.prediction_id)
        .outerjoin(outcomes, latest_of(own.prediction_id))
    )
    if open_stays:  # By the index of patients, and not by the model's whole log.
        theirs, stay = predictions.alias().c, run_stays.c
        is_theirs = theirs.patient_id == stay.patient_id, theirs.encounter_id == stay.encounter_id
        wanted = sa.select(theirs.id).where(*is_theirs, theirs.model.concat("") == model)
        query = query.where(own.prediction_id.in_(wanted.where(stay.model == model, stay.open)))
    else:
        query = query.where(own.model == model)
    if starts := [time for time in (since, after[0] if after else None) if time]:
        query = query.where(own.as_of >= max(starts))
    if after:
        query = query.where((own.as_of > after[0]) | (own.prediction_id > after[1]))
    rows = connection.execute(query.order_by(own.as_of, own.prediction_id).limit(limit))
    found = []
    for row in rows:
        fields = [*row[:3], row.encounter_id or None, *row[4:7]]
        found.append(RunPrediction._make([*fields, from_stored(row.outcome, row.observed_at)]))
    return found
