"""Backups of one moment. Each is a SQLite file, whichever database it is of.

So neither direction needs PostgreSQL's programs, which must be as new as the server.

A backup includes the keys, and restores into either database, so it can also move a log to
PostgreSQL. An earlier release's backup restores too. A restore is whole or does nothing.

The erasures and key revocations of the database that is replaced carry over. If the backup has no
key at all, later keys stay as revoked, so that the service stays locked. If the database was lost,
repeat the erasures and revocations made since the backup.
"""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from aminet.drafts import replacing, temporary_folder
from aminet.errors import AminetError
from aminet.model.store import operator
from service.db import tables
from service.db.deletion import Removals
from service.db.engine import PAGE, cause, migrated, upgrade, writing_alone

PAGE_CHARACTERS = 2**22
_REVISION = sa.text("SELECT version_num FROM alembic_version")
_COUNT = sa.select(sa.func.count()).select_from(tables.predictions)


def back_up(database_url: str, path: Path) -> int:
    """Returns the number of predictions in the backup."""
    if database_url.startswith("sqlite:///"):
        live = Path(str(sa.make_url(database_url).database)).resolve()
        if not live.is_file():  # Opening it would make one, and the backup would be of nothing.
            raise AminetError(f"There is no database {live}. Set AMINET_DATABASE_URL.")
        if str(path.resolve()) in (f"{live}{suffix}" for suffix in ("", "-wal", "-shm")):
            raise AminetError(f"{path} is the database itself. Choose another file.")
    with migrated(database_url) as engine, replacing(path, mode=0o600) as draft:
        with engine.connect() as source:
            if engine.dialect.name == "sqlite":
                _vacuum_into(source, draft)
            else:
                with _file(draft, "rw").begin() as target:
                    upgrade(target)
                    _copy(source.execution_options(isolation_level="REPEATABLE READ"), target)
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        return _checked(draft)[1]


def restore(database_url: str, path: Path, *, replace: bool) -> int:
    """All that was not since erased, or nothing. Returns the number of predictions."""
    revision, count = _checked(path)
    with (
        migrated(database_url) as engine,
        writing_alone(engine) as target,
        _up_to_date(path, is_current=revision == target.scalar(_REVISION)) as source,
    ):
        kept = (tables.predictions, tables.api_keys, tables.audit)
        if not replace and any(target.execute(t.select().limit(1)).first() for t in kept):
            raise AminetError("The database is not empty. To lose what it holds, add --replace.")
        removals = Removals(target, source)
        for table in tables.metadata.sorted_tables:
            target.execute(table.delete())
        _copy(source, target, removals.keeps)
        if engine.dialect.name == "postgresql":
            for table in tables.metadata.sorted_tables:
                if (serial := table.autoincrement_column) is not None:
                    sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
                    target.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
        removals.apply(target, caller=operator())
    return count - len(removals.predictions)


@contextmanager
def _up_to_date(path: Path, *, is_current: bool) -> Iterator[sa.Connection]:
    """An earlier release's backup is migrated in a copy, and stays as it is."""
    with temporary_folder() as folder:
        if not is_current:
            with migrated(f"sqlite:///{(path := Path(shutil.copyfile(path, folder / 'copy')))}"):
                pass
        with _file(path, "ro").connect() as source:
            yield source


def _vacuum_into(source: sa.Connection, path: Path) -> None:
    """It reads one snapshot, where SQLite's backup starts again after each write."""
    # Python handles a signal only while it runs code of its own.
    source.connection.set_progress_handler(lambda: 0, 10_000)
    source.exec_driver_sql("COMMIT")
    try:
        source.exec_driver_sql("VACUUM INTO ?", (str(path),))
    except sa.exc.OperationalError as error:
        if cause(error) == "SQLITE_INTERRUPT":
            raise KeyboardInterrupt from None
        raise


def _file(path: Path, mode: str) -> sa.Engine:
    """With no write-ahead log, so that the backup is one file and can be read where it lies."""
    uri = f"{path.resolve().as_uri()}?mode={mode}"
    return sa.create_engine(
        "sqlite://",
        creator=lambda: sqlite3.connect(uri, uri=True),
        poolclass=sa.NullPool,
        hide_parameters=True,
    )


def _checked(path: Path) -> tuple[str, int]:
    """A backup's schema revision and number of predictions, if its pages are sound."""
    try:
        with _file(path, "ro").connect() as connection:
            if connection.exec_driver_sql("PRAGMA quick_check").scalar() == "ok":
                revision = connection.execute(_REVISION).scalar_one()
                return revision, connection.execute(_COUNT).scalar_one()
    except sa.exc.SQLAlchemyError:
        pass
    raise AminetError(f"{path} is damaged, or was not written by aminet backup.")


def _copy(
    source: sa.Connection,
    target: sa.Connection,
    keeps: Callable[[sa.Table, sa.Row[Any]], bool] = lambda *_: True,
) -> None:
    for table in tables.metadata.sorted_tables:
        for page in _pages(source, table):
            if rows := [row._asdict() for row in page if keeps(table, row)]:
                target.execute(table.insert(), rows)


def _pages(source: sa.Connection, table: sa.Table) -> Iterator[Sequence[sa.Row[Any]]]:
    """Predictions are paged by their size too: one with a long history takes megabytes."""
    streamed = {"yield_per": PAGE}
    if table is not tables.predictions:
        yield from source.execute(table.select(), execution_options=streamed).partitions()
        return
    length = sa.func.length if source.dialect.name == "sqlite" else sa.func.octet_length
    sizes = sa.select(table.c.id, length(table.c.request) + length(table.c.response))
    waiting, total = [], 0
    for id, size in source.execute(sizes.order_by(table.c.id), execution_options=streamed):
        waiting.append(id)
        total += size
        if total >= PAGE_CHARACTERS or len(waiting) == PAGE:
            yield source.execute(table.select().where(table.c.id.between(waiting[0], id))).all()
            waiting, total = [], 0
    if waiting:
        yield source.execute(table.select().where(table.c.id >= waiting[0])).all()
