"""Excel workbooks, as they look on the screen: a merged cell fills its range."""

import io
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import openpyxl
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from service.parsing.errors import no_such
from service.parsing.text import fold
from training.data.io.chunk import Chunk, frames


def sheet_chunks(
    source: str, content: bytes, wanted: str | None, expected: Collection[str]
) -> Iterator[Chunk]:
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    visible = {
        sheet.name: sheet.visible == SheetVisibleEnum.Visible
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and fold(wanted or sheet.name) == fold(sheet.name)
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
