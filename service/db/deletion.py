"""Erasing and purging, in short transactions with pauses between, so that traffic goes on."""

import time
from collections.abc import Collection, Sequence
from contextlib import closing
from datetime import datetime

import orjson
import sqlalchemy as sa

from service.db import ids, refusals, runs, tables, tombstones
from service.db.engine import PAGE, chunks, pages, writing
from service.db.log import stored_results
from service.db.records import record_access
from service.db.tables import idempotency_keys, predictions

PAUSE_SECONDS = 0.1


def bar_from_runs(engine: sa.Engine, patient_ids: Collection[str]) -> None:
    """Before their predictions are looked for, so that no run logs another meanwhile."""
    with writing(engine) as connection:
        for each in patient_ids:
            tombstones.add_patient(connection, each)
            runs.forget_patient(connection, each)


def erase(engine: sa.Engine, prediction_ids: Sequence[str], *, caller: str) -> None:
    """Their idempotency keys stay, or a retry would log them again."""
    for number, some in enumerate(list(chunks(prediction_ids)) or [[]]):  # Always audited.
        time.sleep(PAUSE_SECONDS if number else 0)
        with writing(engine) as connection:
            _delete(connection, some)
            record_access(connection, "erase", some, caller=caller)
    _strip_refusals(engine)


def count_older(engine: sa.Engine, cutoff: datetime) -> int:
    with engine.connect() as connection:
        query = sa.select(sa.func.count()).where(predictions.c.id < ids.bound(cutoff))
        return connection.execute(query).scalar_one()


def purge(engine: sa.Engine, cutoff: datetime, *, caller: str) -> int:
    bound, total = ids.bound(cutoff), 0
    with writing(engine) as connection:
        record_access(connection, "purge", [], caller=caller)
        tombstones.add_purge(connection, cutoff)
        runs.forget_lists(connection, cutoff)
    old = sa.select(predictions.c.id).where(predictions.c.id < bound)
    for page in pages(engine, old, predictions.c.id):
        time.sleep(PAUSE_SECONDS if total else 0)
        with writing(engine) as connection:
            _delete(connection, [row.id for row in page])
        total += len(page)
    # By the ids that they hold, since the keys of erased predictions must go too.
    for page in pages(engine, idempotency_keys.select(), idempotency_keys.c.key):
        if expired := [row.key for row in page if _latest_id(row.results) < bound]:
            with writing(engine) as connection:
                these = idempotency_keys.c.key.in_(expired)
                connection.execute(idempotency_keys.delete().where(these))
            time.sleep(PAUSE_SECONDS if len(page) == PAGE else 0)
    _strip_refusals(engine)
    return total


def _latest_id(results: str) -> str:
    return max((each for each in orjson.loads(results) if isinstance(each, str)), default="")


def _delete(connection: sa.Connection, gone: Sequence[str]) -> None:
    connection.execute(predictions.delete().where(predictions.c.id.in_(gone)))
    for table in tables.OF_A_PREDICTION:
        connection.execute(table.delete().where(table.c.prediction_id.in_(gone)))
    # A report may quote an unknown name. The counts of refusals name no one.
    is_report = ~tables.monitoring.c.setup.startswith(refusals.PREFIX)
    connection.execute(tables.monitoring.delete().where(is_report))


def _strip_refusals(engine: sa.Engine) -> None:
    """Earlier releases kept refusals whole, and nothing says whose they were."""
    columns = idempotency_keys.c
    with_refusals = idempotency_keys.select().where(columns.results.contains("{"))
    update = idempotency_keys.update().where(columns.key == sa.bindparam("of"))
    for page in pages(engine, with_refusals, columns.key):
        stripped = ((row, stored_results(orjson.loads(row.results))) for row in page)
        if rows := [{"of": row.key, "results": r} for row, r in stripped if r != row.results]:
            with writing(engine) as connection:
                connection.execute(update, rows)


def clear_wal(engine: sa.Engine, seconds: float) -> bool:
    """Whether SQLite's files are rid of what was deleted. An older reader prevents that."""
    if engine.dialect.name != "sqlite":
        return True
    deadline = time.monotonic() + seconds
    with closing(engine.raw_connection()) as raw:
        raw.detach()  # Its short timeout must not return to the pool.
        cursor = raw.cursor()
        # A checkpoint holds the write lock while it waits for readers, so each try is brief.
        cursor.execute("PRAGMA busy_timeout = 100")
        while True:
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            is_busy, *_ = cursor.fetchall()[0]
            if not is_busy or time.monotonic() >= deadline:
                return not is_busy
            time.sleep(0.4)
