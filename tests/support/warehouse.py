"""A hospital's database, filled from frames."""

import io
from contextlib import contextmanager

import polars as pl
import sqlalchemy as sa

_TYPES = {
    pl.Int64: sa.BigInteger,
    pl.Int32: sa.Integer,
    pl.Float64: sa.Double,
    pl.Date: sa.Date,
    pl.Datetime: sa.DateTime,
    pl.Boolean: sa.Boolean,
}


@contextmanager
def connected(url):
    url = url.replace("postgresql:", "postgresql+psycopg:").replace("mysql:", "mysql+pymysql:")
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        yield connection


def execute(url, *statements):
    with connected(url) as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def load(url, name, frame, schema=None):
    columns = (
        sa.Column(n, _TYPES.get(kind.base_type(), sa.Text)) for n, kind in frame.schema.items()
    )
    table = sa.Table(name, sa.MetaData(), *columns, schema=schema)
    with connected(url) as connection:
        table.drop(connection, checkfirst=True)
        table.create(connection)
        if connection.dialect.name != "postgresql":
            connection.execute(table.insert(), frame.to_dicts())
            return
        frame.write_csv(rows := io.BytesIO(), include_header=False)
        quoted = connection.dialect.identifier_preparer.format_table(table)
        with connection.connection.cursor().copy(f"COPY {quoted} FROM STDIN CSV") as copy:
            copy.write(rows.getvalue())
