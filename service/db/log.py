"""Writing to the prediction log: many requests in one transaction, each at most once.

A 200 means that the prediction is in the log. After a timeout or a 503, it may or may not be. So
send an `Idempotency-Key` header with each request, and retry with the same key and body. You then
get the first answer again, even if the model has changed since, and it is logged only once.

- Each caller has its own idempotency keys. They last until their predictions are purged.
- A request that logged nothing does not use up its key.
- If the patient has been erased since, the retry gets `prediction_not_found`.
"""

import os
import zlib
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from service.db import ids, patient_ids
from service.db.engine import chunks, insert_new
from service.db.patient_ids import Identifier, digests
from service.db.tables import idempotency_keys, patient_identifiers, predictions, run_predictions

# The log's documents, compressed. A ward gives a prediction for every patient every hour.
# A packed document is text, so it fits the columns that hold plain JSON, and is told by its mark.

_MARK = "z1:"
# Deflate's preset dictionary. Logged rows depend on every byte: a change needs a new mark.
_PRESET = (
    b'{"origin":"run","model":"","version":"","patient_id":"","encounter_id":"","as_of":"+00:00",'
    b'"symptoms":[],"absent":[],"values":{", last":, lowest":, highest":, mean":, first":, change"'
    b':, count":, hours since":{"id":"","created_at":"","target":"","probability":0.0,"interval":'
    b'[0.0,"differential":null,"horizon_days":0.5,"risks":[{"days":0.,"threshold":0.0,"flagged":fa'
    b'lse,"base_rate":0.0,"baseline_logit":-,"attention_kind":"gated","contribution_share","findin'
    b'gs":{"name":["state":["value","present","attention":[0.0,"contribution":[-0.0,"value":[null,'
    b'"unknown":[],"warnings":[{"code":"","message":"","finding":""}],"questions":null}'
)


def pack(text: str) -> str:
    document = orjson.loads(text)
    if findings := document.get("findings"):  # By column, they take two thirds of the room.
        fields = dict.fromkeys(field for finding in findings for field in finding)
        document["findings"] = {
            field: [finding.get(field) for finding in findings] for field in fields
        }
    deflate = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=_PRESET)
    return _MARK + b64encode(deflate.compress(orjson.dumps(document)) + deflate.flush()).decode()


def unpack(text: str) -> Any:
    """The document in a column of the log, packed or not."""
    if not text.startswith(_MARK):
        return orjson.loads(text)
    inflate = zlib.decompressobj(wbits=-zlib.MAX_WBITS, zdict=_PRESET)
    document = orjson.loads(inflate.decompress(b64decode(text.removeprefix(_MARK))))
    if columns := document.get("findings"):
        document["findings"] = [
            {field: cell for field, cell in zip(columns, row, strict=True) if cell is not None}
            for row in zip(*columns.values(), strict=True)
        ]
    return document


# The drivers keep each size of statement prepared, so there must be few sizes.
ROWS_AT_ONCE = 32
# What a patient of a request got: a prediction's id or, in a replay, its response; or a refusal.
StoredResult = str | dict[str, Any]
_ERASED = {"code": "prediction_not_found", "message": "This prediction has been erased."}
_ERASED_PATIENT = {"code": "erased", "message": "This patient has been erased from the log."}
_PURGED = {"code": "purged", "message": "The log has been purged of predictions this old."}
_REFUSED = "Refused when this request was first sent. To try again, use a new Idempotency-Key."


class PredictionRow(NamedTuple):
    id: str
    created_at: datetime
    as_of: datetime
    model: str
    version: str
    patient_id: str | None
    encounter_id: str | None
    caller: str | None
    idempotency_key: str | None
    origin: str
    probability: float
    probabilities: str | None
    request: str
    response: str


_INSERT = f"INSERT INTO predictions ({', '.join(PredictionRow._fields)}) VALUES "


class RunKey(NamedTuple):
    """What `run_predictions` holds of a run's row, beside its own fields."""

    basis: str | None = None
    interim: str = ""
    is_blind: bool = False


class Retry(NamedTuple):
    """What tells a repeat of a request from a new one."""

    key: str
    request_sha256: str


class LoggedRequest(NamedTuple):
    """One request's predictions, which are logged together or not at all."""

    rows: Sequence[PredictionRow]
    retry: Retry | None = None
    results: Sequence[StoredResult] = ()
    identifiers: Sequence[tuple[str, Sequence[Identifier]]] = ()  # By the id of a row.
    of_runs: Mapping[str, RunKey] = {}  # Likewise.


class Replay(NamedTuple):
    request_sha256: str
    results: list[StoredResult]


# Of a request with no key: what stands for each of a run's rows that was not logged, by its id.
PassedOver = dict[str, StoredResult]
Written = Replay | PassedOver | None


def write(connection: sa.Connection, requests: Sequence[LoggedRequest]) -> list[Written]:
    """One whose key was used before is not logged, and gets the earlier result. Nor is a run's
    prediction that is logged already, or was deleted. A run's request has no key."""
    claims: dict[str, LoggedRequest] = {}
    for request in requests:
        if request.retry and request.rows:
            claims.setdefault(request.retry.key, request)
    won = _claim(connection, claims)
    is_new = [not r.retry or (r.retry.key in won and claims[r.retry.key] is r) for r in requests]
    rows = [
        row for request, new in zip(requests, is_new, strict=True) if new for row in request.rows
    ]
    of_runs = {id: key for request in requests for id, key in request.of_runs.items()}
    passed = _claim_for_runs(connection, [row for row in rows if row.id in of_runs], of_runs)
    _insert(connection, [row for row in rows if row.id not in passed])
    if others := [
        {"prediction_id": id, "digests": digests(id, own)}
        for request, new in zip(requests, is_new, strict=True)
        for id, own in (request.identifiers if new else ())
    ]:
        connection.execute(patient_identifiers.insert(), others)
    written: list[Written] = []
    for request, new in zip(requests, is_new, strict=True):
        if request.retry and not new:
            written.append(_replay(connection, request.retry.key, request.results))
        else:
            written.append({r.id: passed[r.id] for r in request.rows if r.id in passed} or None)
    return written


def _claim_for_runs(
    connection: sa.Connection, rows: Sequence[PredictionRow], of_runs: Mapping[str, RunKey]
) -> PassedOver:
    """By the row's id: a refusal, or the id of the prediction that it repeats."""
    refused: PassedOver = {}
    if not rows:
        return refused
    erased, purged_before = patient_ids.among(connection, {row.patient_id or "" for row in rows})
    fields = ("model", "as_of", "patient_id", "encounter_id", "interim")
    keys = {
        r.id: (r.model, r.as_of, r.patient_id or "", r.encounter_id or "", of_runs[r.id].interim)
        for r in rows
    }
    for row in rows:
        if row.patient_id in erased:
            refused[row.id] = _ERASED_PATIENT
        elif purged_before and row.as_of < purged_before:
            refused[row.id] = _PURGED
    # Sorted, so that two replicas that claim the same keys cannot deadlock.
    claims = [
        of_runs[id]._asdict() | dict(zip(fields, keys[id], strict=True), prediction_id=id)
        for id in sorted(keys, key=keys.__getitem__)
        if id not in refused
    ]
    claim = insert_new(connection, run_predictions).returning(run_predictions.c.prediction_id)
    won = set(connection.scalars(claim, claims)) if claims else set()
    first = sa.select(run_predictions.c.prediction_id).filter_by(
        **{field: sa.bindparam(field) for field in fields}
    )
    repeats: PassedOver = {}
    for id in keys.keys() - won:
        if refused.get(id) is not _ERASED_PATIENT:
            if found := connection.scalar(first, dict(zip(fields, keys[id], strict=True))):
                repeats[id] = found
            else:
                refused.setdefault(id, _ERASED)
    return refused | repeats


def _responses(connection: sa.Connection, prediction_ids: Sequence[str]) -> dict[str, str]:
    query = sa.select(predictions.c.id, predictions.c.response)
    return {
        row.id: row.response
        for some in chunks(prediction_ids)
        for row in connection.execute(query.where(predictions.c.id.in_(some)))
    }


def _insert(connection: sa.Connection, rows: Sequence[PredictionRow]) -> None:
    """Many rows to a statement, past SQLAlchemy: row by row, the driver takes the GIL again
    for each, and the two together cost more than scoring does."""
    is_sqlite = connection.dialect.name == "sqlite"
    marks = f"({', '.join(['?' if is_sqlite else '%s'] * len(PredictionRow._fields))})"
    for start in range(0, len(rows), ROWS_AT_ONCE):
        some = rows[start : start + ROWS_AT_ONCE]
        values: list[object] = []
        for row in some:
            values += (row.id, _as_text(row.created_at), _as_text(row.as_of), *row[3:])
        connection.exec_driver_sql(_INSERT + ", ".join([marks] * len(some)), tuple(values))


@lru_cache(8)
def _as_text(time: datetime) -> str:
    """In UTC, as SQLAlchemy stores a time in SQLite. A PostgreSQL session is in UTC too."""
    return time.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "microseconds")


LATER_FIELDS = (
    *("horizon_days", "risks", "interval", "differential", "questions", "attention_kind", "silent"),
)


def read_response(text: str) -> dict[str, Any]:
    """As it was sent, with null for each field that an earlier release did not log."""
    response: dict[str, Any] = unpack(text)
    for field in LATER_FIELDS:
        response.setdefault(field, None)
    return response


def stored_results(results: Sequence[StoredResult]) -> str:
    """Of a refusal only its code: the rest may name findings, of a patient whom no row names."""
    kept = [r if isinstance(r, str) else {"code": r["code"], "message": _REFUSED} for r in results]
    return orjson.dumps(kept).decode()


def _claim(connection: sa.Connection, claims: dict[str, LoggedRequest]) -> set[str]:
    # Sorted, so that two replicas that claim the same keys cannot deadlock.
    rows = [
        request.retry._asdict() | {"results": stored_results(request.results)}
        for _, request in sorted(claims.items())
        if request.retry
    ]
    if not rows:
        return set()
    statement = insert_new(connection, idempotency_keys).returning(idempotency_keys.c.key)
    return set(connection.execute(statement, rows).scalars())


def _replay(connection: sa.Connection, key: str, fresh: Sequence[StoredResult]) -> Replay | None:
    claim = connection.execute(idempotency_keys.select().filter_by(key=key)).first()
    if claim is None:
        return None
    results = orjson.loads(claim.results)
    responses = _responses(connection, [result for result in results if isinstance(result, str)])
    replayed = [responses.get(r, _ERASED) if isinstance(r, str) else r for r in results]
    # The retry has just been refused for the same reason, and has the words that were not kept.
    for place, (first, again) in enumerate(zip(results, fresh, strict=False)):
        if isinstance(first, dict) and isinstance(again, dict) and first["code"] == again["code"]:
            replayed[place] = again
    return Replay(claim.request_sha256, replayed)


def probe(connection: sa.Connection, *, with_room: bool) -> None:
    """Fail if the log cannot be written. A full disk shows only when something is put on it."""
    time = ids.now()
    made = ids.new_ids(time, 32 if with_room else 0)
    blank = PredictionRow("", time, time, "", "", None, None, None, None, "", 0, None, "", "")
    filler = [blank._replace(id=each, response=os.urandom(1024).hex()) for each in made]
    _insert(connection, filler)
    connection.execute(predictions.delete().where(predictions.c.id.in_(made)))
