"""Which records are a patient's, however the id was spelt, and wherever in a request it came.

`erase` deletes what is surely the patient's. If it is unsure of anything else, it names that and
fails. `audit --patient-id` finds a patient by the same rule, but only warns.

For the id `A1`, the log may have:

- `A1` with spaces around it, invisible characters or decomposed accents; `Patient/A1`;
  `Patient/A1/_history/2`: theirs.
- `https://ehr.example/fhir/Patient/A1`: theirs. If the id occurs with two servers, only the one
  that you typed is.
- `a1`, `Ａ１`, `0A1`, `A01`, `A-1`, `system|A1`, `urn:uuid:A1`, `A1^^^WARD`; or `7001.0` for
  `7001`: unsure. Erase that id too, or say that it is another patient's with `--other ID`.
- `A10`, `BA1`: another patient's.

FHIR and CDS Hooks requests are logged under `Patient.id`, with salted hashes of the Patient's
identifiers. So `erase` finds them by a record number too, or by `system|value`. It is unsure if two
patients have that number, or if another of the patient's identifiers is logged as an id.

A request has no such hashes if its Patient had no identifier, or an earlier release logged it.
While the log has any, `erase` warns if no FHIR request has the id that you typed, and fails if it
found nothing else. Look the patient up in the EHR and give `Patient/ID`. If no such request was
made for them, add `--not-in-fhir`.

A prediction that was sent with no id at all is removed only by `purge`.

`erase` also searches `values` and `events`, in case a caller sent the id as part of a whole row. It
deletes such a prediction if you name the id's column with `--column`, or if two of these hold:

- The column is the model's `--id` column, or has a usual name such as `mrn` or `patient_id`.
- The id has five characters or more, with both letters and digits.
- The prediction has no `patient_id` of its own.

It keeps and counts any other match. It then fails, if the id has five characters or more.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Any, Literal, NamedTuple

import orjson
import sqlalchemy as sa

from aminet.origins import FROM_EHR
from aminet.text import normalise
from service.db import feed, merges, patient_ids, runs
from service.db.engine import pages
from service.db.logged import documents
from service.db.patient_ids import Spellings, likeness, search_pattern
from service.db.tables import patient_identifiers, predictions

# A shorter id is often also an age, a ward or a code.
DISTINCT_LENGTH = 5
_ID_COLUMN = re.compile(r"(patient|subject|person)\W?(id|no|nbr|number)?|mrn|pid")
_C = predictions.c


class Patient(NamedTuple):
    spellings: Spellings
    own_ids: set[str]  # As they were typed and logged.
    similar_ids: set[str]  # Logged, and perhaps another patient's.
    nameless: list[str]  # Predictions with no patient's id, but with this identifier.


class Found(NamedTuple):
    prediction_ids: list[str]
    doubtful: Counter[str]  # Other predictions that hold the same text, by the name it is under.
    similar_ids: set[str]
    # Some FHIR requests are logged under `Patient.id` alone, and this may be another id of theirs.
    may_be_in_fhir: bool


def identify(engine: sa.Engine, patient_id: str) -> Patient:
    like = likeness(patient_id)
    logged = {each for each in _logged_ids(engine) if likeness(each) == like}
    spellings = Spellings(patient_id, logged)
    own = set(filter(spellings.is_same, {patient_id, spellings.id.value, *logged}))
    holders, unsure = set[patient_ids.Holder](), set[patient_ids.Holder]()
    if not spellings.id.is_reference:
        holders, unsure = patient_ids.holders(engine, patient_id)
    if _has_fhir(engine, _C.patient_id.in_(own)):
        # One patient's id on a server may be another's record number.
        holders, unsure = (
            {holder for holder in holders if holder.patient_id in own},
            holders | unsure,
        )
    own.update(holder.patient_id for holder in holders if holder.patient_id)
    with engine.connect() as connection:
        own.update(merges.groups(connection, own))
    logged.update(each.patient_id for each in unsure if each.patient_id)
    logged.update(patient_ids.held_by(engine, own, _logged_ids(engine)))
    nameless = [holder.prediction_id for holder in holders if not holder.patient_id]
    return Patient(spellings, own, logged - own, nameless)


def _logged_ids(engine: sa.Engine) -> Iterator[str]:
    for column in (
        table.c.patient_id for table in (predictions, *runs.OF_PATIENTS, *feed.OF_PATIENTS)
    ):
        for page in pages(engine, sa.select(column).distinct().where(column.is_not(None)), column):
            yield from (row.patient_id for row in page)


def predictions_of(
    engine: sa.Engine,
    patient: Patient,
    columns: Collection[str],
    id_column_of: Callable[[str, str], str | None],
) -> Found:
    """`columns` are known to hold patient ids. So is the one that a version was trained by."""
    theirs, origins = list(patient.nameless), set[str]()
    for each in patient.own_ids:
        for page in pages(engine, sa.select(_C.id, _C.origin).filter_by(patient_id=each), _C.id):
            theirs.extend(row.id for row in page)
            origins.update(row.origin for row in page)
    is_fhir_id = patient.spellings.id.is_reference or not origins.isdisjoint(FROM_EHR)
    is_unsearched = ~sa.exists().where(patient_identifiers.c.prediction_id == _C.id)
    may_be_in_fhir = not is_fhir_id and _has_fhir(engine, is_unsearched)
    found = Found(theirs, Counter(), set(patient.similar_ids), may_be_in_fhir)
    if patient.spellings.id.value:
        _search_requests(engine, patient, set(map(normalise, columns)), id_column_of, found)
    return found


def _has_fhir(engine: sa.Engine, such: sa.ColumnElement[bool]) -> bool:
    query = sa.select(_C.id).where(_C.origin.in_([origin.value for origin in FROM_EHR]), such)
    with engine.connect() as connection:
        return connection.scalar(query.limit(1)) is not None


def _search_requests(
    engine: sa.Engine,
    patient: Patient,
    stated: set[str],
    id_column_of: Callable[[str, str], str | None],
    found: Found,
) -> None:
    """Adds to `found` the predictions that have the id inside `values` or `events`."""
    patient_id = patient.spellings.id.value
    like = likeness(patient_id)
    # Letters with digits, such as A-1042, are no measurement and no common word.
    is_distinct = len(patient_id) >= DISTINCT_LENGTH and all(
        any(map(test, patient_id)) for test in (str.isalpha, str.isdigit)
    )
    for row, request in _requests_that_may_hold(engine, patient):
        named = [*(request.get("values") or {}).items()]
        named += ((event["code"], event.get("value")) for event in request.get("events") or ())
        cells = [
            (normalise(name), str(cell)) for name, cell in named if likeness(str(cell)) == like
        ]
        if not cells:
            continue
        trained = normalise(id_column_of(row.model, row.version) or "")
        id_columns = {name for name, _ in cells if name == trained or _ID_COLUMN.fullmatch(name)}
        names = {name for name, cell in cells if _is(cell, patient.spellings)}
        signs = bool(names & id_columns) + is_distinct + (row.patient_id is None)
        if not names:
            telling = id_columns | stated
            found.similar_ids.update(cell for name, cell in cells if is_distinct or name in telling)
        elif names & stated or signs >= 2:  # Deleting cannot be undone, so no one sign is enough.
            found.prediction_ids.append(row.id)
        else:
            response = _document(engine, "response", row.id)
            if request.get("events"):  # A scored event's finding has another name than its code.
                unscored = {normalise(each["name"]) for each in response.get("unknown", ())}
                names &= unscored | set(map(normalise, request.get("values") or ()))
            scored = {normalise(each["name"]) for each in response.get("findings", ())}
            found.doubtful.update(names - scored)


def _requests_that_may_hold(
    engine: sa.Engine, patient: Patient
) -> Iterator[tuple[sa.Row[Any], Any]]:
    """Of the predictions that are not logged under one of the patient's ids."""
    patient_id = patient.spellings.id.value
    holds = _C.request.contains(orjson.dumps(patient_id).decode()[1:-1], autoescape=True)
    if pattern := search_pattern(patient_id):
        holds |= _C.request.regexp_match(pattern)
    query = sa.select(*_C["id", "model", "version", "patient_id"]).where(holds)
    for page in pages(engine, query, _C.id):
        rows = {row.id: row for row in page if row.patient_id not in patient.own_ids}
        with engine.connect() as connection:
            for id, request in documents(connection, "request", list(rows)):
                yield rows[id], request


def _document(engine: sa.Engine, column: Literal["request", "response"], id: str) -> Any:
    """Empty if it was deleted meanwhile."""
    with engine.connect() as connection:
        return dict(documents(connection, column, [id])).get(id, {})


def _is(cell: str, spellings: Spellings) -> bool:
    """A data frame sends the id 7001 as 7001.0."""
    return spellings.is_same(cell) or spellings.is_same(cell.strip().removesuffix(".0"))
