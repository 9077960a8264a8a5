"""One read-only snapshot of a hospital's database, from which rows are copied to Parquet files."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import sqlalchemy as sa

from aminet.drafts import temporary_folder
from aminet.errors import TableError, listed, no_such
from aminet.text import normalise
from training.address import Address, without_secrets
from training.options import CohortOptions
from training.sources.cells import Chunk, cell_text, typed_chunks

CELLS_AT_ONCE = 500_000
CONNECT_SECONDS = 10
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}
_PACKAGES = {"pymysql": "PyMySQL", "MySQLdb": "mysqlclient", "psycopg2": "psycopg2-binary"}
# So that a server that vanishes is noticed within about a minute.
_KEEP_ALIVE = {"keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
_MYSQL_SNAPSHOT = [
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
]
_READ_ONLY = {
    "postgresql": ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"],
    "sqlite": ["BEGIN"],
    "mysql": _MYSQL_SNAPSHOT,
    "mariadb": _MYSQL_SNAPSHOT,
}
_SELECT = re.compile(r"(?is)(\s|\(|--[^\n]*\n|/\*.*?\*/)*+(select|with|values|table)\b")
_SYSTEM_SCHEMAS = {"information_schema", "mysql", "performance_schema", "sys"}
_PLAIN: dict[type, Any] = {
    bool: pl.Boolean,
    str: pl.String,
    date: pl.Date,
    timedelta: pl.Duration("us"),
}
Condition = sa.ColumnElement[bool]


class Relation(NamedTuple):
    """A table, a view or a query."""

    name: str
    rows: sa.FromClause
    columns: dict[str, str]  # By their normalised names.
    key: Sequence[str] = ()

    def column(self, name: str | None) -> sa.ColumnClause[Any] | None:
        """With no type, so that the driver's own values pass as they are."""
        own = self.columns.get(normalise(name or ""))
        return None if own is None else _quoted(own)


@contextmanager
def snapshot(address: Address, schemas: Sequence[str]) -> Iterator["Snapshot"]:
    """Whatever goes wrong inside is a `TableError` that holds no password."""
    url = _url_of(address)
    try:
        engine = _engine(url, address)
        with engine.connect() as connection:
            for statement in _READ_ONLY.get(engine.dialect.name, ()):
                connection.exec_driver_sql(statement)
            yield Snapshot(connection, str(address), schemas)
    except sa.exc.NoSuchModuleError:
        kind = url.drivername
        raise TableError(
            f"{address}: install SQLAlchemy's dialect for {kind}, or check its spelling."
        ) from None
    except ModuleNotFoundError as error:
        package = _PACKAGES.get(str(error.name), error.name)
        raise TableError(f"{address} needs a driver: pip install {package}") from None
    except sa.exc.SQLAlchemyError as error:
        cause = without_secrets(str(getattr(error, "orig", error)).strip().partition("\n")[0])
        cause = cause.replace(url.password or "\0", "***").rstrip(".")
        what = (
            "the connection was lost"
            if getattr(error, "connection_invalidated", 0)
            else "it cannot be read"
        )
        raise TableError(f"{address}: {what} ({cause}).") from None


def _url_of(address: Address) -> sa.URL:
    try:
        url = sa.make_url(address.url)
        if "@" not in f"{url.host}{url.database if url.host else ''}":
            return url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))
    except (sa.exc.ArgumentError, ValueError):
        pass
    raise TableError(
        "Write a database's URL as postgresql://USER:PASSWORD@HOST/DATABASE, with any @ in the "
        "password as %40. Or leave the password out, and set PGPASSWORD."
    )


def _engine(url: sa.URL, address: Address) -> sa.Engine:
    options: dict[str, Any] = {"poolclass": sa.NullPool, "hide_parameters": True}
    if url.get_backend_name() == "sqlite":
        if not (file := Path(url.database or "")).is_file():
            raise TableError(f"{address}: no such file. An absolute path takes four slashes.")
        options["creator"] = lambda: sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)
    elif url.get_backend_name() in _READ_ONLY and url.get_driver_name() != "pg8000":
        own = _KEEP_ALIVE if url.get_backend_name() == "postgresql" else {}
        limits = {"connect_timeout": CONNECT_SECONDS, **own}
        options["connect_args"] = {k: v for k, v in limits.items() if k not in url.query}
    return sa.create_engine(url, **options)


class Snapshot:
    def __init__(self, connection: sa.Connection, name: str, schemas: Sequence[str]) -> None:
        self._connection, self.name, self._inspector = connection, name, sa.inspect(connection)
        self._schemas, self._names = list[str | None](), dict[str | None, list[str]]()
        for schema in schemas:
            if not (found := [own for own in self._every_schema if own.lower() == schema.lower()]):
                raise no_such("schema", schema, self._every_schema, where=name)
            self._schemas.append(found[0])
        # Other databases take far fewer values in one list.
        self.most_values = 10_000 if connection.dialect.name in _READ_ONLY else 1000

    @cached_property
    def _every_schema(self) -> list[str]:
        return [name for name in self._inspector.get_schema_names() if name not in _SYSTEM_SCHEMAS]

    def _tables_in(self, schema: str | None) -> list[str]:
        if schema not in self._names:
            inspector = self._inspector
            self._names[schema] = inspector.get_table_names(schema) + inspector.get_view_names(
                schema
            )
            if self._connection.dialect.name == "postgresql":
                self._names[schema] += inspector.get_materialized_view_names(schema)
        return self._names[schema]

    def has(self, name: str) -> bool:
        return any(name in self._tables_in(schema) for schema in self._schemas or [None])

    def find(self, pattern: str) -> list[Relation]:
        """In the first of --schema that has any. With none, in the usual schema, or else in the
        only other. It may be written `schema.table`, in any case."""

        def matches(schema: str | None, wanted: str) -> list[tuple[str | None, str]]:
            names = self._tables_in(schema)
            alike = [name for name in names if fnmatch(name.lower(), wanted.lower())]
            return [(schema, name) for name in ([wanted] if wanted in names else alike)]

        found = next(filter(None, (matches(s, pattern) for s in self._schemas or [None])), [])
        first, dot, rest = pattern.partition(".")
        if dot and not found:
            found = [
                m
                for s in self._every_schema
                if s.lower() == first.lower()
                for m in matches(s, rest)
            ]
        # In MySQL another schema is another database.
        if not (found or self._schemas) and self._connection.dialect.name == "postgresql":
            found = [match for schema in self._every_schema for match in matches(schema, pattern)]
            if len(schemas := sorted({str(schema) for schema, _ in found})) > 1:
                raise TableError(
                    f"{self.name}: {pattern!r} is in {listed(schemas)}. Choose with --schema."
                )
        return [self._table(schema, name) for schema, name in found]

    def missing(self, name: str) -> TableError:
        known = [table for schema in self._schemas or [None] for table in self._tables_in(schema)]
        return no_such("table or view", name, known, where=self.name)

    def _table(self, schema: str | None, name: str) -> Relation:
        own = sa.table(sa.quoted_name(name, True), schema=schema and sa.quoted_name(schema, True))
        key = self._inspector.get_pk_constraint(name, schema)["constrained_columns"]
        return self._described(name, own)._replace(key=key)

    def query(self, name: str, sql: str) -> Relation:
        """It runs as a subquery, where no database lets a statement write."""
        if not _SELECT.match(sql) or re.search(r"(?i);\s*[a-z]", re.sub(r"'[^']*'|--.*", "", sql)):
            raise TableError(f"{self.name} is only read, so a query must be one SELECT.")
        text = re.sub(r"(?<![:\w\\]):(?=\w)", r"\\:", re.sub(r";\s*(--.*\s*)*$", "", sql))
        return self._described(name, sa.text(f"{text}\n").columns().subquery("given"))

    def _described(self, name: str, rows: sa.FromClause) -> Relation:
        none = (
            sa.select(sa.text("*"))
            .select_from(rows)
            .where(sa.literal_column("1") == sa.literal_column("0"))
        )
        with self._connection.execute(none, execution_options={"stream_results": True}) as result:
            names = list(result.keys())
        if len(columns := {normalise(column): column for column in names}) < len(names):
            raise TableError(f"{self.name}/{name}: two columns have one name. Rename one with AS.")
        return Relation(name, rows, columns)

    def distinct(
        self, relation: Relation, column: sa.ColumnClause[Any], where: Condition
    ) -> list[Any]:
        query = sa.select(column).select_from(relation.rows).where(where, column.is_not(None))
        return list(self._connection.scalars(query.distinct()))

    def sample(self, relation: Relation, column: sa.ColumnClause[Any]) -> Any:
        """Any value, to show its type. None if the column has none."""
        query = sa.select(column).select_from(relation.rows).where(column.is_not(None))
        return next(filter(None, self._connection.scalars(query.limit(100)).all()), None)

    def among(self, column: sa.ColumnClause[Any], values: Iterable[Any]) -> Iterator[Condition]:
        """Conditions that together hold for these values, and never two for one row."""
        ordered = sorted(set(values), key=str)
        for start in range(0, len(ordered), self.most_values):
            yield column.in_(untyped(ordered[start : start + self.most_values]))

    def copy(
        self,
        relation: Relation,
        file: Path,
        columns: Iterable[str],
        conditions: Iterable[Condition] = (sa.true(),),
        *,
        ordered: bool = False,
    ) -> None:
        """Those of the `columns` that it has, of the rows that meet each of the `conditions`."""
        wanted = set(map(normalise, columns))
        names = [own for key, own in relation.columns.items() if key in wanted]
        query = sa.select(*map(_quoted, names)).select_from(relation.rows)
        query = query.order_by(*map(_quoted, relation.key if ordered else ()))
        size, parts = max(CELLS_AT_ONCE // max(len(names), 1), 1), list[Path]()
        for condition in conditions if names else ():
            options = {"stream_results": True, "max_row_buffer": size}
            with self._connection.execute(
                query.where(condition), execution_options=options
            ) as result:
                for rows in result.partitions(size):
                    cells = zip(names, zip(*rows, strict=True), strict=True)
                    parts.append(file.with_name(f".{file.name}.{len(parts)}"))
                    pl.DataFrame([_series(*each) for each in cells]).write_parquet(
                        parts[-1], compression="lz4"
                    )
        empty = pl.LazyFrame(schema=dict.fromkeys(names, pl.Null))
        scans = [empty, *(pl.scan_parquet(part, glob=False) for part in parts)]
        whole = pl.concat(scans, how="vertical_relaxed").with_columns(
            pl.col(pl.Null).cast(pl.String)
        )
        whole.sink_parquet(file, compression="lz4", row_group_size=size)
        for part in parts:
            part.unlink()


def _quoted(name: str) -> sa.ColumnClause[Any]:
    return sa.column(sa.quoted_name(name, True))


def untyped(value: Any) -> sa.BindParameter[Any]:
    """Bound, and left for the database to read as its column's type."""
    return sa.bindparam(None, value, type_=sa.types.NullType(), expanding=isinstance(value, list))


def _series(name: str, cells: Sequence[Any]) -> pl.Series:
    """In the narrowest type that loses nothing. A whole number that is too large is text."""
    kinds = set(map(type, cells)) - {type(None)}
    if not kinds:
        return pl.Series(name, cells, pl.Null)
    if kinds <= {int, float, Decimal}:
        if float in kinds or (Decimal in kinds and not all(map(_is_whole, filter(None, cells)))):
            exact = cells if Decimal not in kinds else [c if c is None else float(c) for c in cells]
            return pl.Series(name, exact, pl.Float64, strict=False)
        whole = cells if kinds == {int} else [c if c is None else int(c) for c in cells]
        if max(map(abs, filter(None, whole)), default=0) < 2**63:
            return pl.Series(name, whole, pl.Int64)
        cells = whole
    elif kinds == {datetime}:
        if next(filter(None, cells)).tzinfo is None:
            return pl.Series(name, cells, pl.Datetime("us"))
        return pl.Series(name, [c and c.astimezone(UTC) for c in cells], pl.Datetime("us", "UTC"))
    elif len(kinds) == 1 and (dtype := _PLAIN.get(min(kinds, key=str))):
        return pl.Series(name, cells, dtype)
    return pl.Series(name, list(map(_text, cells)), pl.String)


def _is_whole(number: int | Decimal) -> bool:
    return isinstance(number, int) or (number.is_finite() and number == number.to_integral_value())


def _text(cell: Any) -> str | None:
    if isinstance(cell, bytes):  # MySQL's BIT(1), or a binary id.
        return str(cell[0]) if cell in (b"\0", b"\1") else cell.hex()
    return cell_text(cell)


def given_relation(database: Snapshot, options: CohortOptions) -> Relation:
    if options.query:
        return database.query("query", options.query)
    if not options.table:
        raise TableError(f"{database.name}: name its rows with --table NAME or --query SQL.")
    if len(found := database.find(options.table)) != 1:
        raise database.missing(options.table)
    return found[0]


def table_chunks(address: Address, options: CohortOptions) -> Iterator[Chunk]:
    """The rows of --table or --query. A column that --drop names does not leave the database."""
    with temporary_folder() as folder:
        with snapshot(address, options.schemas) as database:
            relation, file = given_relation(database, options), folder / "rows"
            others = normalise(str([options.model_dump(exclude={"drop", "query"})]))
            unread = [
                relation.columns[key]
                for key in map(normalise, options.drop)
                if key in relation.columns and key not in others and "id" not in key.split()
            ]
            database.copy(
                relation, file, set(relation.columns.values()) - set(unread), ordered=True
            )
        blanks = {name: pl.lit(None, pl.String) for name in unread}
        rows = pl.scan_parquet(file, glob=False).with_columns(**blanks)
        yield from typed_chunks(f"{address}/{relation.name}", rows)
