"""Runs migrations on the connection that `aminet migrate` has locked, or on the settings' own."""

from alembic import context
from sqlalchemy import Connection

from service.db.engine import locked, open_engine
from service.db.tables import metadata
from service.settings import load_settings


def run(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata, render_as_batch=True)
    context.run_migrations()


if "connection" in context.config.attributes:
    run(context.config.attributes["connection"])
else:
    with locked(open_engine(load_settings().database_url)) as own:
        run(own)
