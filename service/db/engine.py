"""Connections to SQLite or PostgreSQL, set up so that a commit is durable."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import orjson
import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.dialects import postgresql, sqlite

from aminet.errors import AminetError
from aminet.model.store import bundled

# For annotations elsewhere, as only this package may import SQLAlchemy.
Connection = sa.Connection
Engine = sa.Engine
PAGE = 1000
T = TypeVar("T")
_SERVING_LOCK_ID = 0x73657276696E67  # "serving"


def open_engine(database_url: str, *, timeout: float | None = None) -> sa.Engine:
    """`timeout` limits each statement. Commands that may run long leave it out."""
    try:
        url = sa.make_url(database_url)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.make_url("unreadable://")
    # After an unescaped @ the rest of a password is read as the host, and errors would show it.
    if url.get_backend_name() in ("postgres", "postgresql") and "@" not in (url.host or ""):
        return _postgresql(url.set(drivername="postgresql+psycopg"), timeout)
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return _sqlite(url, timeout)
    raise AminetError(
        "AMINET_DATABASE_URL must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE. "
        "Write an @ in the password as %40, or leave the password out and set PGPASSWORD."
    )


def writing(engine: sa.Engine) -> AbstractContextManager[sa.Connection]:
    """A transaction that will write. On SQLite it takes the write lock before it reads."""
    return engine.execution_options(writes=True).begin()


def mark_as_serving(engine: sa.Engine) -> None:
    """Its connections keep `writing_alone` out. On SQLite any connection does."""

    def hold_lock(connection: Any, _: object) -> None:
        connection.execute(f"SELECT pg_advisory_lock_shared({_SERVING_LOCK_ID})")
        connection.commit()

    if engine.dialect.name == "postgresql":
        sa.event.listen(engine, "connect", hold_lock)


@contextmanager
def writing_alone(engine: sa.Engine) -> Iterator[sa.Connection]:
    """A transaction that is refused beside a running service, and keeps one from starting."""
    in_use = AminetError("The database is in use. Stop the service, and every replica, first.")
    engine.dispose()  # Its own idle connections would count.
    with engine.execution_options(writes=True).connect() as connection:
        if engine.dialect.name == "sqlite":
            connection.detach()  # It keeps the lock until it is closed.
            connection.connection.executescript(
                "PRAGMA busy_timeout = 500; PRAGMA locking_mode = EXCLUSIVE;"
            )
        try:
            transaction = connection.begin()
        except sa.exc.OperationalError as error:
            if cause(error).startswith("SQLITE_BUSY"):
                raise in_use from None
            raise
        with transaction:
            lock = sa.select(sa.func.pg_try_advisory_xact_lock(_SERVING_LOCK_ID))
            if engine.dialect.name == "postgresql" and not connection.scalar(lock):
                raise in_use
            yield connection


def insert_new(connection: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An insert that passes over rows whose key is taken."""
    if connection.dialect.name == "sqlite":
        return sqlite.insert(table).on_conflict_do_nothing()
    return postgresql.insert(table).on_conflict_do_nothing()


def rows_at_once(connection: sa.Connection, query: sa.Select[Any]) -> list[list[Any]]:
    """In no set order, and as JSON has them, so that times are text.

    The driver takes the GIL again for each row that it fetches, which slows requests down.
    """
    columns = query.subquery().c
    if connection.dialect.name == "sqlite":
        packed = sa.func.json_group_array(sa.func.json_array(*columns))
    else:
        packed = sa.func.json_agg(sa.func.json_build_array(*columns))
    text = connection.execute(sa.select(sa.cast(packed, sa.Text))).scalar()
    rows: list[list[Any]] = orjson.loads(text or "[]")
    return rows


def chunks(items: Sequence[T], size: int = PAGE) -> Iterator[Sequence[T]]:
    """Databases limit a statement's parameters, and a long transaction blocks other writers."""
    return (items[start : start + size] for start in range(0, len(items), size))


def pages(
    engine: sa.Engine, query: sa.Select[Any], key: sa.Column[Any]
) -> Iterator[Sequence[sa.Row[Any]]]:
    """In order of `key`, with no transaction open between pages. An open one would keep deleted
    rows on disk for as long as the caller takes."""
    rest = query
    while True:
        with engine.connect() as connection:
            page = connection.execute(rest.order_by(key).limit(PAGE)).all()
        if page:
            yield page
        if len(page) < PAGE:
            return
        rest = query.where(key > page[-1]._mapping[key])


def cause(error: BaseException) -> str:
    """A failure's name alone: drivers' messages quote the values of the row."""
    original = getattr(error, "orig", None) or error
    return getattr(original, "sqlite_errorname", None) or type(original).__name__


def _postgresql(url: sa.URL, timeout: float | None) -> sa.Engine:
    seconds = max(2, math.ceil(timeout or 10))
    # Without these, a connection to a machine that vanished would hang for a quarter of an hour.
    network = {
        "connect_timeout": seconds,
        "keepalives_idle": seconds,
        "keepalives_interval": 2,
        "keepalives_count": 3,
        "tcp_user_timeout": 2000 * seconds,
    }
    arguments = {key: value for key, value in network.items() if key not in url.query}
    engine = sa.create_engine(
        url, hide_parameters=True, connect_args={"client_encoding": "utf8", **arguments}
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute(f"SET statement_timeout = {round((timeout or 0) * 1000)}")
        connection.execute("SET TIME ZONE 'UTC'")
        connection.execute(
            "SELECT set_config('synchronous_commit', 'on', false) "
            "WHERE current_setting('synchronous_commit') = 'off'"
        )
        connection.commit()

    return engine


def _sqlite(url: sa.URL, timeout: float | None) -> sa.Engine:
    path = Path(str(url.database))
    if not path.exists() and Path(f"{path}-wal").exists():  # SQLite would discard the latter.
        raise AminetError(
            f"{path} is missing, but {path}-wal is there. Put the database back. To begin an "
            f"empty one, stop the service and delete {path}-wal."
        )
    try:
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise AminetError(f"Cannot create the database {path}: {error.strerror}.") from None
    engine = sa.create_engine(
        url, hide_parameters=True, connect_args={"timeout": timeout or 60, "isolation_level": None}
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # Two predictions seldom fit the usual 4 KiB page, which would then be half empty.
        connection.executescript(
            "PRAGMA page_size = 8192;"
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
        )

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        # A transaction that reads first cannot wait for the write lock; it would fail at once.
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine


_LOCK_ID = 0x616D696E6574  # "aminet"
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR", "DiskFull")


@contextmanager
def locked(engine: sa.Engine) -> Iterator[sa.Connection]:
    if engine.dialect.name == "sqlite":
        # A lock outside SQLite, because its first switch to WAL does not wait for others.
        with FileLock(f"{engine.url.database}.lock"), writing(engine) as connection:
            yield connection
    else:
        with engine.begin() as connection:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK_ID)))
            yield connection


def upgrade(connection: sa.Connection) -> None:
    from alembic import command, config  # Workers import this module but never need it.

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(bundled("alembic")).replace("%", "%%"))
    command.upgrade(settings, "head")


@contextmanager
def migrated(database_url: str) -> Iterator[sa.Engine]:
    """An engine for a command, on an up-to-date database, with failures put in plain words."""
    from alembic import util

    engine = open_engine(database_url)
    where = engine.url.set(query={}).render_as_string(hide_password=True)
    try:
        with locked(engine) as connection:
            upgrade(connection)
        yield engine
    except util.CommandError:
        raise AminetError(f"{where} has the schema of a later release. Upgrade aminet.") from None
    except sa.exc.DBAPIError as error:
        # The first line of a driver's message names the fault; values come on later ones.
        fault = str(error.orig).partition("\n")[0]
        if cause(error).startswith(_NO_ROOM):
            fault += '. Is a disk full? See "A full disk" in docs/database.md.'
        raise AminetError(f"Cannot use the database {where}: {fault}") from None
    finally:
        engine.dispose()
