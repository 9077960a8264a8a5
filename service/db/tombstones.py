"""What was erased or purged, so that a run over the same records does not log it again."""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from service.db.engine import chunks, insert_new
from service.db.patient_ids import PatientId
from service.db.tables import deletions, erased_patients

_LOCK_ID = 0x657261736564  # "erased"


class Tombstones(NamedTuple):
    erased: set[str]  # Of the patients who were asked about.
    purged_before: datetime | None


def among(connection: sa.Connection, patient_ids: Iterable[str]) -> Tombstones:
    """For a writer. No tombstone is added until its transaction ends."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock_shared(_LOCK_ID)))
    row, erased = connection.execute(deletions.select()).first(), set[str]()
    if row is None:
        return Tombstones(erased, None)
    by_digest = defaultdict(list)
    for each in patient_ids:
        by_digest[_digest(row.salt, each)].append(each)
    column = erased_patients.c.sha256
    for some in chunks(list(by_digest)):
        found = connection.scalars(sa.select(column).where(column.in_(some)))
        erased.update(each for digest in found for each in by_digest[digest])
    return Tombstones(erased, row.purged_before)


def add_patient(connection: sa.Connection, patient_id: str) -> None:
    digest = _digest(_locked(connection).salt, patient_id)
    connection.execute(insert_new(connection, erased_patients).values(sha256=digest))


def add_purge(connection: sa.Connection, cutoff: datetime) -> None:
    earlier = _locked(connection).purged_before
    connection.execute(deletions.update().values(purged_before=max(cutoff, earlier or cutoff)))


def _locked(connection: sa.Connection) -> sa.Row[Any]:
    """The one row, once the writers that have not seen the new tombstone are done."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK_ID)))
    first = insert_new(connection, deletions).values(name="log", salt=secrets.token_hex(32))
    connection.execute(first)
    return connection.execute(deletions.select()).one()


def _digest(salt: str, patient_id: str) -> str:
    canonical = PatientId.of(patient_id).canonical
    return hashlib.sha256(f"{salt}{canonical}".encode(errors="replace")).hexdigest()
