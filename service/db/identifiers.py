"""A FHIR patient's other ids, such as a record number. They are kept only so that `erase` finds
the patient, and so only as hashes, salted by the prediction's id."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import sqlalchemy as sa

from service.db.engine import pages
from service.db.patient_ids import PatientId, likeness
from service.db.tables import patient_identifiers, predictions

Identifier = tuple[str, str]  # A system, which may be empty, and a value.
MOST_KEPT = 100
_ID = patient_identifiers.c.prediction_id
_WITH_PATIENTS = sa.select(_ID, patient_identifiers.c.digests, predictions.c.patient_id).join(
    predictions, predictions.c.id == _ID
)


class Holder(NamedTuple):
    prediction_id: str
    patient_id: str | None


def _hash(salt: str, text: str) -> str:
    return hashlib.sha256(f"{salt}{text}".encode(errors="replace")).hexdigest()[:16]


def digests(prediction_id: str, identifiers: Iterable[Identifier]) -> str:
    """For each, that of its value, of the value's likeness, and of its system."""
    parts = (
        (PatientId.of(value).value, likeness(value), system)
        for system, value in list(identifiers)[:MOST_KEPT]
    )
    return " ".join(
        f"{_hash(prediction_id, value)}:{_hash(prediction_id, like)}:{_hash('', system)}"
        for value, like, system in parts
    )


def holders(engine: sa.Engine, typed: str) -> tuple[set[Holder], set[Holder]]:
    """Those who surely have this `value` or `system|value`, and those who may."""
    system, _, value = PatientId.of(typed).value.rpartition("|")
    like, by_system, alike = likeness(value), defaultdict(set), set()
    system_digest = _hash("", system)
    for page in pages(engine, _WITH_PATIENTS, _ID):
        for row in page:
            id, stored = row.prediction_id, row.digests
            if (like_digest := _hash(id, like)) not in stored:
                continue
            digest, holder = _hash(id, value), Holder(id, row.patient_id)
            for own, own_like, own_system in (each.split(":") for each in stored.split()):
                if system and own_system != system_digest:
                    continue
                if own == digest:
                    by_system[own_system].add(holder)
                elif own_like == like_digest:
                    alike.add(holder)
    same = set[Holder]().union(*by_system.values())
    # One number in two systems may be two people's.
    if len(by_system) > 1 and len({each.patient_id for each in same}) > 1:
        return set(), same | alike
    return same, alike - same


def held_by(engine: sa.Engine, patient_ids: Collection[str], others: Iterable[str]) -> set[str]:
    """Those of the `others` that are identifiers of these patients, as last logged."""
    latest = _WITH_PATIENTS.order_by(_ID.desc()).limit(1)
    with engine.connect() as connection:
        found = (
            connection.execute(latest.where(predictions.c.patient_id == p)) for p in patient_ids
        )
        rows = [row for each in found for row in each]
    return {
        other
        for other in (others if rows else ())
        for id, stored, _ in rows
        if f"{_hash(id, PatientId.of(other).value)}:" in stored
    }
