"""From dated events, in each of their forms, to a record for each prediction."""

import shutil
import zipfile
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aminet.dates import typed_time
from aminet.errors import TableError
from aminet.findings.encoder import Encoder
from aminet.study.labels import CENSORED, COMPETING, EVENT
from aminet.text import written
from aminet.time import Clock
from tests.support import cohorts
from tests.support.cohorts import read_csv, run, understood, write_csv
from training.cohort.cohort import read_cohort
from training.options import CohortOptions
from training.sources.times import TimeReader

CREATININE, ULCER = "http://loinc.org|2160-0", "http://snomed.info/sct|13200003"
DRUG, BLEED = "http://www.nlm.nih.gov/research/umls/rxnorm|1", "http://snomed.info/sct|2"
AS_OF = datetime(2020, 6, 1, 12, tzinfo=UTC)
STUDY = {"index": {"codes": [DRUG]}, "outcome": {"codes": [BLEED]}, "horizon_days": 100}
NAMES = {CREATININE: "Creatinine", ULCER: "Peptic ulcer", DRUG: "A drug", BLEED: "A bleed"}


def event(patient, time, code, value="", unit=""):
    cells = {"subject_id": patient, "time": time, "code": code, "numeric_value": value}
    return cells | {"unit": unit, "description": NAMES.get(code, "")}


def history(patients=60):
    """Each starts the drug on 1 June 2020. A third bleed in July, and the rest are seen in 2021."""
    rows = []
    for n in range(patients):
        rows += [
            event(n, f"{1940 + n % 30}-06-{1 + n % 2:02}", "MEDS_BIRTH"),
            event(n, "", f"GENDER//{'FM'[n % 2]}"),
            event(n, "2020-05-10", CREATININE, 1 + n % 7 / 2, "mg/dL"),
            event(n, "2020-05-20", CREATININE, 0.5, "mg/dL"),
            event(n, "2019-01-01" if n % 4 else "2020-05-15", ULCER),
            event(n, "2020-06-01", DRUG),
            event(n, "2021-01-01", ULCER) if n % 3 else event(n, "2020-07-01", BLEED),
        ]
    return rows


def labels(patients=60):
    when = {"prediction_time": AS_OF.isoformat()}
    return [{"subject_id": n, **when, "boolean_value": n % 3 == 0} for n in range(patients)]


def read_history(*paths, **options):
    return read_cohort(paths, CohortOptions.of({"look_back_days": 30} | options))


def findings_of(cohort, row):
    return {name: written(cell) or state for name, state, cell in cohort.table.statements_of(row)}


@pytest.fixture
def listed(tmp_path):
    def read(more=(), at=None, **options):
        events = write_csv(tmp_path / "events.csv", [*history(), *more])
        return read_history(events, at=write_csv(tmp_path / "at.csv", at or labels()), **options)

    return read


def test_events_become_findings_with_readable_names(listed):
    cohort = listed([event(0, "2020-05-30", "a rare code")])
    assert findings_of(cohort, 4) == {
        "Age": "76",
        "Sex: female": "present",
        "Peptic ulcer": "present",
        "Creatinine, last": "0.5",
        "Creatinine, lowest": "0.5",
        "Creatinine, highest": "3",
        "Creatinine, mean": "1.75",
    }
    assert findings_of(cohort, 5)["Age"] == "74"  # His birthday is the next day.
    assert "Peptic ulcer" not in findings_of(cohort, 5)
    assert cohort.rare == ["a rare code"]
    assert "rare" not in cohort.vocabulary.model_dump_json()
    concept = Encoder(cohort.vocabulary).summariser.concept("LOINC/2160-0")
    assert (concept.name, concept.unit) == ("Creatinine", "mg/dL")


@pytest.mark.parametrize(
    ("time", "as_of", "counts"),
    [
        ("2020-06-01T12:00:00Z", "2020-06-01T12:00:00", True),
        ("2020-06-01T12:00:00.001Z", "2020-06-01T12:00:00", False),
        ("2020-06-01T13:00:00+02:00", "2020-06-01T12:00:00", True),
        ("2020-06-01T08:00:00-05:00", "2020-06-01T12:00:00", False),
        ("2020-05-02T12:00:00Z", "2020-06-01T14:00:00+02:00", True),
        ("2020-05-02T11:59:59Z", "2020-06-01T12:00:00", False),
        ("2020-06-01", "2020-06-01T12:00:00", False),  # It may have come that afternoon.
        ("2020-06-01", "2020-06-01", True),
        ("2020-06-02", "2020-06-01", False),
        ("2020-05-02", "2020-06-01", True),
        ("2020-05-01", "2020-06-01", False),
    ],
)
def test_both_ends_of_the_look_back(listed, time, as_of, counts):
    at = [row | {"prediction_time": as_of} for row in labels()]
    assert (
        "Peptic ulcer" in findings_of(listed([event(1, time, ULCER)], at, timezone="UTC"), 1)
    ) == counts


LATER = st.builds(
    lambda seconds, hours: (
        (AS_OF + timedelta(seconds=seconds))
        .astimezone(timezone(timedelta(hours=hours)))
        .isoformat()
    ),
    st.sampled_from([0.001, 1, 3600, 40_000, 10**7]),
    st.integers(-12, 14),
) | st.sampled_from(["2020-06-01", "2020-06-02", "2020-06", "2020"])


@settings(max_examples=12)
@given(
    LATER, st.sampled_from([CREATININE, ULCER, "MEDS_DEATH", "new"]), st.sampled_from(["", 9, "no"])
)
def test_nothing_after_the_as_of_time_changes_what_is_learned(tmp_path_factory, time, code, value):
    folder = tmp_path_factory.mktemp("later")
    at = write_csv(folder / "at.csv", labels())
    earlier = [row for row in history() if row["time"] < "2020-06"]
    later = [event(n // 3, time, code, value, "umol/L") | {"description": "X"} for n in range(180)]
    before, after = (
        read_history(write_csv(folder / "e.csv", rows), at=at)
        for rows in (earlier, later + earlier)
    )
    assert understood(before) == understood(after)
    assert before.vocabulary == after.vocabulary


@given(st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)), min_size=1))
def test_the_fast_way_to_read_times_agrees_with_the_services(times):
    forms = ("%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%d 00:00:00")
    forms += ("%Y-%m-%dT%H:%M:%S-03:30", "%Y-%m-%d %H:%M:%S.%f+09:00")
    cells = [time.strftime(form) for time in times for form in forms]
    found = TimeReader("Asia/Tokyo").read(pl.Series(cells), "")["start", "time"].rows()
    assert found == [Clock("Asia/Tokyo").place(typed_time(cell)) for cell in cells]


def test_a_study_finds_its_predictions_and_their_follow_up(tmp_path):
    more = [
        event(1, "2020-06-21", "MEDS_DEATH"),
        event(2, "2020-05-01", "MEDS_DEATH"),
        event(4, "2020-06-01", BLEED),  # At the as-of time, which is not within the horizon.
        event(5, "2020-08-01", DRUG),
        event(60, "2020-01-01", ULCER),
        event(61, "2020-06-01", DRUG),
        event(61, "2020-06-11", ULCER),
    ]
    path = write_csv(tmp_path / "e.csv", history() + more)
    cohort = read_history(path, **STUDY)
    assert cohort.rows_left_out == {"no index event": 1, "died by the as-of time": 1}
    follow_up = cohort.labels.follow_up
    ends = dict(
        zip(
            cohort.table.records["id"],
            zip(follow_up.ends, follow_up.days, strict=True),
            strict=True,
        )
    )
    assert [ends[n] for n in ("0", "1", "4", "61")] == [(1, 30), (2, 20), (0, 214), (0, 10)]
    every = read_history(path, **STUDY | {"index": {"codes": [DRUG], "every": True}})
    assert (len(every), every.patients) == (len(cohort) + 1, cohort.patients)
    complete = read_history(path, **STUDY | {"outcome": {"codes": [BLEED], "until": "2020-12-18"}})
    assert complete.labels.follow_up[complete.table.records["id"].to_numpy() == "61"].days == 200
    with pytest.raises(TableError, match=r"\[outcome\]: no event has the code 'x'"):
        read_history(path, **STUDY | {"outcome": {"codes": ["x"]}})


@pytest.mark.parametrize(
    ("more", "until", "ending"),
    [
        ([("2020-06-21", "MEDS_DEATH"), ("2020-06-25", BLEED)], None, (COMPETING, 20)),
        ([("2020-06-21", "MEDS_DEATH"), ("2020-06-21", BLEED)], None, (EVENT, 20)),
        ([("2020-06-21", BLEED, "no")], None, (CENSORED, 214)),
        ([("2020-12-19", BLEED)], "2020-12-18", (CENSORED, 200)),
        ([("2020-12-18", BLEED)], "2020-12-18", (EVENT, 200)),
        ([("2020-12-19", "MEDS_DEATH")], "2020-12-18", (CENSORED, 200)),
        ([("2020-06-01T00:00:00", BLEED)], None, (CENSORED, 214)),
        ([("2020-06-01T12:00:00", BLEED)], None, (EVENT, 0.5)),
    ],
)
def test_how_follow_up_ends(tmp_path, more, until, ending):
    path = write_csv(tmp_path / "e.csv", history() + [event(1, *each) for each in more])
    cohort = read_history(path, **STUDY | {"outcome": {"codes": [BLEED], "until": until}})
    own = cohort.labels.follow_up[cohort.table.records["id"].to_numpy() == "1"]
    assert (*own.ends, *own.days) == ending


def test_a_unit_with_an_offset_is_converted(listed):
    usual = [event(n, "2020-05-30", "temperature", 36 + n % 4, "Cel") for n in range(1, 60)]
    cohort = listed([*usual, event(0, "2020-05-30", "temperature", 100.4, "[degF]")])
    assert findings_of(cohort, 0)["temperature"] == "38"


def omop(folder, ending="csv"):
    rows, ids = history(), {code: number for number, code in enumerate(NAMES, start=11)}

    def table(codes, concept, date):
        return [
            {"person_id": row["subject_id"], f"{concept}_concept_id": ids[row["code"]]}
            | {f"{date}_date": row["time"], "value_as_number": row["numeric_value"] or None}
            | {"unit_concept_id": 8840 if row["unit"] else 0}
            for row in rows
            if row["code"] in codes
        ]

    vocabularies = ("LOINC", "SNOMED", "RxNorm", "SNOMED")
    concepts = [
        (ids[code], name, vocabulary, code.partition("|")[2])
        for (code, name), vocabulary in zip(NAMES.items(), vocabularies, strict=True)
    ]
    concepts += [(8840, "per decilitre", "UCUM", "mg/dL"), (99, "A class of drugs", "ATC", "M01")]
    header = ("concept_id", "concept_name", "vocabulary_id", "concept_code")
    tables = {
        "Person": [
            {
                "person_id": n,
                "gender_concept_id": [8532, 8507][n % 2],
                "year_of_birth": 1940 + n % 30,
            }
            | {"month_of_birth": 6, "day_of_birth": 1 + n % 2}
            for n in range(60)
        ],
        "OBSERVATION_PERIOD": [
            {"person_id": n, "observation_period_start_date": "2000-01-01"}
            | {"observation_period_end_date": "2021-01-01"}
            for n in range(60)
        ],
        "measurement": table([CREATININE], "measurement", "measurement"),
        "condition_occurrence": table([ULCER, BLEED], "condition", "condition_start"),
        "drug_exposure": table([DRUG], "drug", "drug_exposure_start"),
        "concept": [dict(zip(header, each, strict=True)) for each in concepts],
        "concept_ancestor": [{"ancestor_concept_id": 99, "descendant_concept_id": ids[DRUG]}],
    }
    folder.mkdir()
    for name, own in tables.items():
        frame = pl.DataFrame(own, infer_schema_length=None)
        getattr(frame, f"write_{ending}")(folder / f"{name}.{ending}")
    return folder


def own_files(folder):
    rows = history()
    folder.mkdir()
    patients = [
        {"MRN": n, "born": f"{1 + n % 2:02}/06/{1940 + n % 30}", "Sex": ["Female", "Male"][n % 2]}
        for n in range(60)
    ]
    labs = [
        {"MRN": r["subject_id"], "taken": r["time"], "loinc": "2160-0", "test": "Creatinine"}
        | {"result": str(r["numeric_value"]).replace(".", ","), "units": "mg/dL"}
        for r in rows
        if r["code"] == CREATININE
    ]
    others = [
        {"who": r["subject_id"], "day": r["time"], "what": r["code"], "text": r["description"]}
        for r in rows
        if r["code"] in (ULCER, BLEED, DRUG)
    ]
    write_csv(folder / "patients.csv", patients)
    write_csv(folder / "labs 1.csv", labs[:50], delimiter=";")
    write_csv(folder / "labs 2.csv", labs[50:], delimiter=";")
    write_csv(folder / "problems.csv", others)
    return {
        "patients.csv": {
            "subject_id": "mrn",
            "birth": "born",
            "always": "sex",
            "date_format": "%d/%m/%Y",
        },
        "labs*": {"subject_id": "MRN", "time": "taken", "code": "loinc", "name": "test"}
        | {"numeric_value": "result", "unit": "units", "system": "http://loinc.org"},
        "problems.csv": {"subject_id": "who", "time": "day", "code": "what", "name": "text"},
    }


def test_every_form_gives_the_same_cohort(tmp_path, monkeypatch):
    def whole(path, **options):
        cohort = read_history(path, **STUDY | options)
        return understood(cohort), cohort.labels.follow_up.days.tolist()

    expected = whole(write_csv(tmp_path / "meds.csv", history()))
    assert whole(omop(tmp_path / "cdm")) == expected
    assert whole(omop(tmp_path / "parquet", "parquet"), index={"codes": ["omop|99"]}) == expected
    assert whole(tmp_path / "own", events=own_files(tmp_path / "own")) == expected
    for form, ending in (("zip", "zip"), ("gztar", "tar.gz")):
        shutil.make_archive(tmp_path / "packed", form, tmp_path / "cdm")
        assert whole(tmp_path / f"packed.{ending}") == expected
    monkeypatch.setattr("training.sources.shards.EVENTS_AT_ONCE", 70)
    shuffled = np.random.default_rng(0).permutation(history()).tolist()
    assert whole(write_csv(tmp_path / "meds.csv", shuffled)) == expected


def test_a_missing_omop_table_is_named(tmp_path):
    folder = omop(tmp_path / "cdm")
    assert "count as empty: PROCEDURE_OCCURRENCE" in " ".join(read_history(folder, **STUDY).notes)
    (folder / "Person.csv").unlink()
    with pytest.raises(TableError, match="PERSON is missing"):
        read_history(folder, **STUDY)


def test_bad_events_are_counted_with_their_file_and_line(listed):
    more = [
        event(1, "soon", ULCER),
        event(2, "2020-05-25", CREATININE, 50, "mg/L"),
        event(3, "2020-05-25", CREATININE, 88, "umol/L"),
        event(3, "2020-05-26", CREATININE, "clotted"),
    ]
    cohort = listed(more, [*labels(), labels()[0] | {"subject_id": "stranger"}])
    assert findings_of(cohort, 2)["Creatinine, last"] == "5"
    assert findings_of(cohort, 3)["Creatinine, last"] == "0.5"
    assert cohort.rows_left_out == {"the patient is not in the history": 1}
    places = {
        "unreadable time": "events.csv, line 422",
        "unit that cannot be converted": "events.csv, line 424",
        "not of the kind": "events.csv, line 425",
        "not in the history": "at.csv, line 62",
    }
    for what, place in places.items():
        assert any(what in note and place in note for note in cohort.notes), what
    with pytest.raises(TableError, match=r"line 422: .*'01/02/2020'.*--date-format"):
        listed([event(n, "01/02/2020", ULCER) for n in range(60)])


def test_codes_can_be_merged_or_dropped(listed):
    more = [event(n, "2020-05-30", f"local {n % 10}") for n in range(30)]
    merged = listed(more, aliases={f"local {n}": "Anaemia" for n in range(10)}, drop=[CREATININE])
    names = [finding.name for finding in merged.vocabulary.findings]
    assert names == ["Age", "Anaemia", "Peptic ulcer", "Sex: female", "Sex: male"]
    with pytest.raises(TableError, match=r"--drop: .*Did you mean 'Peptic ulcer'"):
        listed(drop=["peptic ulcr"])


def test_an_archive_that_unpacks_too_large_is_refused(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "big.zip", "w") as archive:
        archive.writestr("events.csv", "x" * 2000)
    monkeypatch.setattr("training.sources.history.MAX_UNPACKED", 1000)
    with pytest.raises(TableError, match="Unpack it first"):
        read_history(tmp_path / "big.zip", **STUDY)


def test_score_gives_a_row_for_each_prediction_and_evaluate_finds_the_study(tmp_path):
    path = write_csv(tmp_path / "e.csv", history())
    cohorts.train(path, tmp_path / "models", name="m", label=None, look_back_days=30, **STUDY)
    rows = [
        ("7", "2020-06-01"),
        ("stranger", "2020-06-01"),
        ("0", "2020-06-01"),
        ("7", "2020-05-15"),
    ]
    write_csv(tmp_path / "at.csv", [{"subject_id": a, "prediction_time": b} for a, b in rows])
    assert not run("score", "m", path, "--at", "at.csv", "--out", "s.csv", cwd=tmp_path).returncode
    assert not run(
        "score", "m", omop(tmp_path / "cdm"), "--out", "all.csv", cwd=tmp_path
    ).returncode
    scores = read_csv(tmp_path / "s.csv")
    assert [(row["subject_id"], row["prediction_time"][:10]) for row in scores] == rows
    assert scores[1]["problem"] == "the patient is not in the history"
    every = {row["subject_id"]: float(row["probability"]) for row in read_csv(tmp_path / "all.csv")}
    assert float(scores[0]["probability"]) == pytest.approx(every["7"], abs=1e-6)
    done = run("evaluate", "m", tmp_path / "cdm", "--out", "out", cwd=tmp_path)
    assert "AUC for the event within 100 days" in done.stdout, done.stderr


def test_the_public_omop_study(public_data):
    codes = {"index": {"codes": ["omop|1118084"]}, "outcome": {"codes": ["SNOMED/74474003"]}}
    cohort = read_history(public_data / "history" / "omop_gibleed.zip", horizon_days=365, **codes)
    assert (len(cohort), cohort.labels.counts[1]) == (1800, 355)
    assert cohort.rows_left_out == {"no index event": 850, "outside the observation period": 44}
