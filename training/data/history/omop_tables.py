"""Which file is which of OMOP's tables, and its rows."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import PurePath
from typing import IO, cast

import polars as pl

from service.parsing.delimited import TEXT_FORMATS, Row, decoded_lines
from service.parsing.errors import TableError, no_such
from service.parsing.text import fold
from training.data.history.form import File, header_of, rows_of, whole
from training.data.io.chunk import LINE, frames
from training.data.options import CohortOptions

# By table: how its concept's column and its date's begin.
CLINICAL = {
    "condition_occurrence": ("condition", "condition_start"),
    "drug_exposure": ("drug", "drug_exposure_start"),
    "procedure_occurrence": ("procedure", "procedure"),
    "measurement": ("measurement", "measurement"),
    "observation": ("observation", "observation"),
    "device_exposure": ("device", "device_exposure_start"),
    "visit_occurrence": ("visit", "visit_start"),
}
VOCABULARY = ("concept", "concept_ancestor")
TABLES = (*CLINICAL, "person", "death", "observation_period", *VOCABULARY)
_KEYS = ("person_id", "concept_id", "ancestor_concept_id")
# Of the tables that may have no concept's id.
_OTHER_KEYS = ("location_id", "cohort_definition_id", "cdm_source_name", "person_id")
_DAMAGED = (OSError, EOFError, zlib.error)
_QUOTED = r'^"((?:[^"]|"")*)"$'


def table_of(file: File, options: CohortOptions) -> str | None:
    """By the name of the file or, of a table in parts, of its folder."""
    path = PurePath(file.name.lower())
    for name in (*path.name.split("."), path.parent.name):
        if name in TABLES:
            return name if _may_be_omop(file, options) else None
    return None


def is_unused(file: File) -> bool:
    """Whether it is one of OMOP's other tables. Those are not parsed, so may have faults."""
    names = _header(file)
    if names >= {"subject_id", "code"}:  # MEDS, whatever else it has kept.
        return False
    return any("concept_id" in name or name in _OTHER_KEYS for name in names)


def _header(file: File) -> set[str]:
    return {cell.strip('" ') for cell in re.split(r"[\t,;|]", _first_line(file))}


def _may_be_omop(file: File, options: CohortOptions) -> bool:
    if _header(file).intersection(_KEYS):
        return True
    try:
        header = header_of(file, options, _KEYS)
    except TableError:
        return True  # If it is needed, reading it will say what is wrong.
    return not header or bool(set(map(fold, _KEYS)).intersection(header))


def _opened(file: File) -> IO[bytes]:
    is_packed = file.path.suffix.lower() == ".gz"
    return cast(IO[bytes], gzip.open(file.path)) if is_packed else file.path.open("rb")


def _first_line(file: File) -> str:
    """In lower case. Empty if the file is not text."""
    if not file.path.name.lower().removesuffix(".gz").endswith(TEXT_FORMATS):
        return ""
    try:
        with _opened(file) as stream:
            return stream.readline(4096).decode("utf-8-sig", "replace").strip().lower()
    except _DAMAGED:
        return ""


class Tables:
    def __init__(self, files: Sequence[File], options: CohortOptions) -> None:
        self._options, self._where = options, str(PurePath(files[0].name).parent)
        self._files = {name: list[File]() for name in TABLES}
        for file in files:
            self._files[table_of(file, options) or ""].append(file)

    def __contains__(self, table: str) -> bool:
        return bool(self._files[table])

    def fault(self, table: str, state: str, says: str) -> TableError:
        return TableError(f"{self._where}: OMOP's {table.upper()} is {state}. It says {says}.")

    def rows(
        self, table: str, *needed: str, optional: Sequence[str] = ()
    ) -> Iterator[pl.DataFrame]:
        """In parts: these columns as text, then `source` and `line`."""
        for file in self._files[table]:
            for frame in self._frames(table, file, needed):
                for name in needed:
                    if fold(name) not in frame:
                        raise no_such("column", name, frame.drop(LINE).columns, where=file.name)
                cells = {
                    name: pl.col(fold(name)) if fold(name) in frame else pl.lit(None, pl.String)
                    for name in (*needed, *optional)
                }
                tidied = {
                    name: (each if name == "concept_code" else whole(each)).replace(
                        ["NULL", "NA", "\\N"], None
                    )
                    for name, each in cells.items()
                }
                yield frame.select(**tidied, source=pl.lit(file.name), line=LINE)

    def _frames(self, table: str, file: File, needed: Sequence[str]) -> Iterator[pl.DataFrame]:
        if table in VOCABULARY and set(_first_line(file).split("\t")).issuperset(needed):
            yield from _athena_frames(file, self._options.encoding, needed)
        elif file.path.stat().st_size:
            yield from (chunk.frame for chunk in rows_of(file, self._options, needed))


def _athena_frames(
    file: File, encoding: str | None, needed: Sequence[str]
) -> Iterator[pl.DataFrame]:
    """Athena's files are separated by tabs and not quoted, so a `"` is only a character. A copy
    that another program has saved may have quoted whole cells."""
    cells = pl.exclude(LINE)
    bare = cells.str.replace(_QUOTED, "$1").str.replace_all('""', '"', literal=True)
    unquoted = pl.when(cells.str.contains(_QUOTED)).then(bare).otherwise(cells)
    try:
        rows = _split(decoded_lines(file.name, _opened(file), encoding))
        for frame in frames(file.name, rows, set(map(fold, needed))):
            yield frame.with_columns(unquoted).rename(lambda c: c if c == LINE else fold(c))
    except (*_DAMAGED, csv.Error) as error:
        raise TableError(f"{file.name}: damaged, or not what its ending says ({error}).") from None


def _split(lines: Iterator[str]) -> Iterator[Row]:
    numbered, width = enumerate(lines, start=1), 0
    for number, line in numbered:
        cells = line.rstrip("\r\n").split("\t")
        width = width or len(cells)
        if len(cells) != width and '\t"' in line:  # A quoted cell holds a tab or a new line.
            cells = next(csv.reader(chain([line], (each for _, each in numbered)), delimiter="\t"))
        yield number, cells
