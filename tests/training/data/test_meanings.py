"""What a column means, and what its codes stand for."""

import polars as pl
import pyreadstat
import pytest
import xlsxwriter

from aminet.dates import typed_time
from aminet.errors import TableError
from aminet.findings.encoder import Encoder
from aminet.model.store import load_model
from tests.support import cohorts
from tests.support.cohorts import read, run, understood, write_csv
from training.cohort.cautions import cautions

ROWS = [
    {"age": 40 + n % 60, "fever": ["no", "yes"][n % 3 == 0], "relapse": ["no", "yes"][n % 4 == 0]}
    for n in range(300)
]
LONG = {"id": "patient", "long": "item", "value": "result"}


@pytest.fixture
def table(tmp_path):
    """Writes ROWS, with the cells that a function of each row's number gives."""

    def write(cells=lambda n: {}, rows=ROWS, **dialect):
        changed = [row | cells(n) for n, row in enumerate(rows)]
        return write_csv(tmp_path / "t.csv", changed, **dialect)

    return write


@pytest.fixture
def plain(tmp_path):
    return understood(read(write_csv(tmp_path / "plain.csv", ROWS)))


def findings(cohort):
    return {finding.name: finding for finding in cohort.vocabulary.findings}


def warned(cohort):
    return " ".join(cautions(cohort))


def results(*each):
    return [
        {"patient": n, "item": "x", "relapse": n % 2} | cells(n)
        for n in range(60)
        for cells in each
    ]


@pytest.mark.parametrize("unit", ["10*3/uL", "10^9/L", "x10E9/L", "{score}", "[IU]/L", "/min", "1"])
def test_a_result_in_any_laboratory_unit_is_a_number(table, unit):
    rows = results(lambda n: {"result": 4 + n % 12 / 2, "unit": unit})
    finding = findings(read(table(rows=rows), **LONG))["x"]
    assert (finding.kind, finding.unit or "1") == ("number", unit)
    assert (finding.knots[0], finding.knots[-1]) == (4, 9.5)


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ("2026-03-02 9:00 AM", "2026-03-02 3:00 PM"),
        ("02/03/2026 9:00", "14/03/2026"),
        ("03.02.2026", "03.14.2026 1:00 AM"),
        ("2026-03-02 12:30 AM", "2026-03-02 1:00 AM"),
        ("2026-03-02T12:00+05:00", "2026-03-02T09:00Z"),
        ("2 March 2026 11:00 UTC+2", "Mar 2, 2026 10:00 GMT"),
    ],
)
def test_the_latest_result_counts(table, early, late):
    rows = results(
        lambda n: {"result": 11 + n % 3, "at": late}, lambda n: {"result": 1, "at": early}
    )
    assert findings(read(table(rows=rows), date="at", **LONG))["x"].knots == [11, 12, 13]


@pytest.mark.parametrize(
    "text", ["01/02/2026", "March 2026", "12", "3:00 PM", "2026-13-01", "2024-11", "202411"]
)
def test_a_date_is_never_guessed(text):
    assert typed_time(text) is None


def test_of_results_at_one_time_the_last_counts_and_a_bad_one_names_its_line(table):
    rows = results(
        lambda n: {"result": 1, "at": "2026-03-02"},
        lambda n: {"result": n % 19, "at": "2026-03-02"},
    )
    cohort = read(table(rows=rows), date="at", **LONG)
    assert cohort.table.statements_of(7) == [("x", "value", "7")]
    assert "the last in the file counts" in warned(cohort)
    rows[41]["result"] = "clotted"
    with pytest.raises(TableError, match="line 43: 'clotted'"):
        read(table(rows=rows), date="at", **LONG)


@pytest.mark.parametrize("stem", ["symptom_", "problem"])
def test_the_order_of_symptom_slots_means_nothing(table, stem):
    names = ["cough", "rash", "nausea", "ache", "chills", ""]

    def slots(order):
        return table(lambda n: {f"{stem}{k}": names[(n + i) % 6] for k, i in enumerate(order)})

    options = {}
    if stem == "problem":
        assert "name them with --symptoms" in warned(read(slots((0, 1, 2))))
        options = {"symptoms": ["problem0", "problem1", "problem2"]}
    first = read(slots((0, 1, 2)), **options)
    assert findings(first)["rash"].kind == "symptom"
    assert understood(first) == understood(read(slots((2, 0, 1)), **options))


def test_coded_answers_are_pointed_out_and_settled_by_column(table, tmp_path):
    path = table(lambda n: {"fever": 99 if n % 30 == 1 else 1 + (n % 3 > 0)})
    assert findings(read(path))["fever"].categories == ["1", "2"]
    assert "--codes 'fever:1=yes,2=no'" in warned(read(path, missing=["99"]))
    assert "In 'age', 99 counts as not recorded" in warned(read(path, missing=["99"]))
    codes = ["fever:1=yes,2=no,99=missing"]
    assert findings(read(path, codes=codes))["age"].knots[-1] == 99
    cohorts.train(path, tmp_path, name="coded", codes=codes)
    model = load_model("coded", models_dir=tmp_path)
    risks = [
        model.predict(values={"age": 99, "fever": c})["probability"] for c in (1, "yes", 2, "no")
    ]
    assert risks[0] == risks[1] != risks[2] == risks[3]


@pytest.mark.parametrize(
    "words", ["Não Sim", "Unchecked Checked", "Nein Ja", "non oui", "No Sí", "否 是", "нет да"]
)
def test_yes_and_no_in_other_languages(table, plain, words):
    assert understood(read(table(lambda n: {"fever": words.split()[n % 3 == 0]}))) == plain


@pytest.mark.parametrize("name", ["time", "futime", "OS_months", "Follow-up days", "time_to_event"])
def test_a_column_that_may_be_follow_up_is_left_out_unless_it_is_declared(table, name):
    path = table(lambda n: {name: n * 37 % 101})
    assert "--follow-up" in read(path).columns_left_out[name]
    assert name in findings(read(path, numeric=[name]))


def spread(common, rare):
    """Cells that go round the `common` ones, but for so many of each of the `rare`."""
    cells = [cell for cell, count in rare.items() for _ in range(count)]
    return lambda n: {"x": cells[n] if n < len(cells) else common[n // 5 % len(common)]}


@pytest.mark.parametrize(
    ("common", "rare", "expected"),
    [
        ([1, 2], {7: 9, 9: 9}, ["1", "2"]),
        ([1, 2], {9: 1}, ["1", "2"]),
        ([0, 1], {8: 2, 9: 2}, ["present"]),
        (range(1, 6), {7: 6, 9: 6}, [1, 5]),
        (range(1, 8), {9: 6}, [1, 7]),
        (range(40, 80), {999: 1}, [40, 79]),
        (range(40, 80), {-9: 1, 888: 2}, [40, 79]),
        (range(10), {}, [0, 9]),
        (range(1, 9), {9: 2}, [1, 10]),
        ([1, 2, 2, 3, 3, 4], {-1: 1, 0: 6}, [-2, 4]),
        ([0, 0, 1, 2, 3], {-1: 9}, [0, 3]),
        ([0, 1, 2], {4: 2, 9: 1}, [0, 10]),
        ([-1, 0, 1], {}, [-1, 1]),
    ],
)
def test_a_code_for_not_known_is_never_an_amount(table, common, rare, expected):
    cohort = read(table(spread(common, rare)))
    found, encoder = findings(cohort)["x"], Encoder(cohort.vocabulary)
    if not found.knots:
        assert (found.categories or found.states) == expected
    else:
        assert list(found.span) == expected
    if not found.knots or max(rare, default=0) > found.span[1]:
        assert [encoder.read(("x", "value", str(code))) for code in rare] == [None] * len(rare)


def test_a_rare_code_that_may_be_real_stops_the_fit(table):
    path = table(spread([0, 1, 2, 3], {9: 2}))
    with pytest.raises(TableError, match="--codes 'x:9=missing'"):
        read(path)
    assert findings(read(path, codes=["x:9=missing"]))["x"].span == (0, 3)
    assert findings(read(path, numeric=["x"]))["x"].span[1] >= 9


@pytest.mark.parametrize("positive", [["1"], []])
@pytest.mark.parametrize("unknown", ["7", "9", "99", "Refused"])
def test_a_label_that_says_not_known_is_no_non_event(table, unknown, positive):
    path = table(lambda n: {"relapse": unknown if n % 10 == 1 else 1 + (n % 4 > 0)})
    with pytest.raises(TableError, match=unknown):
        read(path, positive=positive)
    settled = read(path, positive=["1"], codes=[f"relapse:{unknown}=missing"])
    assert settled.rows_left_out == {"no label": 30}


def test_a_header_in_two_rows_and_formula_errors(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["age", "", "", "", "", "relapse"])
        sheet.merge_range(0, 1, 0, 2, "pain")
        sheet.merge_range(0, 3, 0, 4, "swelling")
        sheet.write_row(1, 1, ["left", "right"] * 2)
        for n, row in enumerate(ROWS):
            ticks = [n % k == 0 for k in (2, 3, 5, 7)]
            sheet.write_row(n + 2, 0, [row["age"], *ticks, row["relapse"]])
        for line in (5, 9, 11):
            sheet.write_formula(line, 0, "=1/0", None, "#DIV/0!")
    cohort = read(tmp_path / "t.xlsx")
    assert " ".join(findings(cohort)) == "age pain left pain right swelling left swelling right"
    assert "3 cells of 'age' are formula errors" in warned(cohort)


def test_a_repeated_header_can_be_read_or_dropped(tmp_path, plain):
    lines = [f"{r['age']},{r['fever']},{n % 2},{r['relapse']}" for n, r in enumerate(ROWS)]
    (path := tmp_path / "t.csv").write_text("\n".join(["age,fever,fever,relapse", *lines]))
    assert "later ones are 'fever (2)'" in warned(read(path))
    assert understood(read(path, drop=["fever (2)"])) == plain


@pytest.mark.parametrize("separator", ["\t", " ", ","])
def test_the_row_names_that_r_writes_are_skipped(tmp_path, plain, separator):
    lines = [f'"{n + 1}"|{r["age"]}|"{r["fever"]}"|"{r["relapse"]}"' for n, r in enumerate(ROWS)]
    text = "\n".join(['"age"|"fever"|"relapse"', *lines]).replace("|", separator)
    (tmp_path / "t.txt").write_text(text)
    assert understood(read(tmp_path / "t.txt")) == plain


def test_an_address_is_text(table, plain):
    streets = ["Mill Lane", "High Street", "Oak Road", "Station Way"]
    assert understood(read(table(lambda n: {"home": f"{n + 1} {streets[n % 4]}"}))) == plain


@pytest.mark.parametrize("ending", ["sav", "dta", "xpt"])
def test_statistical_packages_files_with_their_labels_and_missing_codes(tmp_path, table, ending):
    expected = understood(read(table(lambda n: {"age": ""} if n < 9 else {})))
    frame = pl.DataFrame(ROWS).with_columns(
        age=pl.when(pl.int_range(pl.len()) >= 9).then("age").otherwise(999).cast(pl.Float64),
        fever=2 - (pl.col("fever") == "yes").cast(pl.Int32),
    )
    labels, path, codes = {"fever": {1: "Yes", 2: "No"}}, str(tmp_path / f"t.{ending}"), []
    if ending == "sav":
        pyreadstat.write_sav(
            frame, path, variable_value_labels=labels, missing_ranges={"age": [999]}
        )
    elif ending == "dta":
        pyreadstat.write_dta(frame, path, variable_value_labels=labels | {"age": {999: "Refused"}})
    else:
        pyreadstat.write_xport(frame, path)
        codes = ["fever:1=yes,2=no", "age:999=missing"]
    assert understood(read(tmp_path / f"t.{ending}", codes=codes)) == expected


def test_one_decimal_mark_holds_for_a_whole_file(table, monkeypatch):
    monkeypatch.setattr("training.sources.cells.CHUNK_CELLS", 200)
    path = table(lambda n: {"x": "1,020" if n < 200 else "0,5"}, delimiter=";")
    assert findings(read(path))["x"].knots == [0.5, 1.02]


def test_retraining_takes_a_parents_spelling_only_where_it_must(table, tmp_path):
    def retrain(path):
        return run(
            "fit", path, "--from", "m", "--models-dir", ".", "--dry-run", cwd=tmp_path
        ).stdout

    commas = table(lambda n: {"densité": f"1,0{n % 2 + 2}0"}, encoding="cp1252")
    cohorts.train(commas, tmp_path, name="m", decimal="comma", encoding="cp1252")
    said = retrain(commas)
    assert "1.02 to 1.03" in said
    assert "Read with --decimal comma" in said
    said = retrain(table(lambda n: {"densité": f"1.0{n % 2 + 2}0"}, encoding="cp1252"))
    assert "1.02 to 1.03" in said
    assert "Read with --encoding cp1252" in said


def test_a_slip_or_a_rounded_end_does_not_widen_what_is_plausible(table):
    path = table(lambda n: {"height": [1.7, 1800, 18][n] if n < 3 else 150 + n % 40})
    cohort = read(path, units={"height": "cm"})
    height = findings(cohort)["height"]
    assert 15 <= height.span[0] <= 18 < 189 <= height.span[1] <= 250
    assert "2 rows have an impossible value" in warned(cohort)
    assert findings(read(path))["height"].span[1] >= 1800, "with no unit, nothing is impossible"


def test_a_column_that_is_not_in_its_stated_unit_stops_the_fit(table):
    path = table(lambda n: {"temp": 97 + n % 7})
    with pytest.raises(TableError, match="300 of 300 results for 'temp' seem to be in °F"):
        read(path, units={"temp": "°C"})
    assert findings(read(path, units={"temp": "°F"}))["temp"].span == (97, 103)
