"""A table, saved in every way that people save it, gives the same bags."""

import gzip
import json
import zipfile

import polars as pl
import pytest
import xlsxwriter

from aminet.errors import TableError
from tests.support import cohorts
from tests.support.cohorts import read, understood, write_csv, write_jsonl
from training.sources import cells

ROWS = [
    row
    | {"Fièvre": ["yes", "no", "no"][n % 3], "科室": ["内科", "Médecine", "None", "NA", ""][n % 5]}
    | {"diag": ["042", "250.80", "V45", "42"][n % 4], "crp": ["<0.5", "1.25", "12.5"][n % 3]}
    for n, row in enumerate(cohorts.trial(150))
]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return understood(read(write_csv(tmp_path_factory.mktemp("clean") / "clean.csv", ROWS)))


def grid(rows=ROWS):
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def with_cells(change):
    return [{name: change(name, cell) for name, cell in row.items()} for row in ROWS]


def answers(yes, no):
    return with_cells(lambda _, cell: {"yes": yes, "no": no}.get(cell, cell))


SPELLINGS = {
    "as is": ROWS,
    "Y/N": answers("Y", "N"),
    "true/false": answers("TRUE", "false"),
    "t/f": answers("t", "f"),
    "1.0/0.0": answers("1.0", "0.0"),
    "question marks": with_cells(lambda _, cell: cell or "?"),
    "NA among numbers": with_cells(lambda name, cell: cell or ("NA" if name == "sodium" else "")),
    "case and spaces": [{f" {k.upper()} ": f" {v.upper()}  " for k, v in r.items()} for r in ROWS],
    "decimal commas": with_cells(lambda n, c: c.replace(".", ",") if n in ("sodium", "crp") else c),
    "columns reversed": [dict(reversed(row.items())) for row in ROWS],
    "an empty column": [row | {"notes": ""} for row in ROWS],
}


def as_text(path, table, delimiter=",", ending="\n", start=""):
    def quoted(cell):
        return f'"{cell}"' if delimiter in cell else cell

    lines = (delimiter.join(map(quoted, row)) + ending for row in table)
    path.write_bytes((start + "".join(lines)).encode())
    return path


def as_workbook(path, *tables):
    with xlsxwriter.Workbook(path) as book:
        for table in tables:
            sheet = book.add_worksheet()
            for index, row in enumerate(table):
                sheet.write_row(
                    index, 0, [int(c) if c.isdigit() and c[0] != "0" else c for c in row]
                )
    return path


def as_parquet(path, rows):
    pl.DataFrame(rows).write_parquet(path)
    return path


FORMATS = {
    "csv": lambda folder, rows: as_text(folder / "t.csv", grid(rows)),
    "semicolons": lambda folder, rows: as_text(folder / "t.CSV", grid(rows), ";", "\r\n", "\ufeff"),
    "tsv": lambda folder, rows: as_text(folder / "t.tsv", grid(rows), "\t"),
    "xlsx": lambda folder, rows: as_workbook(folder / "t.xlsx", grid(rows)),
    "parquet": lambda folder, rows: as_parquet(folder / "t.parquet", rows),
    "jsonl": lambda folder, rows: write_jsonl(folder / "t.jsonl", rows),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("form", FORMATS)
def test_every_spelling_in_every_format(clean, tmp_path, form, spelling):
    assert understood(read(FORMATS[form](tmp_path, SPELLINGS[spelling]))) == clean


def test_what_the_clean_table_means(clean):
    findings = {name: (kind, categories or knots) for name, kind, _, categories, knots in clean[0]}
    assert findings["diag"] == ("category", ["042", "250.80", "42", "v45"])
    assert findings["科室"] == ("category", ["médecine", "na", "none", "内科"])
    assert findings["crp"] == ("number", [0.5, 1.25, 12.5])
    assert findings["fièvre"] == ("symptom", [])
    assert "patient" not in findings


HEADER, *BODY = grid()
LAYOUTS = {
    "a title": [["Relapse cohort, exported 2026-03-01; ward 7"], [], HEADER, *BODY],
    "a padded title": [["relapse"] + [""] * (len(HEADER) - 1), HEADER, *BODY],
    "empty rows": [[], HEADER, [""] * len(HEADER), *BODY[:9], [], [" "], *BODY[9:], []],
    "empty columns": [["", *row, "", ""] for row in grid()],
    "a repeated header": [HEADER, *BODY[:70], HEADER, *BODY[70:]],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(clean, tmp_path, layout):
    table = LAYOUTS[layout]
    for path in (
        as_text(tmp_path / "t.csv", table),
        as_text(tmp_path / "s.csv", table, ";"),
        as_workbook(tmp_path / "t.xlsx", table),
    ):
        assert understood(read(path)) == clean


@pytest.mark.parametrize("form", FORMATS)
def test_zipped_gzipped_and_in_small_chunks(clean, tmp_path, form, monkeypatch):
    monkeypatch.setattr(cells, "CHUNK_CELLS", 500)
    path = FORMATS[form](tmp_path, ROWS)
    packed = path.with_name(f"{path.name}.gz")
    packed.write_bytes(gzip.compress(path.read_bytes()))
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.write(path, f"data/{path.name}")
        archive.writestr("codes.csv", "code,meaning\n1,one\n")
    cohort = read(tmp_path / "export.zip")
    assert understood(read(packed)) == understood(cohort) == clean
    assert f"data/{path.name}" in cohort.sources[0]
    with pytest.raises(TableError, match=r"codes\.csv.*no column 'relapse'"):
        read(tmp_path / "export.zip", member="codes.csv")


def test_typed_cells(clean, tmp_path):
    def typed(name, cell):
        if name in ("age", "admissions", "sodium"):
            return float(cell) if cell else None
        return {"yes": True, "no": False}.get(cell, cell or None)

    rows = with_cells(typed)
    lines = write_jsonl(tmp_path / "t.jsonl", rows)
    lines.write_bytes(b"\xef\xbb\xbf" + lines.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert (
        understood(read(lines))
        == understood(read(as_parquet(tmp_path / "t.parquet", rows)))
        == clean
    )


def test_a_choice_of_sheet(clean, tmp_path):
    path = as_workbook(tmp_path / "t.xlsx", [["About this export"]], grid(), grid(ROWS[:120]))
    assert understood(read(path)) == clean
    assert "Sheet2" in read(path).sources[0]
    assert len(read(path, sheet="sheet3")) == 120
    with pytest.raises(TableError, match="no sheet 'Sheet 9'"):
        read(path, sheet="Sheet 9")


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "utf-16-le"])
def test_another_encoding_takes_an_option(clean, tmp_path, encoding):
    path = write_csv(tmp_path / "t.csv", ROWS, encoding=encoding)
    with pytest.raises(TableError, match="--encoding"):
        read(path)
    assert understood(read(path, encoding=encoding)) == clean


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (BODY[0][:-1], "cells, but the header"),
        ([*BODY[0], "x"], "cells, but the header"),
        ([*BODY[0][:-1], '"open'], "quot"),
    ],
)
def test_a_ragged_row_is_named(tmp_path, line, cause):
    path = as_text(tmp_path / "t.csv", [["A title"], HEADER, *BODY[:40], line, *BODY[40:]])
    with pytest.raises(TableError, match=rf"t\.csv, line 43: .*{cause}"):
        read(path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", b"", "empty"),
        ("t.csv", b"age,relapse\n", "no rows"),
        ("t.csv", b"age,Relapse ,relapse\n1,2,3\n", "both named"),
        ("t.xlsx", b"age,relapse\n", "damaged"),
        ("t.parquet", b"age,relapse\n", "damaged"),
        ("t.zip", b"age,relapse\n", "damaged"),
        ("t.csv.gz", gzip.compress(b"age,relapse\n" * 99)[:-12], "damaged"),
        ("t.pdf", b"", "ends in one of"),
        ("t.jsonl", b'{"relapse": 1}\n{"age": \n', "line 2: not valid JSON"),
        ("t.jsonl", b"[1]\n", "one JSON object"),
        ("t.jsonl", b'{"age": 1, "values": {"AGE": 2}}\n', "two different values"),
        ("t.jsonl", json.dumps({"labs": {"crp": 1}}).encode(), "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_gets_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TableError, match=f"{name}.*{cause}"):
        read(tmp_path / name)
