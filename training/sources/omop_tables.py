"""OMOP's files: which is which table, its rows, and what its concept ids stand for."""

import csv
import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import PurePath
from typing import IO, cast

import polars as pl

from aminet.codes import SYSTEMS, canonical
from aminet.delimited import TEXT_FORMATS, Row, decoded_lines
from aminet.errors import TableError, no_such
from aminet.language.answers import HL7
from aminet.text import normalise
from training.options import CohortOptions
from training.sources.cells import LINE, frames
from training.sources.source import File, header_of, rows_of, whole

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
    return not header or bool(set(map(normalise, _KEYS)).intersection(header))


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
                    if normalise(name) not in frame:
                        raise no_such("column", name, frame.drop(LINE).columns, where=file.name)
                cells = {
                    name: pl.col(normalise(name))
                    if normalise(name) in frame
                    else pl.lit(None, pl.String)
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
        for frame in frames(file.name, rows, set(map(normalise, needed))):
            yield frame.with_columns(unquoted).rename(lambda c: c if c == LINE else normalise(c))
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


ENCOUNTER_CLASS = HL7 + "v3-ActCode"
SYSTEMS_OF_OMOP = {
    "ICD10PCS": "http://www.cms.gov/Medicare/Coding/ICD10",
    "HCPCS": "https://www.cms.gov/Medicare/Coding/HCPCSReleaseCodeSets",
} | SYSTEMS
_VISITS = {
    "9201": ("Inpatient Visit", "IMP"),
    "9202": ("Outpatient Visit", "AMB"),
    "9203": ("Emergency Room Visit", "EMER"),
    "581476": ("Home Visit", "HH"),
    "5083": ("Telehealth", "VR"),
}
VISITS = {number: f"{ENCOUNTER_CLASS}|{own}" for number, (_, own) in _VISITS.items()}
# For an extract whose CONCEPT has been cut down to its events' own concepts.
_ANSWERS = {
    "Negative": ("9189", "45878583"),
    "Positive": ("9191", "45884084"),
    "Not detected": ("9190", "45880296"),
    "Detected": ("4126681", "45877985"),
    "No": ("4188540", "45878245"),
    "Yes": ("4188539", "45877994"),
    "Absent": ("4132135",),
    "Present": ("4181412",),
}


class Concepts:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        vocabulary, code = pl.col("vocabulary_id"), pl.col("concept_code")
        # A spreadsheet drops the zero of a vaccine's code, such as 08.
        padded = pl.when(vocabulary == "CVX").then(code.str.zfill(2)).otherwise(code)
        columns = ("concept_id", "concept_name", "vocabulary_id", "concept_code")
        parts = [
            rows.select(
                id="concept_id",
                name="concept_name",
                domain=pl.col("domain_id").cast(pl.Categorical),
                unit=pl.when(vocabulary == "UCUM").then(code),
                code=vocabulary.replace_strict(SYSTEMS_OF_OMOP, default=None) + "|" + padded,
            )
            for rows in tables.rows("concept", *columns, optional=["domain_id"])
        ]
        if not parts:
            raise tables.fault("concept", "empty", "what the codes mean")
        names = {number: name for name, numbers in _ANSWERS.items() for number in numbers}
        names |= {number: name for number, (name, _) in _VISITS.items()}
        parts.append(pl.DataFrame({"id": list(names), "name": list(names.values())}))
        self._all = (
            pl.concat(parts, how="diagonal")
            .unique("id", keep="first")
            .with_columns(
                code=pl.coalesce("code", pl.col("id").replace_strict(VISITS, default=None))
            )
        )

    def looked_up(self, *columns: pl.Series) -> list[pl.DataFrame]:
        """For each column of ids, a row for each: `id`, `name`, `domain`, `unit` and `code`, which
        is `omop|id` where FHIR has none. Concept 0 is all null."""
        met = self._all.filter(pl.col("id").is_in(pl.concat(columns).unique().implode()))
        return [
            ids.replace("0", None)
            .to_frame("id")
            .join(met, on="id", how="left", maintain_order="left")
            .with_columns(pl.col("code").fill_null("omop|" + pl.col("id")))
            for ids in columns
        ]

    def ids_of(self, codes: Sequence[str]) -> set[str]:
        wanted = [canonical(code) for code in codes]
        own = {code.removeprefix("omop|") for code in wanted if code.startswith("omop|")}
        is_wanted = pl.col("code").is_in(wanted)
        for prefix in (code[:-1] for code in wanted if code.endswith("*")):
            is_wanted |= pl.col("code").str.starts_with(prefix)
            is_wanted |= ("omop|" + pl.col("id")).str.starts_with(prefix)
        return own.union(self._all.filter(is_wanted)["id"])

    def codes_of(self, ids: Collection[str]) -> list[str]:
        """Every way to write them."""
        named = self._all.filter(pl.col("id").is_in(list(ids)))["code"].drop_nulls()
        return [*named, *(f"omop|{each}" for each in ids)]

    def descendants(self, ids: Collection[str]) -> dict[str, set[str]] | None:
        """By id, from one pass over CONCEPT_ANCESTOR. None if that table has no rows."""
        found: defaultdict[str, set[str]] = defaultdict(set)
        columns, is_empty = ("ancestor_concept_id", "descendant_concept_id"), True
        for rows in self._tables.rows("concept_ancestor", *columns):
            is_empty = False
            pairs = rows.select(columns).filter(pl.nth(0).is_in(list(ids))).drop_nulls()
            for ancestor, descendant in pairs.iter_rows():
                found[ancestor].add(descendant)
        return None if is_empty else dict(found)
