"""Erasing and purging, in short transactions with pauses between, so that traffic goes on.

`erase` and `purge` cannot be undone. With `--dry-run` they only count. A prediction's outcomes,
reviews, shadow scores and card feedback are deleted with it. `erase` also deletes the patient's
name and bed, and any note of taking them off a list. Both also delete from the feed, where `erase`
takes every id that was merged with the patient's.

These stay:

- A salted hash of the erased id, so that no run scores that id again, even in a later stay. Someone
  who holds the database can test a guessed id against it. After `purge`, runs log nothing dated
  before its cutoff.
- Hashes of the request and its `Idempotency-Key`, until `purge` reaches their date, so that a retry
  cannot bring the patient back.
- In SQLite, deleted rows are overwritten, but not while another program is reading. The command
  waits 20 seconds (`--wait`). If it ends with "Not finished", close that program and run it again.
- In PostgreSQL, deleted rows stay on disk until the space is reused, or you run `VACUUM FULL`.
- Backups keep whatever they held.
"""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from datetime import datetime
from functools import cache
from typing import Any

import orjson
import sqlalchemy as sa

from aminet.time import instant
from service.db import feed, ids, monitoring, patient_ids, runs, tables
from service.db.engine import PAGE, chunks, insert_new, pages, writing
from service.db.log import stored_results
from service.db.patient_ids import add_purge, mark_erased
from service.db.records import record_access
from service.db.tables import (
    api_keys,
    audit,
    deletions,
    erased_patients,
    idempotency_keys,
    predictions,
)

PAUSE_SECONDS = 0.1


def bar_from_runs(engine: sa.Engine, patient_ids: Collection[str]) -> int:
    """Before their predictions are looked for, so that no run logs another meanwhile. Returns how
    many of the feed's statements went."""
    with writing(engine) as connection:
        for each in patient_ids:
            mark_erased(connection, each)
            runs.forget_patient(connection, each)
        return sum(feed.forget_patient(connection, each) for each in patient_ids)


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
        add_purge(connection, cutoff)
        runs.forget_lists(connection, cutoff)
    feed.forget(engine, instant(cutoff), instant(cutoff))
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
    is_report = ~tables.monitoring.c.setup.startswith(monitoring.PREFIX)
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


_ERASURES = audit.select().where(audit.c.action == "erase", audit.c.prediction_id.is_not(None))


class Removals:
    """Read them before the `replaced` database is emptied, and `apply` them once it is filled."""

    def __init__(self, replaced: sa.Connection, backup: sa.Connection) -> None:
        self._keys = replaced.execute(api_keys.select()).all()
        self._sign_outs = [row._asdict() for row in replaced.execute(tables.sign_outs.select())]
        self._salts = replaced.scalars(sa.select(deletions.c.salt)).all()
        self._tombstones = set(replaced.scalars(erased_patients.select()))
        self._erasures = {row.prediction_id: row for row in replaced.execute(_ERASURES)}
        # What the backup knows of is done. A patient may well have come back since.
        self._tombstones -= set(backup.scalars(erased_patients.select()))
        for row in backup.execute(_ERASURES):
            self._erasures.pop(row.prediction_id, None)
        self._is_erased: Callable[[str], bool] = cache(
            lambda who: any(patient_ids.digest(s, who) in self._tombstones for s in self._salts)
        )
        self.predictions: set[str] = set()  # The backup's that are erased.
        if self._tombstones or self._erasures:
            every = backup.execute(sa.select(predictions.c.id, predictions.c.patient_id))
            self.predictions = {
                id for id, who in every if id in self._erasures or (who and self._is_erased(who))
            }

    def keeps(self, table: sa.Table, row: sa.Row[Any]) -> bool:
        """Of a backup's row. An erased one is never written, so that no file holds it again."""
        if table is predictions:
            return row.id not in self.predictions
        if table in tables.OF_A_PREDICTION:
            return row.prediction_id not in self.predictions
        if table is tables.monitoring:  # A report may quote an unknown name.
            return not self.predictions or row.setup.startswith(monitoring.PREFIX)
        return "patient_id" not in table.c or not self._is_erased(row.patient_id)

    def apply(self, restored: sa.Connection, *, caller: str) -> None:
        for salt in self._salts:
            patient_ids.add_salt(restored, salt)
        if self._tombstones:
            restored.execute(
                erased_patients.insert(), [{"sha256": tombstone} for tombstone in self._tombstones]
            )
        if self._sign_outs:
            restored.execute(insert_new(restored, tables.sign_outs), self._sign_outs)
        if self._erasures:
            rows = [row._asdict() for row in self._erasures.values()]
            restored.execute(
                audit.insert(), [{k: v for k, v in r.items() if k != "id"} for r in rows]
            )
        if others := sorted(self.predictions - self._erasures.keys()):
            record_access(restored, "erase", others, caller=caller)
        # With no key at all, the service would open to anyone. So later ones stay, as revoked.
        is_open = not restored.execute(api_keys.select().limit(1)).first()
        for key in (key for key in self._keys if key.revoked_at or is_open):
            revoked = {"revoked_at": key.revoked_at or ids.now()}
            restored.execute(insert_new(restored, api_keys).values(key._asdict() | revoked))
            restored.execute(api_keys.update().filter_by(sha256=key.sha256).values(revoked))
