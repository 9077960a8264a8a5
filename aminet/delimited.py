"""Rows of cells: their separator, and the header among them.

`expected` always holds normalised column names, which tell the header from a title.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import IO

from aminet.errors import TableError
from aminet.text import normalise, number, tidy, yes_no

# Which rows are a table's header, and the names that they give its columns.
# `expected` always holds normalised column names, which tell the header from a title.

MAX_COLUMNS = 20_000
UNNAMED = "(unnamed column {})"
REPEATED = "{} ({})"

Cells = Sequence[str | None]


def known_names(cells: Cells, expected: Collection[str]) -> int:
    return len({normalise(cell) for cell in cells if cell}.intersection(expected))


def find_header(head: Sequence[Cells], expected: Collection[str]) -> tuple[int, list[str]]:
    """The index of the header's last row, and its names.

    It is the row with the most expected names or, failing that, the first that is mostly filled.
    """
    rows = [[tidy(cell or "") for cell in cells] for cells in head]
    # A title in a merged cell fills its row, with one text.
    filled = [sum(map(bool, row)) if len(set(row) - {""}) > 1 else 1 for row in rows]
    known, most = [known_names(row, expected) for row in rows], max(filled)
    index = max(range(len(rows)), key=lambda i: (2 * filled[i] > most, known[i], -i))
    for upper in (index, index - 1):
        if 0 <= upper < len(rows) - 2 and (names := _joined(*rows[upper:])):
            return upper + 1, names
    return index, rows[index]


def _joined(upper: list[str], lower: list[str], *body: list[str]) -> list[str] | None:
    """The names of a header in two rows, whose upper cells each span several lower ones."""
    if len(upper) != len(lower) or len(set(upper) - {""}) < 2:
        return None
    own = [i for i, cell in enumerate(lower) if cell and cell != upper[i]]
    spans = any(i and upper[i] in ("", upper[i - 1]) and i - 1 in own for i in own)
    is_lower_enough = len({lower[i] for i in own}) == len(own) and not any(
        cell and not below for cell, below in zip(upper, lower, strict=True)
    )
    is_lower_data = any(
        number(normalised := normalise(lower[i])) is not None
        or yes_no(normalised) is not None
        or any(lower[i] in row[i : i + 1] for row in body)
        for i in own
    )
    if not spans or is_lower_data or (is_lower_enough and len(own) == sum(map(bool, lower))):
        return None
    names, group = [], ""
    for index, (above, below) in enumerate(zip(upper, lower, strict=True)):
        group = above or group
        names.append(f"{group} {below}".strip() if index in own else above)
        group = group if index in own else ""
    return names


def column_names(source: str, header: Cells, expected: Collection[str] = ()) -> list[str]:
    """The second column with a name gets `(2)` after it, unless the name matters to the caller."""
    if len(header) > MAX_COLUMNS:
        raise TableError(f"{source}: more than {MAX_COLUMNS:,} columns. Use lists or --long.")
    names = [tidy(cell or "") or UNNAMED.format(i) for i, cell in enumerate(header, start=1)]
    taken, seen = set(map(normalise, names)), Counter[str]()
    for index, name in enumerate(names):
        seen[key := normalise(name)] += 1
        if seen[key] > 1:
            names[index] = REPEATED.format(name, seen[key])
            renamed = normalise(names[index])
            if renamed in taken or (key in expected and renamed not in expected):
                raise TableError(
                    f"{source}: two columns are both named {name!r}, whatever their case or "
                    f"spacing. Rename one, or in training leave one out: --drop {names[index]!r}."
                )
    return names


TEXT_FORMATS = (".csv", ".tsv", ".txt", ".tab", ".psv")
HEADER_SEARCH_ROWS = 50
MAX_LINE = 10_000_000
_QUOTED_WORDS = re.compile(r'"[^"]*"( "[^"]*")+')  # R's default parts cells by spaces.

Row = tuple[int, Cells]  # Its line, and its cells.


def decoded_lines(source: str, stream: IO[bytes], encoding: str | None) -> Iterator[str]:
    wrong = TableError(
        f"{source}: the text is not {encoding or 'UTF-8'}. Name its encoding with --encoding, "
        "such as cp1252, gb18030 or utf-16."
    )
    try:
        with io.TextIOWrapper(stream, encoding=encoding or "utf-8", newline="") as text:
            while line := text.readline(MAX_LINE):
                if "\0" in line:
                    raise wrong
                if len(line) == MAX_LINE:
                    raise TableError(f"{source}: a line is longer than {MAX_LINE:,} characters.")
                yield line.removeprefix("\ufeff")
    except LookupError:
        raise TableError(f"--encoding: there is no encoding {encoding!r}.") from None
    except UnicodeError:
        raise wrong from None


def delimited_rows(
    source: str, lines: Iterator[str], expected: Collection[str]
) -> tuple[str, Iterator[Row]]:
    """The separator and the rows. Polars would pad short rows in silence, and lose line numbers."""
    head = list(islice(lines, 4 * HEADER_SEARCH_ROWS))
    candidates = "\t;,|" + " " * bool(head and _QUOTED_WORDS.fullmatch(head[0].strip()))
    delimiter = max(candidates, key=lambda candidate: _table_score(head, candidate, expected))
    if _has_row_names(head, delimiter):
        head[0] = f'""{delimiter}{head[0]}'
    reader = csv.reader(chain(head, lines), delimiter=delimiter, skipinitialspace=True)
    width = _usual_width(head, delimiter)[0]

    def holds_rows(cell: str) -> bool:
        return any(line.count(delimiter) >= width - 1 > 1 for line in cell.splitlines()[1:])

    def rows() -> Iterator[Row]:
        start = 1
        try:
            for cells in reader:
                if reader.line_num > start and any(map(holds_rows, cells)):
                    raise csv.Error("a quotation mark is never closed")
                yield start, cells
                start = reader.line_num + 1
        except csv.Error as error:
            raise TableError(f"{source}, line {start}: {error}. Check its quotes.") from None

    return delimiter, rows()


def _has_row_names(head: list[str], delimiter: str) -> bool:
    """R's `write.table` names every row, and gives that column no place in the header."""
    header, *rows = _sample(head, delimiter) or [[]]
    if delimiter == "," and not (head and head[-1].startswith('"')):
        return False  # A decimal comma in every row would look the same.
    is_wider = len(header) > 1 and {len(row) for row in rows} == {len(header) + 1}
    return is_wider and len({row[0] for row in rows}) == len(rows) and any(row[-1] for row in rows)


def _sample(head: list[str], delimiter: str) -> list[list[str]]:
    try:
        return [row for row in csv.reader(head, delimiter=delimiter) if any(row)]
    except csv.Error:
        return []


def _usual_width(head: list[str], delimiter: str) -> tuple[int, int]:
    widths = Counter(len(row) for row in _sample(head, delimiter) if len(row) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def _table_score(head: list[str], delimiter: str, expected: Collection[str]) -> tuple[int, ...]:
    """The true delimiter reveals the header's names, and gives the most rows of one width."""
    top = _sample(head[:HEADER_SEARCH_ROWS], delimiter)
    names = max((known_names(row, expected) for row in top), default=0)
    width, rows = _usual_width(head, delimiter)
    return names, rows, width, delimiter == ","


def split_header(
    source: str, rows: Iterable[Row], expected: Collection[str]
) -> tuple[list[str], Iterator[Row]]:
    """The columns' names, and the rows under them, past any title and empty rows."""
    rows = (row for row in rows if not _is_blank(row[1]))
    head = list(islice(rows, HEADER_SEARCH_ROWS))
    if not head:
        raise TableError(f"{source}: the table is empty.")
    start, names = find_header([cells for _, cells in head], expected)
    header_line, header = head[start]
    width, named = len(names), max(i for i, cell in enumerate(names, 1) if cell)

    def body() -> Iterator[Row]:
        for line, cells in chain(head[start + 1 :], rows):
            if len(cells) != width:
                if len(cells) < named or not _is_blank(cells[width:]):
                    raise TableError(
                        f"{source}, line {line}: {len(cells)} cells, but the header on line "
                        f"{header_line} has {named}. Look for a stray or missing separator."
                    )
                cells = [*cells, *[None] * width][:width]
            # Exports that were joined or paged repeat their header.
            if cells[:3] != header[:3] or width == 1 or (not any(header[:3]) and cells != header):
                yield line, cells

    return column_names(source, names, expected), body()


def _is_blank(cells: Cells) -> bool:
    return not any(map(str.strip, filter(None, cells)))
