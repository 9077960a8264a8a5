"""A patient's ids: their spellings, their FHIR identifiers, and those that were erased."""

import hashlib
import re
import secrets
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from itertools import product
from typing import Any, NamedTuple
from urllib.parse import unquote

import sqlalchemy as sa

from service.db.engine import chunks, insert_new, pages
from service.db.tables import deletions, erased_patients, patient_identifiers, predictions

_REFERENCE = re.compile(r"(?:(?P<server>\w+://.*)/|/)?Patient/(?P<id>[^/]+)(?:/_history/[^/]+)?/?")
_HISTORY = re.compile(r"/_history\b.*")
_PREFIX = re.compile(r".*(\||patient/|urn:uuid:|identifier=)")
_PADDING = re.compile(r"[.,]0+$|(?<!\d)0+(?=\w)")


class PatientId(NamedTuple):
    value: str  # An identifier keeps its `system|`: one number in two systems is two people.
    server: str = ""  # Of a full FHIR URL.
    is_reference: bool = False

    @classmethod
    def of(cls, text: str) -> "PatientId":
        text = _visible(text)
        if parts := _REFERENCE.fullmatch(text):
            return cls(parts["id"].strip(), parts["server"] or "", is_reference=True)
        return cls(text)

    @property
    def canonical(self) -> str:
        return f"{self.server}/Patient/{self.value}" if self.server else self.value


def _core(text: str) -> str:
    """The id without a FHIR prefix or suffix, or the later components of an HL7 v2 identifier."""
    text = _HISTORY.sub("", unquote(_visible(text)).lower())
    return _PREFIX.sub("", text).partition("^")[0].strip()


def likeness(text: str) -> str:
    """Equal for ids that differ only in case, width, punctuation, leading zeros or system."""
    plain = unicodedata.normalize("NFKC", _core(text)).casefold()
    return "".join(filter(str.isalnum, _PADDING.sub("", plain))) or plain


def search_pattern(text: str) -> str:
    """A regular expression, for both databases, that finds ids like this one inside JSON."""
    letters, previous = [], ""
    for letter in filter(str.isalnum, likeness(text)):
        cases = (letter, letter.upper())
        forms = {unicodedata.normalize(form, case) for form in ("NFC", "NFD") for case in cases}
        may_be_padded = previous.isalpha() and letter.isdigit()
        letters.append(f"{'0*' * may_be_padded}(?:{'|'.join(sorted(forms))})")
        previous = letter
    return '[^a-zA-Z0-9"]*'.join(letters)


class Spellings:
    """Tells the spellings of the id `typed`, given the ids like it that are `logged`."""

    def __init__(self, typed: str, logged: Iterable[str]) -> None:
        self.id = PatientId.of(typed)
        known = (self.id, *map(PatientId.of, logged))
        servers = {each.server for each in known if each.value == self.id.value} - {""}
        # One id on two servers is two people, and then the bare id may be either.
        self._servers = {"", *servers} if len(servers) < 2 else {self.id.server}

    def is_same(self, text: str) -> bool:
        other = PatientId.of(text)
        return other.value == self.id.value and other.server in self._servers


def _visible(text: str) -> str:
    if not text.isascii():
        shown = (letter for letter in text if unicodedata.category(letter) != "Cf")
        text = unicodedata.normalize("NFC", "".join(shown))
    return text.strip()


# A FHIR patient's other ids, such as a record number. They are kept only so that `erase` finds the
# patient, and so only as hashes, salted by the prediction's id.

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


_LOCK_ID = 0x657261736564  # "erased"
OWN = "log"
# Built once, as the feed asks for every message.
_SHARED_LOCK, _SALTS = sa.select(sa.func.pg_advisory_xact_lock_shared(_LOCK_ID)), deletions.select()


class Tombstones(NamedTuple):
    erased: set[str]  # Of the patients who were asked about.
    purged_before: datetime | None


def among(connection: sa.Connection, patient_ids: Iterable[str]) -> Tombstones:
    """For a writer. No tombstone is added until its transaction ends."""
    if connection.dialect.name == "postgresql":
        connection.execute(_SHARED_LOCK)
    rows, erased = connection.execute(_SALTS).all(), set[str]()
    by_digest = defaultdict(list)
    for row, each in product(rows, patient_ids):
        by_digest[digest(row.salt, each)].append(each)
    column = erased_patients.c.sha256
    for some in chunks(list(by_digest)):
        found = connection.scalars(sa.select(column).where(column.in_(some)))
        erased.update(each for own in found for each in by_digest[own])
    return Tombstones(erased, next((row.purged_before for row in rows if row.name == OWN), None))


def mark_erased(connection: sa.Connection, patient_id: str) -> None:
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
