"""What was erased or purged, so that a run over the same records does not log it again."""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from itertools import product
from typing import Any, NamedTuple

import sqlalchemy as sa

from service.db.engine import chunks, insert_new
from service.db.patient_ids import PatientId
from service.db.tables import deletions, erased_patients

_LOCK_ID = 0x657261736564  # "erased"
OWN = "log"


class Tombstones(NamedTuple):
    erased: set[str]  # Of the patients who were asked about.
    purged_before: datetime | None


def among(connection: sa.Connection, patient_ids: Iterable[str]) -> Tombstones:
    """For a writer. No tombstone is added until its transaction ends."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock_shared(_LOCK_ID)))
    rows, erased = connection.execute(deletions.select()).all(), set[str]()
    by_digest = defaultdict(list)
    for row, each in product(rows, patient_ids):
        by_digest[digest(row.salt, each)].append(each)
    column = erased_patients.c.sha256
    for some in chunks(list(by_digest)):
        found = connection.scalars(sa.select(column).where(column.in_(some)))
        erased.update(each for own in found for each in by_digest[own])
    return Tombstones(erased, next((row.purged_before for row in rows if row.name == OWN), None))


def add_patient(connection: sa.Connection, patient_id: str) -> None:
    own = digest(_locked(connection).salt, patient_id)
    connection.execute(insert_new(connection, erased_patients).values(sha256=own))


def add_purge(connection: sa.Connection, cutoff: datetime) -> None:
    earlier = _locked(connection).purged_before
    latest = max(cutoff, earlier or cutoff)
    connection.execute(deletions.update().filter_by(name=OWN).values(purged_before=latest))


def add_salt(connection: sa.Connection, salt: str) -> None:
    """Another database's, whose tombstones are to hold in this one."""
    if not connection.execute(deletions.select().filter_by(salt=salt)).first():
        is_first = not connection.execute(deletions.select()).first()
        connection.execute(
            deletions.insert().values(name=OWN if is_first else salt[:16], salt=salt)
        )


def _locked(connection: sa.Connection) -> sa.Row[Any]:
    """This database's row, once the writers that have not seen the new tombstone are done."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK_ID)))
    first = insert_new(connection, deletions).values(name=OWN, salt=secrets.token_hex(32))
    connection.execute(first)
    return connection.execute(deletions.select().filter_by(name=OWN)).one()


def digest(salt: str, patient_id: str) -> str:
    canonical = PatientId.of(patient_id).canonical
    return hashlib.sha256(f"{salt}{canonical}".encode(errors="replace")).hexdigest()
