"""Records as hospitals really keep them: each rule, on a few patients."""

import json
from datetime import datetime, timedelta

import polars as pl
import pytest

from aminet.errors import TableError
from training.cohort.cohort import read_cohort
from training.cohort.history_reader import open_reader
from training.options import CohortOptions

ACT = "http://terminology.hl7.org/CodeSystem/v3-ActCode"
IMP, EMER = f"{ACT}|IMP", f"{ACT}|EMER"


def day(days):
    return (datetime(2024, 1, 1, 9) + timedelta(days)).isoformat()


def read(*paths, **options):
    study = CohortOptions.of(options)
    reader = (
        open_reader(study, labelled=True, learns=True)
        if study.reads_history
        else open_reader(study)
    )
    return reader.read(paths)


def labels(*paths, **options):
    """By patient, whether each prediction has the event, or why it is left out."""
    records, found = read(*paths, **options).records, {}
    for id, excluded, truth in records.sort("date")["id", "excluded", "truth"].rows():
        found.setdefault(id, []).append(excluded or truth)
    return found


def readmission(start, end=(), index=None, **outcome):
    rules = {"stay": {"start": start, "end": list(end)}, "index": {"at": "end"} | (index or {})}
    return rules | {
        "horizon_days": 30,
        "outcome": {"codes": start, "until": "2025-01-01"} | outcome,
    }


LEFT_OUT = "has a code of `without`"


@pytest.mark.parametrize(
    ("index", "outcome", "expected"),
    [
        ({}, {}, [True, True, False]),
        ({}, {"after_hours": 24}, [False, True, False]),
        ({}, {"after_hours": 12}, [True, True, False]),
        ({"without": "OUT//AMA"}, {}, [LEFT_OUT] * 3),
        ({"without": "OUT//AMA", "without_days": 0}, {}, [LEFT_OUT, True, False]),
        ({"without": "OUT//AMA", "without_days": 20}, {}, [LEFT_OUT, LEFT_OUT, False]),
        ({"with": "OUT//AMA", "with_days": 19}, {}, [True, *["has no code of `with`"] * 2]),
    ],
)
def test_the_windows_of_a_readmission_study(tmp_path, index, outcome, expected):
    events = [
        (0, "IN"),
        (2, "OUT//AMA"),
        (2.5, "IN"),
        (22, "OUT//HOME"),
        (40, "IN"),
        (45, "OUT//HOME"),
    ]
    rows = [{"subject_id": "A", "time": day(days), "code": code} for days, code in events]
    pl.DataFrame(rows).write_csv(path := tmp_path / "events.csv")
    assert labels(path, **readmission("IN", ["OUT//*"], index, **outcome)) == {"A": expected}


def fhir(folder, *resources):
    own = [
        {"resourceType": "Encounter", "status": "finished", "subject": {"reference": "Patient/A"}}
        | r
        for r in resources
    ]
    lines = map(json.dumps, [{"resourceType": "Patient", "id": "A"}, *own])
    (path := folder / "export.ndjson").write_text("\n".join(lines))
    return path


def visit(code, start, end=None, system=ACT):
    period = {"start": f"{day(start)}Z"} | ({} if end is None else {"end": f"{day(end)}Z"})
    return {"class": {"system": system, "code": code}, "period": period}


@pytest.mark.parametrize("history", [[("EMER", 0, 0.4), ("IMP", 0.4, 3)], [("EMER", 0, 0.4)]])
def test_an_emergency_visit_that_becomes_an_admission_is_both(tmp_path, history):
    path = fhir(tmp_path, visit("IMP", 0, 3) | {"classHistory": [visit(*each) for each in history]})
    study = {
        "index": {"codes": EMER, "after_hours": 1},
        "outcome": {"codes": IMP, "until": "2025-01-01"},
    }
    assert labels(path, horizon_days=2, **study) == {"A": [True]}


def test_every_kind_of_inpatient_encounter_is_a_stay_or_a_stop(tmp_path):
    v2, own = "http://terminology.hl7.org/CodeSystem/v2-0004", "urn:oid:1.2.3"
    visits = [visit("IMP", 0), visit("I", 10, 12, v2), visit("3", 20, 22, own)]
    path = fhir(tmp_path, *visits)
    with pytest.raises(TableError, match=r"class is in urn:oid:1\.2\.3.*aliases"):
        labels(path, **readmission(IMP))
    assert labels(path, aliases={f"{own}|3": IMP}, **readmission(IMP)) == {"A": [True, True, False]}


@pytest.mark.parametrize("severity", ["error", "warning"])
def test_an_export_that_says_it_failed_is_not_read(tmp_path, severity):
    said = {
        "resourceType": "OperationOutcome",
        "issue": [{"severity": severity, "code": "processing"}],
    }
    path = fhir(tmp_path, visit("IMP", 0, 1), said)
    if severity == "error":
        with pytest.raises(TableError, match="export failed"):
            labels(path, **readmission(IMP))
    else:
        assert labels(path, **readmission(IMP)) == {"A": [False]}


def test_omop_knows_who_is_still_in_and_who_came_through_the_emergency_department(tmp_path):
    visits = [(1, 9201, 32817), (2, 262, 32817), (3, 9201, 32220)]
    tables = {
        "concept": [
            "concept_id,concept_name,vocabulary_id,concept_code",
            "262,ER and inpatient,Visit,ERIP",
        ],
        "concept_ancestor": ["ancestor_concept_id,descendant_concept_id", "262,262"],
        "person": [
            "person_id,gender_concept_id,year_of_birth",
            *(f"{n},8507,1950" for n in (1, 2, 3)),
        ],
        "death": ["person_id,death_date", "2,2025-01-05"],
        "observation_period": [
            "person_id,observation_period_start_date,observation_period_end_date",
            *(f"{n},2020-01-01,2025-01-05" for n in (1, 2, 3)),
        ],
        "visit_occurrence": [
            "person_id,visit_concept_id,visit_type_concept_id,visit_start_date,visit_end_date",
            *(f"{n},{kind},{mark},2025-01-01,2025-01-05" for n, kind, mark in visits),
        ],
    }
    for name, lines in tables.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    study = {"stay": {"start": "omop|9201"}, "index": {"after_hours": 24}}
    found = labels(tmp_path, outcome={"codes": "MEDS_DEATH", "during_stay": True}, **study)
    assert found == {
        "1": [False],
        "2": [True],
        "3": ["the stay goes on, and its outcome is not yet known"],
    }


@pytest.mark.parametrize("shape", [{"wide": True}, {"code": ["DGNS_CD_1", "dx2"]}])
def test_a_claims_code_is_a_finding_whichever_column_holds_it(tmp_path, shape):
    rows = [f"M{n},20240301,20240305,{'0389,' if n % 2 else '4019,0389'}" for n in range(12)]
    (path := tmp_path / "claims.csv").write_text(
        "\n".join(["member,from,thru,DGNS_CD_1,dx2", *rows])
    )
    about = {"subject_id": "member", "time": "thru", "times": {"IN": "from", "OUT": "thru"}} | shape
    table = read(path, events={"claims.csv": about}, **readmission("IN", ["OUT"]))
    assert all(("0389", "present", "") in table.statements_of(row) for row in range(12))


def test_a_label_may_be_in_a_file_of_events_alone_or_in_a_row(tmp_path):
    (visits := tmp_path / "visits.csv").write_text("patient_id,pulse\nA,70\nB,90\n")
    (events := tmp_path / "events.csv").write_text("patient_id,back\nB,1\n")
    joined = read(visits, events, join=True, label="back", codes="back:=no")
    assert joined.records["id", "label"].rows() == [("A", "no"), ("B", "1")]
    (long := tmp_path / "long.csv").write_text(
        "id,field,value\nA,age,50\nA,back,0\nB,back,1\nB,age,60\n"
    )
    table = read(long, id="id", long="field", value="value", label="back")
    assert (table.records["label"].to_list(), {s[0] for s in table.statements}) == (
        ["0", "1"],
        {"age"},
    )


@pytest.mark.parametrize(
    ("ages", "id", "patients"), [(0, "file", 12), (0, "row", 24), (1, None, 24)]
)
def test_a_file_for_each_patient(tmp_path, ages, id, patients):
    for n in range(12):
        (tmp_path / f"{n}.psv").write_text(f"pulse|age|ill\n70|{40 + n}|0\n90|{40 + n + ages}|1\n")
    paths = sorted(tmp_path.iterdir())
    assert len(set(read(*paths, label="ill", id=id).patients)) == patients
    if id:
        with pytest.raises(TableError, match="--id file"):
            read(*paths, label="ill")


def test_a_historys_own_numbers_are_never_in_doubt(tmp_path):
    rows = [(n, day(0), "Infusion", 1.173 if n % 2 else 950.0) for n in range(40)]
    rows += [(n, day(days), "IN", None) for n in range(40) for days in (1, 9 + 40 * (n % 2))]
    pl.DataFrame(rows, ["subject_id", "time", "code", "numeric_value"], orient="row").write_parquet(
        tmp_path / "e.parquet"
    )
    study = {
        "index": {"codes": "IN"},
        "outcome": {"codes": "IN", "until": "2025-01-01"},
        "horizon_days": 30,
    }
    assert "infusion" in read_cohort([tmp_path / "e.parquet"], CohortOptions.of(study)).columns
