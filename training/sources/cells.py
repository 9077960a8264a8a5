"""What every format is read into: some rows of a table, as text. `042` stays `042`."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import polars as pl

from aminet.delimited import Row, column_names, split_header

LINE = "\0line"  # No header can collide with it: NUL marks a file as wrongly encoded.
CHUNK_CELLS = 1_000_000
FRAME = "X"  # What messages call a data frame.

Codes = Mapping[str, Mapping[str, str]]  # By column, what each code stands for. "" is missing.


@dataclass(frozen=True)
class Chunk:
    """`frame` has text columns, and each row's place in `LINE`."""

    source: str
    frame: pl.DataFrame
    # JSON Lines has no header, so a column may be absent from one chunk and appear in the next.
    has_header: bool = True
    semicolons: bool = False
    is_export: bool = False
    numbers: Collection[str] = ()  # Columns stored as numbers, whose decimal mark is beyond doubt.
    codes: Codes = field(default_factory=dict)
    spellings: Mapping[str, str] = field(default_factory=dict)  # If its names were normalised.
    notes: Sequence[str] = ()  # What was passed over.


def frames(source: str, rows: Iterable[Row], expected: Collection[str]) -> Iterator[pl.DataFrame]:
    names, body = split_header(source, rows, expected)
    while True:
        # One flat list, since a list for each row would keep the garbage collector busy.
        numbers: list[int] = []
        flat: list[str | None] = []
        for line, cells in islice(body, max(1, CHUNK_CELLS // len(names))):
            numbers.append(line)
            flat += cells
        if not numbers:
            return
        every = pl.Series(values=flat, dtype=pl.String)
        columns = {name: every.gather_every(len(names), index) for index, name in enumerate(names)}
        yield pl.DataFrame(columns | {LINE: pl.Series(numbers, dtype=pl.Int64)})


def typed_chunks(
    source: str, table: pl.LazyFrame, first_line: int = 1, *, as_typed: bool = False
) -> Iterator[Chunk]:
    """With `as_typed`, numbers and times stay what they are."""
    if isinstance(table.collect_schema().get("values"), pl.Struct):
        table = table.unnest("values")
    schema = table.collect_schema()
    names = column_names(source, schema.names())
    numbers = [n for n, dtype in zip(names, schema.dtypes(), strict=True) if dtype.is_numeric()]
    size = max(1, CHUNK_CELLS // len(names))
    for start in range(0, table.select(pl.len()).collect().item(), size):
        part = table.slice(start, size).collect()
        frame = pl.DataFrame(
            (
                c if as_typed and (c.dtype.is_numeric() or c.dtype.is_temporal()) else as_text(c)
            ).alias(name)
            for c, name in zip(part, names, strict=True)
        )
        numbered = frame.with_row_index(LINE, offset=start + first_line).cast({LINE: pl.Int64})
        yield Chunk(source, numbered, numbers=numbers)


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        return pl.Series([cell_text(cell) for cell in column.to_list()], dtype=pl.String)
    if column.dtype.is_float():
        # A column of whole numbers becomes floats as soon as one is missing.
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def as_numbers(column: pl.Series) -> pl.Series:
    """Null for a word. A single-precision 36.6 stays 36.6, as it was typed."""
    numbers = column.cast(pl.Float64, strict=False).fill_nan(None)
    return numbers.round_sig_figs(7) if column.dtype == pl.Float32 else numbers


def cell_text(cell: Any) -> str | None:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return None if cell is None else str(cell)


TIME = pl.Datetime("us", "UTC")


def each(column: pl.Series, function: Callable[[str], Any], dtype: Any = pl.String) -> pl.Series:
    """Apply a function once to each distinct cell. A null is passed as an empty cell."""
    if column.is_empty():
        return pl.Series(column.name, dtype=dtype)
    column = column.fill_null("")
    distinct = column.unique()
    results = pl.Series([function(cell) for cell in distinct], dtype=dtype)
    places = column.replace_strict(distinct, range(len(distinct)), return_dtype=pl.UInt32)
    return results.gather(places).alias(column.name)


# Settles `1,234` and `1.234` from the rest of the file. Other numbers need no such help.

_PREFIX, _SUFFIX = r"^\s*(?:[<>]=?|[≤≥])?\s*[+-]?", r"(?:\s*[\pL%/{\[][^,.]*|\s+10[*^].*|\s*)$"


def _grouped(separator: str) -> str:
    return rf"{_PREFIX}[1-9]\d{{0,2}}(?:[{separator}]\d{{3}})+(?:[.,]\d+)?{_SUFFIX}"


def _shows(mark: str, other: str) -> pl.Expr:
    """Whether a cell can only be read with this decimal mark."""
    cell = pl.col("text")
    ambiguous = cell.str.contains(rf"{_PREFIX}[1-9]\d{{0,2}}[{mark}]\d{{3}}{_SUFFIX}")
    decimal = cell.str.contains(rf"{_PREFIX}\d+(?:[{other}]\d{{3}})*[{mark}]\d+{_SUFFIX}")
    return (decimal & ~ambiguous).any()


class DecimalMarks:
    """One decision for each column of a file, made only once a number needs it."""

    def __init__(
        self, declared: str | None, whole_file: Callable[[], Iterable[pl.DataFrame]]
    ) -> None:
        self._declared = {"point": ".", "comma": ","}.get(declared or "")
        self._whole_file = whole_file
        self._marks: dict[str, set[str]] | None = None

    def resolve(self, statements: pl.DataFrame, *, semicolons: bool) -> pl.DataFrame:
        """Rewrite numbers with a point and no thousands separators, where the mark is known."""
        cell = result = pl.col("text")
        in_doubt = ~pl.col("typed") & cell.str.contains(_grouped(".,"))
        if not statements.select(in_doubt.any()).item():
            return statements
        if self._marks is None:
            self._marks = {} if self._declared else self._decide(semicolons)
        for mark, other in (".,", ",."):
            names = [name for name, marks in self._marks.items() if marks == {mark}]
            is_ours = pl.col("name").is_in(names) | pl.lit(self._declared == mark)
            plain = cell.str.replace_all(other, "", literal=True).str.replace(",", ".")
            result = pl.when(is_ours & in_doubt).then(plain).otherwise(result)
        return statements.with_columns(result.alias("text"))

    def _decide(self, semicolons: bool) -> dict[str, set[str]]:
        shown: dict[str, set[str]] = {}
        has_commas = False
        for statements in self._whole_file():
            marked = statements.filter(pl.col("text").str.contains(r"\d[.,]\d"))
            has_commas |= marked["text"].str.contains(_grouped(",")).any()
            marks = _shows(".", ",").alias("."), _shows(",", ".").alias(",")
            for row in marked.group_by("name").agg(marks).iter_rows(named=True):
                shown.setdefault(row["name"], set()).update(mark for mark in ".," if row[mark])
        # Other columns settle it only where they agree with the separator, since a file is parted
        # by semicolons because its numbers have commas.
        elsewhere = set().union(*shown.values())
        if semicolons:
            in_file = {","} if "," in elsewhere or (has_commas and not elsewhere) else set()
        else:
            in_file = {"."} if elsewhere == {"."} else set()
        return {name: marks or in_file for name, marks in shown.items()}
