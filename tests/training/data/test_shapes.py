"""The same patients give the same bags, as a wide, list or long table."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aminet.errors import RefusalError, TableError
from aminet.findings.encoder import Encoder
from tests.service.inference.test_encoder import ENCODER
from tests.support import cohorts
from tests.support.cohorts import read, understood, write_csv, write_jsonl
from training.cohort.table import Table
from training.synthetic import SYMPTOMS

ROWS = cohorts.trial(150)
VALUES = ("age", "sex", "admissions", "sodium")
LONG = {"id": "patient", "long": "item", "value": "result"}


def present(row):
    return [name for name in SYMPTOMS if row[name] == "yes"]


def listed(separator):
    kept = ("patient", "relapse", *VALUES)
    return [{k: row[k] for k in kept} | {"symptoms": separator.join(present(row))} for row in ROWS]


def long_rows():
    return [
        {"patient": row["patient"], "item": item, "result": result, "relapse": row["relapse"]}
        for row in ROWS
        for item, result in [*((name, "") for name in present(row)), *((v, row[v]) for v in VALUES)]
    ]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return understood(read(write_csv(tmp_path_factory.mktemp("wide") / "t.csv", ROWS)))


@pytest.mark.parametrize("separator", ["; ", "|", "；", "\n"])
def test_lists_in_a_cell(wide, tmp_path, separator):
    assert understood(read(write_csv(tmp_path / "t.csv", listed(separator)))) == wide


def test_commas_in_a_list_are_ambiguous(wide, tmp_path):
    path = write_csv(tmp_path / "t.csv", listed(", "))
    with pytest.raises(TableError, match=r"line \d+.*--list-separator"):
        read(path)
    assert understood(read(path, list_separator=",")) == wide


def test_a_request_with_a_label_is_a_training_record(wide, tmp_path):
    requests = [
        {"symptoms": present(r), "values": {v: r[v] for v in VALUES if r[v]}}
        | {"patient_id": r["patient"], "relapse": r["relapse"]}
        for r in ROWS
    ]
    pl.DataFrame(requests).write_parquet(tmp_path / "t.parquet")
    assert understood(read(write_jsonl(tmp_path / "t.jsonl", requests))) == wide
    assert understood(read(tmp_path / "t.parquet")) == wide


def test_long(wide, tmp_path):
    melted = [
        {
            "patient": r["patient"],
            "item": k,
            "result": r[k],
            "sex": r["sex"],
            "relapse": r["relapse"],
        }
        for k in [*SYMPTOMS, "age", "admissions", "sodium"]
        for r in ROWS
    ]
    for rows in (long_rows(), melted):
        assert understood(read(write_csv(tmp_path / "t.csv", rows), **LONG)) == wide


def test_long_has_a_bag_for_each_encounter(tmp_path):
    rows = [row | {"visit": visit} for row in long_rows() for visit in ("1", "2")]
    cohort = read(write_csv(tmp_path / "t.csv", rows), encounter="visit", **LONG)
    assert (len(cohort), cohort.patients) == (300, 150)


def test_a_repeated_test_needs_a_date(wide, tmp_path):
    rows = [row | {"day": "2026-03-02"} for row in long_rows()]
    age = next(row for row in rows if row["item"] == "age")
    path = write_csv(tmp_path / "t.csv", [*rows, age | {"result": "17", "day": "2026-03-01"}])
    with pytest.raises(TableError, match=r"line 2: .*'age' disagree.*--date"):
        read(path, **LONG)
    assert understood(read(path, date="day", **LONG)) == wide


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"relapse": "maybe"}, "different labels"),
        ({"patient": ""}, "no patient id"),
        ({"item": "sodium", "result": "320", "unit": "mg/dL"}, "not in the unit"),
    ],
)
def test_long_rows_that_cannot_be_gathered(tmp_path, change, cause):
    rows = [row | {"unit": "mmol/L" * (row["item"] == "sodium")} for row in long_rows()]
    with pytest.raises(TableError, match=cause):
        read(write_csv(tmp_path / "t.csv", [*rows, rows[0] | change]), **LONG)


@pytest.mark.parametrize(
    ("denials", "aura"), [("evidence", ["present", "absent"]), ("as-recorded", ["present"])]
)
def test_a_symptom_that_no_record_denies(tmp_path, denials, aura):
    path = write_jsonl(tmp_path / "t.jsonl", cohorts.diagnoses())
    cohort = read(path, label="dx", denials=denials)
    states = {finding.name: finding.states for finding in cohort.vocabulary.findings}
    assert (states["fever"], states["rash"]) == (["present", "absent"], ["absent"])
    assert states["aura"] == aura


statements = st.tuples(
    st.sampled_from(["weight loss", "Fièvre", "pyrexia", "rash", "dose", "ward", "label", "x"]),
    st.sampled_from(["present", "absent", "value", "value"]),
    st.sampled_from(["yes", "0", "1", "2.0", "15", "?", "NA", "word"]),
).map(lambda s: s if s[1] == "value" else (s[0], s[1], ""))


@given(st.lists(st.lists(statements, max_size=5), min_size=1, max_size=8))
def test_a_table_encodes_exactly_as_requests_do(records):
    flat = [(row, *statement) for row, said in enumerate(records) for statement in said]
    schema = {"row": pl.UInt32, "name": pl.String, "state": pl.String, "text": pl.String}
    table = Table.of(
        pl.DataFrame({"line": range(len(records))}), pl.DataFrame(flat, schema, orient="row")
    )
    encoded = table.encode(Encoder(ENCODER.vocabulary))
    for row, said in enumerate(records):
        try:
            expected, code = ENCODER.bag(said).instances, None
        except RefusalError as refusal:
            expected, code = [], refusal.code
        size = encoded.bags.sizes[row]
        assert getattr(encoded.refusals.get(row), "code", None) == code
        assert encoded.bags.tokens[row, :size].tolist() == [i.token for i in expected]
        assert encoded.bags.fractions[row, :size] == pytest.approx([i.fraction for i in expected])
