"""What every format is read into: some rows of a table, as text. `042` stays `042`."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import polars as pl

from service.parsing.delimited import Row, split_header
from service.parsing.header import column_names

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
    spellings: Mapping[str, str] = field(default_factory=dict)  # If its names were folded.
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


def typed_chunks(source: str, table: pl.LazyFrame, first_line: int = 1) -> Iterator[Chunk]:
    if isinstance(table.collect_schema().get("values"), pl.Struct):
        table = table.unnest("values")
    schema = table.collect_schema()
    names = column_names(source, schema.names())
    numbers = [n for n, dtype in zip(names, schema.dtypes(), strict=True) if dtype.is_numeric()]
    size = max(1, CHUNK_CELLS // len(names))
    for start in range(0, table.select(pl.len()).collect().item(), size):
        part = table.slice(start, size).collect()
        frame = pl.DataFrame([as_text(c).alias(n) for c, n in zip(part, names, strict=True)])
        numbered = frame.with_row_index(LINE, offset=start + first_line).cast({LINE: pl.Int64})
        yield Chunk(source, numbered, numbers=numbers)


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        return pl.Series([cell_text(cell) for cell in column.to_list()], dtype=pl.String)
    if column.dtype.is_float():
        # A column of whole numbers becomes floats as soon as one is missing.
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def cell_text(cell: Any) -> str | None:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return None if cell is None else str(cell)
