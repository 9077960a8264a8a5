"""Patients whom the hospital has merged. What was logged under the old id moves to the new one."""

from collections.abc import Collection

import sqlalchemy as sa

from aminet.feed.statements import survivors
from service.db import tables
from service.db.engine import chunks, insert_new
from service.db.tables import feed_merges, run_predictions

_C = feed_merges.c
_LOGGED = (tables.predictions, tables.reviews, tables.alerts, tables.removals)
_LISTS = (tables.run_stays, tables.run_unscored, tables.run_patients)


def groups(connection: sa.Connection, patient_ids: Collection[str]) -> dict[str, str]:
    """These ids, and all that are merged with them, each with the one that stands for it."""
    found, fresh, merges = set(patient_ids), set(patient_ids), set[tuple[int, int, str, str]]()
    while fresh:
        for some in chunks(sorted(fresh)):
            query = sa.select(*_C["last_sent", "received", "patient_id", "into_id"])
            rows = connection.execute(query.where(_C.patient_id.in_(some) | _C.into_id.in_(some)))
            merges.update(tuple(row) for row in rows)
        fresh = {id for merge in merges for id in merge[2:]} - found
        found |= fresh
    return {id: id for id in found} | survivors(merge[2:] for merge in sorted(merges))


def follow(connection: sa.Connection, patient_ids: Collection[str]) -> None:
    """For any of these who was merged. A logged request keeps the id that it came with."""
    for old, new in groups(connection, patient_ids).items():
        if old == new:
            continue
        _move_keys(connection, old, new)
        for table in _LOGGED:
            connection.execute(table.update().filter_by(patient_id=old).values(patient_id=new))
        for table in _LISTS:
            gone = connection.execute(table.delete().filter_by(patient_id=old).returning(table))
            if rows := [row._asdict() | {"patient_id": new} for row in gone]:
                connection.execute(insert_new(connection, table), rows)


def _move_keys(connection: sa.Connection, old: str, new: str) -> None:
    """Where both records had a prediction at one moment, the old one's counts as interim."""
    own, other, logged = run_predictions.c, run_predictions.alias().c, tables.predictions.c
    theirs = run_predictions.update().where(
        own.prediction_id.in_(sa.select(logged.id).where(logged.patient_id == old))
    )
    same = (other[name] == own[name] for name in ("model", "as_of", "encounter_id", "interim"))
    is_taken = sa.exists().where(other.patient_id == new, *same)
    connection.execute(
        theirs.where(is_taken).values(interim=sa.func.replace(own.prediction_id, "-", ""))
    )
    connection.execute(theirs.values(patient_id=new))
