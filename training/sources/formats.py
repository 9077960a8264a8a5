"""The formats that are not delimited text: Excel, SPSS, Stata, SAS and JSON Lines."""

import io
import json
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import openpyxl
import polars as pl
import pyreadstat
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from aminet.delimited import MAX_LINE
from aminet.errors import TableError, no_such
from aminet.text import NOT_KNOWN, normalise, tidy, yes_no
from training.sources import cells as chunks
from training.sources.cells import LINE, Chunk, cell_text, frames, typed_chunks


def sheet_chunks(
    source: str, content: bytes, wanted: str | None, expected: Collection[str]
) -> Iterator[Chunk]:
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    visible = {
        sheet.name: sheet.visible == SheetVisibleEnum.Visible
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
        and normalise(wanted or sheet.name) == normalise(sheet.name)
    }
    if not visible:
        raise no_such("sheet", wanted or "", book.sheet_names, where=source)
    sheets = map(book.get_sheet_by_name, visible)
    sheet = max(sheets, key=lambda sheet: (visible[sheet.name], sheet.height * sheet.width))
    if len(book.sheet_names) > 1:
        source = f"{source} (sheet {sheet.name})"
    grid = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        for row in grid[top : bottom + 1]:
            row[left : right + 1] = grid[top][left : left + 1] * len(row[left : right + 1])
    margin = sheet.start[1] if sheet.start else 0
    columns = list(zip(*grid, strict=True))[margin:]
    is_number = [float in set(map(type, cells)) and not _has_commas(cells) for cells in columns]
    errors = _errors(content, sheet.name)
    rows = ((line, list(map(_text, row[margin:]))) for line, row in enumerate(grid, start=1))
    for frame in frames(source, rows, expected):
        names = dict(enumerate(frame.columns[:-1]))
        notes = [
            f"{source}: {count:,} cells of {names[column - margin]!r} are formula errors, such as "
            "#DIV/0!. They count as not recorded."
            for column, count in sorted(errors.items())
            if column - margin in names
        ]
        yield Chunk(
            source, frame, numbers=[n for i, n in names.items() if is_number[i]], notes=notes
        )


def _has_commas(cells: tuple[Any, ...]) -> bool:
    return any(isinstance(cell, str) and cell[:1].isdigit() and "," in cell for cell in cells)


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.0f}" if cell.is_integer() else f"{cell:.15g}"  # Excel shows 15 digits.
    if isinstance(cell, bool):
        return str(cell).lower()
    return str(cell)  # A date stays a day, with no time.


def _errors(content: bytes, sheet: str) -> Counter[int]:
    """By column. Calamine gives them as empty cells; openpyxl is too slow to read every file."""
    if not zipfile.is_zipfile(file := io.BytesIO(content)):
        return Counter()
    with zipfile.ZipFile(file) as archive:
        sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        if not any(b' t="e"' in archive.read(name) for name in sheets if name.endswith(".xml")):
            return Counter()
    with warnings.catch_warnings(action="ignore"):  # About styles that it does not keep.
        rows = openpyxl.load_workbook(file, read_only=True, data_only=True)[sheet].iter_rows()
        return Counter(cell.column - 1 for row in rows for cell in row if cell.data_type == "e")


READERS: dict[str, Any] = {
    ".sav": pyreadstat.read_sav,
    ".zsav": pyreadstat.read_sav,
    ".dta": pyreadstat.read_dta,
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".xpt": pyreadstat.read_xport,
}
_NO_ANSWER = re.compile(
    rf"({'|'.join(NOT_KNOWN)}|refus\w+|do(n.?t| not) know|not (applicable|done|asked|measured))\b"
)
MOST_CODES = 1000


def package_chunks(
    source: str, suffix: str, stream: IO[bytes], path: Path, encoding: str | None
) -> Iterator[Chunk]:
    options: dict[str, Any] = {"output_format": "polars", "encoding": encoding}
    catalogs = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    try:
        frame, about = READERS[suffix](stream, **options)
        labels = about.variable_value_labels
        if suffix == ".sas7bdat" and (catalog := next(filter(Path.exists, catalogs), None)):
            formats = pyreadstat.read_sas7bcat(catalog, **options)[1].value_labels
            labels = {name: formats.get(key, {}) for name, key in about.variable_to_label.items()}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise TableError(
            f"{source}: damaged, not what its ending says, or in need of --encoding ({error})."
        ) from None
    codes = {tidy(n): found for n, own in labels.items() if (found := _codes(frame[n], own))}
    for chunk in typed_chunks(source, frame.lazy()):
        yield replace(chunk, codes=codes)


def _codes(column: pl.Series, labels: Mapping[Any, str]) -> dict[str, str]:
    """Where only some values have labels, as the ends of a scale do, the column holds numbers."""
    is_coded = set(column.drop_nulls().unique()) <= labels.keys() and len(labels) <= MOST_CODES
    unanswered = {code for code, label in labels.items() if _is_no_answer(label, whole=is_coded)}
    if is_coded and any(
        yes_no(normalise(labels[code])) is None for code in labels.keys() - unanswered
    ):
        unanswered = set()  # Among categories, "Unknown" is one more. Declared codes are null.
    return {
        str(code).removesuffix(".0"): "" if code in unanswered else tidy(label)
        for code, label in labels.items()
        if is_coded or code in unanswered
    }


def _is_no_answer(label: str, *, whole: bool) -> bool:
    """Beside numbers it is enough that a label begins so, since its code is no amount."""
    return bool((_NO_ANSWER.fullmatch if whole else _NO_ANSWER.match)(normalise(label)))


# In an export these are kept apart from `values`, which may have a column of the same name.
_ALWAYS = ("id", "version", "patient_id", "encounter_id", "as_of", "outcome")
EXPORT_FIELDS = (*_ALWAYS, "follow_up_days", "competing_days")
LOGGED = "\0logged {}"


def is_export(stream: IO[bytes]) -> bool:
    """Whether `aminet export` wrote it, going by its first line's fields."""
    first = stream.readline(MAX_LINE)
    stream.seek(0)
    try:
        return {*_ALWAYS, "symptoms", "absent", "values"} <= json.loads(first).keys()  # type: ignore[no-any-return]
    except (ValueError, RecursionError, AttributeError):
        return False


def json_chunks(source: str, lines: Iterator[str], *, is_export: bool = False) -> Iterator[Chunk]:
    spelling: dict[str, str] = {}  # Each key as typed, to the first spelling of its column.
    columns: dict[str, str] = {}
    batch: list[dict[str, Any]] = []
    used: set[str] = set()

    def chunk() -> Chunk:
        names = [name for name in columns.values() if name in used]
        schema = dict.fromkeys(names, pl.String) | {LINE: pl.Int64}
        frame = pl.from_dicts(batch, schema=schema)
        # JSON's own numbers have points, so only a column with commas is in doubt.
        numbers = [name for name in names if not frame[name].str.contains(r"\d,\d").any()]
        return Chunk(source, frame, has_header=False, is_export=is_export, numbers=numbers)

    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        row: dict[str, Any] = {LINE: number}
        for key, cell in _json_pairs(f"{source}, line {number}", line, EXPORT_FIELDS * is_export):
            if key not in spelling:
                spelling[key] = columns.setdefault(normalise(key), tidy(key))
            text = cell_text(cell)
            if row.setdefault(spelling[key], text) != text:
                raise TableError(f"{source}, line {number}: {key!r} has two different values.")
        batch.append(row)
        used.update(row)
        if len(batch) * len(used) >= chunks.CHUNK_CELLS // 2:
            yield chunk()
            batch, used = [], set()
    if batch:
        yield chunk()


class _Pairs(list[tuple[str, Any]]):
    """A JSON object that keeps its repeated keys."""


def _json_pairs(place: str, line: str, logged: Collection[str]) -> Iterator[tuple[str, Any]]:
    try:
        record = json.loads(
            line, parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=_Pairs
        )
        if "\\ud" in line or "\\uD" in line:
            json.dumps(record, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise TableError(f"{place}: not valid JSON ({getattr(error, 'msg', error)}).") from None
    if not isinstance(record, _Pairs):
        raise TableError(f"{place}: each line must be one JSON object.")
    for typed, cell in record:
        key = LOGGED.format(typed) if typed in logged else typed
        for name, value in (
            cell if isinstance(cell, _Pairs) and normalise(key) == "values" else [(key, cell)]
        ):
            if isinstance(value, list) and (
                isinstance(value, _Pairs) or any(isinstance(item, list) for item in value)
            ):
                raise TableError(f"{place}: {name!r} is nested. Only `values` may be an object.")
            yield name, value
