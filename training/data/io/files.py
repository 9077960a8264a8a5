"""Opens a file of any format, packed or not, as chunks of text."""

import gzip
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path, PurePath
from typing import IO, cast

import polars as pl
from python_calamine import CalamineError

from service.parsing.delimited import TEXT_FORMATS, decoded_lines, delimited_rows
from service.parsing.errors import TableError, no_such
from training.data.io.chunk import FRAME, Chunk, frames, typed_chunks
from training.data.io.json_lines import is_export, json_chunks
from training.data.io.margins import without_margins
from training.data.io.statistical import READERS, package_chunks
from training.data.io.workbooks import sheet_chunks
from training.data.options import CohortOptions

MAX_UNPACKED = 20 * 2**30
WORKBOOKS = (".xlsx", ".xlsm", ".xls")
JSON_LINES = (".jsonl", ".ndjson")
FORMATS = (*TEXT_FORMATS, *WORKBOOKS, *JSON_LINES, ".parquet", *READERS)

Source = Path | pl.DataFrame


def read_chunks(path: Source, options: CohortOptions, expected: Collection[str]) -> Iterator[Chunk]:
    """`expected` holds folded column names that help to tell the header from a title."""
    if isinstance(path, pl.DataFrame):
        yield from typed_chunks(FRAME, path.lazy(), first_line=0)
        return
    source = str(path)
    try:
        with ExitStack() as stack:
            source, suffix, stream = _open(path, options.member, stack)
            if suffix == ".parquet":
                file = path if path.suffix.lower() == suffix else stream.read()
                yield from typed_chunks(source, pl.scan_parquet(file, glob=False))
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
