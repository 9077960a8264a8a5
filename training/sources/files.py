"""Opens a file of any format, packed or not, as chunks of text.

A database may stand in for a file. These formats are read, also inside a `.zip` or `.gz`: CSV, TSV,
`.psv`, Excel, Parquet, JSON Lines, SPSS (`.sav`), Stata (`.dta`) and SAS (`.sas7bdat`, `.xpt`).
Times with no offset may need their zone.

`fit --from` reuses the earlier encoding, decimal mark or date format only if the new files need it.

- The separator is detected. Every row must have the same number of cells.
- A title, empty rows and columns, repeated headers, R's row names, a row of units and final totals
  are skipped.
- A header in two rows gives names such as `pain left`. A second column named `rash` becomes `rash
  (2)`.
- A merged cell fills its range. A formula error counts as not recorded.
- The value labels and missing codes of SPSS and Stata are applied. For SAS's labels, put
  `formats.sas7bcat` beside the file.
- A value label such as "Unknown primary" is a category, unless the file declares it missing. Among
  numbers or yes/no answers, "Refused" and "Don't know" are missing.

A file may have 20,000 columns and lines of 10 million characters, and one in an archive 20 GiB.
`score` streams wide and list tables. Long tables, workbooks, Parquet inside an archive, and all
training data must fit in memory.
"""

import gzip
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path, PurePath
from typing import IO, cast

import polars as pl
from python_calamine import CalamineError

from aminet import text
from aminet.delimited import TEXT_FORMATS, decoded_lines, delimited_rows
from aminet.errors import TableError, no_such
from training.address import Address, Location
from training.options import CohortOptions
from training.sources.cells import FRAME, LINE, Chunk, frames, typed_chunks
from training.sources.formats import READERS, is_export, json_chunks, package_chunks, sheet_chunks

SAMPLE = 200
MOST_TOTALS = 8
_TOTAL = re.compile(
    r"(grand |overall )?(totals?|sum|mean|average|median|count|sd|std\.? ?dev|min|max|summe|gesamt"
    r"\w*|mittelwert|tota(al|le|ux)|moyenne|m[eé]dia|promedio|итого|всего|合计|总计|合計|平均值?)"
    r"\b[^,;]{0,20}"
)


def without_margins(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    for index, (chunk, following) in enumerate(pairwise(chain(chunks, [None]))):
        assert chunk is not None
        if not index and _is_units(chunk.frame):
            chunk = _passed_over(chunk, 0, "holds units or descriptions")
        for _ in range(MOST_TOTALS * (following is None)):
            if not _is_total(chunk.frame):
                break
            chunk = _passed_over(chunk, len(chunk.frame) - 1, "holds totals")
        yield chunk


def _passed_over(chunk: Chunk, row: int, why: str) -> Chunk:
    note = f"{chunk.source}, line {chunk.frame[LINE][row]} {why}, and was passed over."
    return replace(
        chunk, frame=chunk.frame[:row].vstack(chunk.frame[row + 1 :]), notes=[*chunk.notes, note]
    )


def _is_units(frame: pl.DataFrame) -> bool:
    """The first row has no number, and a word above a column of numbers. One such word among
    ordinary cells is a patient's bad value."""
    blank, words, ordinary = text.MISSING | text.MISSING_NUMBER | text.NOT_KNOWN, 0, 0
    first = [text.normalise(cell or "") for cell in frame.drop(LINE).row(0)]
    if any(text.number(cell) is not None for cell in first if cell != "1"):
        return False
    for cell, column in zip(first, frame[1:SAMPLE], strict=False):
        if cell not in blank:
            below = [
                normalised for c in column if (normalised := text.normalise(c or "")) not in blank
            ]
            ordinary += cell in below
            words += (
                cell != "1" and len(below) > 1 and all(text.quantity(each) for each in below)
                and (text.quantity(cell) is None or cell.startswith(("10*", "10^", "1/")))
            )  # fmt: skip
    return words > 0 and not ordinary


def _is_total(frame: pl.DataFrame) -> bool:
    """The last row begins with such a word, or has nothing but its columns' sums."""
    cells = {n: text.normalise(c) for n, c in frame.drop(LINE).row(-1, named=True).items() if c}
    if not cells or len(frame) < 4:
        return False
    name, first = next(iter(cells.items()))
    if _TOTAL.fullmatch(first):
        # Not a value like any other of its column, as "total" is beside "partial".
        above = frame[name][:-1].str.to_lowercase().str.strip_chars().drop_nulls()
        is_words = above.n_unique() < len(above) / 2 and not above.str.contains(r"\d").any()
        is_sparse = len(cells) < frame.width - 1
        has_figures = any(map(text.quantity, cells.values()))
        return has_figures and first not in above and (is_sparse or not is_words)
    for name, cell in cells.items():
        above = frame[name][:-1].str.replace(",", ".").cast(pl.Float64, strict=False)
        total, expected = text.number(cell), float(above.sum())
        if total is None or (above > 0).sum() < 3 or abs(total - expected) > 1e-4 * abs(total):
            return False
    return True


MAX_UNPACKED = 20 * 2**30
WORKBOOKS = (".xlsx", ".xlsm", ".xls")
JSON_LINES = (".jsonl", ".ndjson")
FORMATS = (*TEXT_FORMATS, *WORKBOOKS, *JSON_LINES, ".parquet", *READERS)

TableSource = Location | pl.DataFrame


def read_chunks(
    path: TableSource, options: CohortOptions, expected: Collection[str], *, as_typed: bool = False
) -> Iterator[Chunk]:
    """`expected` holds normalised column names that help to tell the header from a title."""
    if isinstance(path, pl.DataFrame):
        yield from typed_chunks(FRAME, path.lazy(), first_line=0)
        return
    if isinstance(path, Address):
        from training.sources.database import table_chunks  # Files are spared SQLAlchemy.

        yield from table_chunks(path, options)
        return
    source = str(path)
    try:
        with ExitStack() as stack:
            source, suffix, stream = _open(path, options.member, stack)
            if suffix == ".parquet":
                file = path if path.suffix.lower() == suffix else stream.read()
                yield from typed_chunks(
                    source, pl.scan_parquet(file, glob=False), as_typed=as_typed
                )
            elif suffix in WORKBOOKS:
                chunks = sheet_chunks(source, stream.read(), options.sheet, expected)
                yield from without_margins(chunks)
            elif suffix in READERS:
                yield from package_chunks(source, suffix, stream, path, options.encoding)
            elif suffix in JSON_LINES and is_export(stream):
                yield from json_chunks(source, decoded_lines(source, stream, None), is_export=True)
            else:
                lines = decoded_lines(source, stream, options.encoding)
                if suffix in JSON_LINES:
                    yield from json_chunks(source, lines)
                else:
                    yield from without_margins(_delimited(source, lines, expected))
    except OSError as error:
        raise TableError(f"{source}: {error.strerror or error}.") from None
    except (
        EOFError,
        zlib.error,
        zipfile.BadZipFile,
        CalamineError,
        pl.exceptions.ComputeError,
    ) as error:
        cause = str(error).splitlines()[0]
        raise TableError(f"{source}: damaged, or not what its ending says ({cause}).") from None


def _open(path: Path, member: str | None, stack: ExitStack) -> tuple[str, str, IO[bytes]]:
    source, name = str(path), PurePath(path.name.lower())
    stream: IO[bytes] = stack.enter_context(path.open("rb"))
    if name.suffix == ".zip":
        archive = stack.enter_context(zipfile.ZipFile(stream))
        chosen = _member(source, archive, member)
        source, name = f"{source} ({chosen.filename})", PurePath(chosen.filename.lower())
        stream = stack.enter_context(archive.open(chosen))
    if name.suffix == ".gz":
        stream = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=stream)))
        name = name.with_suffix("")
    if name.suffix not in FORMATS:
        raise TableError(f"{source}: a table's name ends in one of {', '.join(FORMATS)}.")
    return source, name.suffix, stream


def _member(source: str, archive: zipfile.ZipFile, wanted: str | None) -> zipfile.ZipInfo:
    tables = {
        info.filename: info
        for info in archive.infolist()
        if info.filename.lower().removesuffix(".gz").endswith(FORMATS)
        and not info.filename.startswith("__MACOSX")
    }
    matches = [i for name, i in tables.items() if wanted in (None, name, PurePath(name).name)]
    if not matches:
        raise no_such("table", wanted or "*.csv", tables, where=source)
    chosen = max(matches, key=lambda info: info.file_size)
    if chosen.flag_bits & 1:
        raise TableError(f"{source}: the archive has a password. Unpack it first.")
    if chosen.file_size > MAX_UNPACKED:
        raise TableError(f"{source}: {chosen.filename} unpacks to more than 20 GiB.")
    return chosen


def _delimited(source: str, lines: Iterator[str], expected: Collection[str]) -> Iterator[Chunk]:
    delimiter, rows = delimited_rows(source, lines, expected)
    for frame in frames(source, rows, expected):
        yield Chunk(source, frame, semicolons=delimiter == ";")
