"""Brings a database up to this release's schema, safely when several replicas try at once."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa
from filelock import FileLock

from service.db.engine import cause, open_engine, writing
from service.errors import AminetError
from service.inference.store.catalog import bundled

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
