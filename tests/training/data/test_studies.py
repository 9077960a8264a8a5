"""A study's rules: its stays, who is predicted for and when, and the outcome."""

import json
from datetime import datetime, timedelta
from random import Random

import pytest

from aminet.errors import AminetError, TableError
from aminet.model.store import load_model
from aminet.study.definition import Study
from tests.support import cohorts
from tests.support.cohorts import read_csv, run, write_csv
from training.cohort import study
from training.cohort.history_reader import open_reader
from training.options import CohortOptions
from training.sources.synthetic import make_ward
from training.synthetic import write_ward

START = datetime(2024, 3, 1)
STAY = {"start": "IN*", "end": "OUT*"}
IN_STAY = {"codes": "BAD", "during_stay": True}
READMISSION = {
    "horizon_days": 30,
    "index": {"at": "end"},
    "outcome": {"codes": "IN*", "until": "2030-01-01"},
}
WARD = {
    "look_back_hours": 24,
    "horizon_hours": 12,
    "events": {
        "flowsheet.csv": {"subject_id": "patient", "time": "time", "wide": True},
        "stays.csv": {
            "subject_id": "patient",
            "always": ["age", "sex"],
            "times": {"IN": "admitted", "OUT": "left", "BAD": "deteriorated"},
        },
    },
    "stay": STAY,
    "index": {"every_hours": 6},
    "outcome": IN_STAY | {"first": True},
}


def at(hour):
    """A number is an hour since START. Text is kept, such as a date with no time."""
    return hour if isinstance(hour, str) else (START + timedelta(hours=hour)).isoformat()


def write_events(path, patients):
    """Each patient has (hour, code), or (hour, code, value)."""
    rows = [
        {"subject_id": who, "time": at(hour), "code": code, "numeric_value": next(iter(value), "")}
        for who, events in patients.items()
        for hour, code, *value in events
    ]
    return write_csv(path, rows)


class Applied:
    """`kept` has each patient's (hour, outcome), and `left_out` their (hour, reason)."""

    def __init__(self, paths, study):
        reader = open_reader(CohortOptions.of({"stay": STAY} | study), labelled=True)
        self.kept, self.left_out = {}, {}
        for table in reader.stream(paths):
            for who, date, truth, why in table.records["id", "date", "truth", "excluded"].rows():
                hour = date and (date.replace(tzinfo=None) - START) / timedelta(hours=1)
                own = (self.left_out if why else self.kept).setdefault(who, [])
                own.append((hour, why or truth))
        self.notes = " ".join(reader.provenance.notes)


@pytest.fixture
def apply(tmp_path):
    return lambda study, **who: Applied([write_events(tmp_path / "events.csv", who)], study)


def test_readmission_counts_after_the_discharge_and_up_to_the_horizon(apply):
    stay, due = [(1, "IN//A"), (10, "OUT")], 10 + 30 * 24
    found = apply(
        READMISSION,
        last_moment=[*stay, (due, "IN//B")],
        late=[*stay, (due + 0.01, "IN")],
        transfer=[*stay, (10, "IN"), (20, "OUT")],
        still_in=[(1, "IN")],
    )
    assert found.kept == {
        "last_moment": [(10, True)],
        "late": [(10, False)],
        "transfer": [(10, False), (20, False)],
    }
    assert found.left_out == {"still_in": [(None, study.NO_INDEX)]}
    assert not found.notes


def test_a_delay_needs_the_stay_to_be_going_on(apply):
    found = apply(
        {"index": {"after_hours": 24}, "outcome": IN_STAY},
        just_left=[(0, "IN"), (24, "OUT")],
        on_leaving=[(0, "IN"), (25, "OUT"), (25, "BAD")],
        after_leaving=[(0, "IN"), (25, "OUT"), (25.01, "BAD")],
        at_as_of=[(0, "IN"), (24, "BAD"), (25, "OUT")],
        still_in=[(0, "IN")],
    )
    assert found.kept == {
        "on_leaving": [(24, True)],
        "after_leaving": [(24, False)],
        "at_as_of": [(24, False)],
    }
    assert found.left_out == {
        "just_left": [(24, study.TOO_SHORT)],
        "still_in": [(24, study.NOT_OVER)],
    }


def test_an_interval_stops_before_the_end_and_at_each_stays_first_outcome(apply):
    found = apply(
        {"horizon_hours": 2, "index": {"every_hours": 2}, "outcome": IN_STAY | {"first": True}},
        twice=[(0, "IN"), (6, "BAD"), (8, "OUT"), (20, "IN"), (24, "OUT")],
        still_in=[(18, "IN")],
    )
    assert found.kept == {
        "twice": [(2, False), (4, True), (22, False)],
        "still_in": [(20, False), (22, False)],
    }
    assert found.left_out == {
        "twice": [(6, study.AFTER_FIRST)],
        "still_in": [(24, study.NOT_OVER)],
    }


def test_an_index_event_takes_a_delay_and_an_interval_in_days(apply):
    events = [(0, "IN"), (5, "DRUG"), (30, "DRUG"), (60, "BAD"), (60, "OUT")]
    for rule, hours in (({"after_hours": 3}, [8]), ({"every_days": 1}, [29, 53])):
        found = apply({"index": {"codes": "DRUG"} | rule, "outcome": IN_STAY}, one=events)
        assert found.kept == {"one": [(hour, True) for hour in hours]}


def test_both_ages_are_included(apply):
    born = {"17": "2006-03-02", "18": "2006-03-01", "65": "1958-03-02", "66": "1958-03-01"}
    stay = [(1, "IN"), (10, "OUT")]
    patients = {age: [(day, "MEDS_BIRTH"), *stay] for age, day in born.items()}
    index = {"at": "end", "min_age": 18, "max_age": 65}
    found = apply(READMISSION | {"index": index}, **patients, unknown=stay)
    assert set(found.kept) == {"18", "65"}
    assert found.left_out == {
        "17": [(10, study.TOO_YOUNG)],
        "66": [(10, study.TOO_OLD)],
        "unknown": [(10, study.NO_AGE)],
    }


def test_prior_days_with_and_without_include_the_as_of_time(apply):
    index = {"at": "end", "prior_days": 1, "with": "I50*", "without": "HOSPICE"}
    stay = [(0, "IN"), (24, "OUT")]
    found = apply(
        READMISSION | {"index": index},
        kept=[*stay, (24, "I50.1"), (24.01, "HOSPICE")],
        new=[("1950-01-01", "MEDS_BIRTH"), (0.01, "IN"), (24, "OUT"), (1, "I50")],
        later=[*stay, (24.01, "I50")],
        denied=[*stay, (1, "I50", 0)],
        hospice=[*stay, (1, "I50"), (24, "HOSPICE")],
    )
    assert set(found.kept) == {"kept"}
    assert {who: own[0][1] for who, own in found.left_out.items()} == {
        "new": study.TOO_NEW,
        "later": study.LACKING,
        "denied": study.LACKING,
        "hospice": study.HAVING,
    }


def test_a_date_with_no_time_ends_a_day_case_unless_a_stay_was_going_on(apply):
    first, second, third = "2024-03-01", "2024-03-02", "2024-03-03"
    found = apply(
        READMISSION,
        day_cases=[(first, "IN"), (first, "OUT"), (third, "IN"), (third, "OUT")],
        transfer=[(first, "IN"), (second, "OUT"), (second, "IN"), (third, "OUT")],
        timed_start=[(9, "IN"), (first, "OUT")],
    )
    assert found.kept == {
        "day_cases": [(0, True), (48, False)],
        "transfer": [(24, False), (48, False)],
        "timed_start": [(pytest.approx(24), False)],  # Its own admission is no readmission.
    }
    assert not found.notes


def test_as_of_a_date_its_age_and_codes_count_whatever_follows_that_day(apply):
    day = "2024-03-01"
    events = [(day, "IN"), (day, "age", 40), (day, "I50"), (9, "I50"), (30, "BAD"), (50, "OUT")]
    index = {"at": "start", "min_age": 18, "with": "I50"}
    assert apply({"index": index, "outcome": IN_STAY}, one=events).kept == {"one": [(0, True)]}


def test_a_death_dated_on_the_last_day_is_during_the_stay(apply):
    stay = [(0, "IN"), (30, "OUT"), (32, "LAB", 1)]
    found = apply(
        {"index": {"at": "start"}, "outcome": IN_STAY | {"codes": "MEDS_DEATH"}},
        that_day=[*stay, ("2024-03-02", "MEDS_DEATH")],
        next_day=[*stay, ("2024-03-03", "MEDS_DEATH")],
    )
    assert found.kept == {"that_day": [(0, True)], "next_day": [(0, False)]}


def test_an_end_with_no_start_is_named(apply):
    found = apply(READMISSION, swapped=[(1, "OUT"), (5, "IN")])
    assert "1 ends of a stay have no start before them, so they end nothing. The" in found.notes
    assert found.notes.endswith("events.csv, line 2.")


def test_rows_of_stays_that_are_reversed_or_overlap_are_named(tmp_path):
    spans = [("a", 9, 3), ("b", 0, 10), ("b", 5, 20), ("c", 0, 10), ("c", 10, 20)]
    rows = [{"subject_id": who, "in": at(start), "out": at(end)} for who, start, end in spans]
    events = {"stays.csv": {"times": {"IN": "in", "OUT": "out"}}}
    found = Applied([write_csv(tmp_path / "stays.csv", rows)], READMISSION | {"events": events})
    assert found.kept == {"b": [(20, False)], "c": [(10, False), (20, False)]}
    assert "1 stays end before they start, and were left out." in found.notes
    assert "1 stays start before an earlier one has ended. Each is joined to that one. The" in (
        found.notes
    )


def test_a_code_that_matches_nothing_is_named(apply):
    events = [(0, "IN"), (5, "OUT")]
    with pytest.raises(TableError, match=r"\[outcome\]: no event has the code 'OUTT'.*'OUT'"):
        apply(READMISSION | {"outcome": {"codes": "OUTT"}}, one=events)
    found = apply(READMISSION | {"outcome": {"codes": ["IN", "X*"]}}, one=events)
    assert "No event has the [outcome] code 'X*'." in found.notes


def test_billions_of_predictions_are_refused(apply):
    with pytest.raises(TableError, match=r"predictions, which is too many\. Give a longer every_"):
        apply(READMISSION | {"index": {"every_hours": 1e-6}}, one=[(0, "IN"), (9000, "OUT")])


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"horizon_days": 1, "horizon_hours": 1}, "not both"),
        ({"look_back_hours": 6, "recent_hours": 6}, "shorter than the look-back"),
        ({"stay": None, "index": {"at": "end"}}, "needs a .stay."),
        ({"index": {"at": "end", "every_hours": 1}}, "the stay is over"),
        ({"index": {"at": "end"}, "outcome": IN_STAY}, "nothing comes during_stay"),
        ({"index": {"at": "end", "min_age": 19, "max_age": 18}}, "above max_age"),
        ({"index": {"at": "end", "with": "I50", "without": "I*"}}, "both `with` and `without`"),
        ({"index": {"min_age": 18}}, "needs `codes` or"),
        ({"stay": {"start": "ICU_IN", "end": "ICU*"}}, "both a start and an end"),
        ({"stay": {"start": "ICU*", "end": "ICU_OUT"}}, "both a start and an end"),
    ],
)
def test_a_study_that_contradicts_itself_is_refused(study, message):
    with pytest.raises(AminetError, match=message):
        Study.of({"stay": STAY} | study)


VISITS = [("a", 1, 10), ("a", 100, 110), ("b", 1, None)]


def omop_visits(folder):
    def write(name, header, *rows):
        write_csv(folder / f"{name}.csv", [dict(zip(header.split(), r, strict=True)) for r in rows])

    write("person", "person_id gender_concept_id year_of_birth", *[(p, 8507, 1950) for p in "ab"])
    write(
        "concept",
        "concept_id concept_name domain_id vocabulary_id concept_code",
        (9201, "Inpatient Visit", "Visit", "Visit", "IP"),
    )
    write("concept_ancestor", "ancestor_concept_id descendant_concept_id", (9201, 9201))
    write(
        "observation_period",
        "person_id observation_period_start_date observation_period_end_date",
        *[(p, "2020-01-01", "2025-01-01") for p in "ab"],
    )
    write(
        "visit_occurrence",
        "person_id visit_concept_id visit_start_date visit_start_datetime visit_end_datetime",
        *[(p, 9201, at(start)[:10], at(start), end and at(end)) for p, start, end in VISITS],
    )
    return "omop|9201"


def fhir_encounters(folder):
    kind = {"system": "http://terminology.hl7.org/CodeSystem/v3-ActCode", "code": "IMP"}
    resources = [{"resourceType": "Patient", "id": who} for who in "ab"]
    resources += [
        {
            "resourceType": "Encounter",
            "id": f"{who}{start}",
            "status": "finished" if end else "in-progress",
            "class": kind,
            "type": [{"coding": [{"system": "http://snomed.info/sct", "code": "32485007"}]}],
            "subject": {"reference": f"Patient/{who}"},
            "period": {"start": f"{at(start)}Z"} | ({"end": f"{at(end)}Z"} if end else {}),
        }
        for who, start, end in VISITS
    ]
    (folder / "all.ndjson").write_text("\n".join(map(json.dumps, resources)))
    return "{system}|{code}".format(**kind)


@pytest.mark.parametrize("write", [omop_visits, fhir_encounters])
def test_a_visit_is_a_stay_with_its_own_end(tmp_path, write):
    code = write(tmp_path)
    study = READMISSION | {"outcome": {"codes": code, "until": "2025-01-01"}}
    found = Applied([tmp_path], study | {"stay": {"start": code}})
    assert found.kept == {"a": [(10, True), (110, False)]}
    assert 'at = "end"' not in found.notes
    assert Applied([tmp_path], study | {"stay": {"start": f"{code[:-1]}*"}}).kept == found.kept

    from_admission = Applied([tmp_path], study | {"stay": None, "index": {"codes": code}})
    assert "3 visits are both an index event and the outcome" in from_admission.notes
    assert 'at = "end"' in from_admission.notes


def test_a_flowsheet_and_its_stays_give_each_prediction(tmp_path):
    write_ward(tmp_path, 40, 0)
    expected = []
    for stay in make_ward(40, 0)[1]:
        start, end = (datetime.fromisoformat(stay[name]) for name in ("admitted", "left"))
        while (start := start + timedelta(hours=6)) < end:
            is_event = bool(stay["deteriorated"]) and end - start <= timedelta(hours=12)
            expected.append((stay["patient"], (start - START) / timedelta(hours=1), is_event))
    found = Applied([tmp_path], WARD).kept
    assert sorted((who, *each) for who, own in found.items() for each in own) == expected
    assert any(is_event for *_, is_event in expected)


@pytest.fixture(scope="module")
def ward_model(tmp_path_factory):
    """A folder with a ward's records, and the model `ward` under models."""
    folder = tmp_path_factory.mktemp("ward")
    write_ward(folder / "ward", 150, 0)
    study = WARD | {"outcome": WARD["outcome"] | {"until": "2026-01-01"}}
    study |= {"summaries": ["last", "change", "count", "since"], "recent_hours": 6}
    cohorts.train(folder / "ward", folder / "models", name="ward", label=None, **study)
    return folder, load_model("ward", models_dir=folder / "models")


def later_ward(folder, stays):
    """Each stay is (patient, admitted, left, deteriorated), in hours since 2027."""

    def time(hour):
        return "" if hour is None else (datetime(2027, 1, 1) + timedelta(hours=hour)).isoformat()

    rows = [
        {"patient": who, "age": 60, "sex": "male"}
        | dict(zip(("admitted", "left", "deteriorated"), map(time, hours), strict=True))
        for who, *hours in stays
    ]
    signs = [
        {"patient": who, "time": time(hour), "Heart rate": 80}
        for who, *_ in stays
        for hour in (1, 20)
    ]
    return write_csv(folder / "stays.csv", rows), write_csv(folder / "flowsheet.csv", signs)


@pytest.mark.parametrize(
    ("stays", "expected"),
    [
        ([("a", 0, 30, 20), ("short", 0, 6, None)], ["false", "true", "true"]),
        ([("a", 0, None, None)], ["false", "", ""]),
    ],
    ids=["ended", "only an open stay, and no outcome"],
)
def test_score_applies_the_stored_study_after_its_until(ward_model, tmp_path, stays, expected):
    files = later_ward(tmp_path, stays)
    result = run("score", "ward", *files, "--out", tmp_path / "out.csv", cwd=ward_model[0])
    assert result.returncode == 0, result.stderr
    rows = read_csv(tmp_path / "out.csv")
    assert [row["prediction_time"][11:13] for row in rows] == ["06", "12", "18"]
    assert [row["boolean_value"] for row in rows] == expected
    assert all(row["probability"] for row in rows)


def test_evaluate_applies_the_stored_study_after_its_until(ward_model, tmp_path):
    files = later_ward(tmp_path, [(n, 0, 30, 20 if n % 2 else None) for n in range(40)])
    result = run("evaluate", "ward", *files, "--out", tmp_path / "out", cwd=ward_model[0])
    assert result.returncode == 0, result.stderr
    assert "140 records" in result.stdout + (tmp_path / "out" / "report.html").read_text()


CODES = ["IN", "IN", "OUT", "OUT", "BAD", "Heart rate", "Heart rate", "age", "X"]
INDEXES = [
    {"at": "start", "without": "X"},
    {"at": "end", "min_age": 50},
    {"after_hours": 6, "with": "Heart rate"},
    {"every_hours": 6, "prior_days": 1},
    {"every_hours": 3},
    {"codes": "Heart rate", "every": True},
]


@pytest.mark.parametrize("index", INDEXES, ids=str)
def test_no_later_event_changes_a_finding_or_who_is_predicted_for(ward_model, tmp_path, index):
    random, now = Random(str(index)), 39
    # Every third hour, so that ties are common. A death at midnight would mean its whole date.
    events = [
        (random.randrange(150), hour, code, random.randint(30, 99))
        for hour in range(0, 75, 3)
        for code in random.choices(CODES, k=100) + ["MEDS_DEATH"] * bool(hour % 24)
    ]
    study = WARD | {"events": {}, "index": index, "outcome": {"codes": "BAD", "first": True}}
    vocabulary = ward_model[1].manifest.vocabulary

    def predictions(until):
        patients = {}
        for who, hour, code, value in events:
            if hour <= until:
                number = [value] * (code in ("Heart rate", "age"))
                patients.setdefault(who, []).append((hour, code, *number))
        reader = open_reader(CohortOptions.of(study), model=vocabulary, labelled=False)
        return {
            (who, date): sorted(table.statements_of(row), key=str)
            for table in reader.stream([write_events(tmp_path / "events.csv", patients)])
            for row, (who, date) in enumerate(table.records["id", "date"].rows())
            if date.replace(tzinfo=None) <= START + timedelta(hours=now)
        }

    then = predictions(until=now)
    assert sum(map(bool, then.values())) > 15
    assert predictions(until=75) == then


def test_readmission_in_the_mimic_demo(public_data):
    study = {
        "look_back_days": 365,
        "horizon_days": 30,
        "events": {"mimic*.parquet": {"numeric_value": "value"}},
        "stay": {"start": "HOSPITAL_ADMISSION//*", "end": "HOSPITAL_DISCHARGE//*"},
        "index": {"at": "end", "min_age": 18, "without": "HOSPITAL_DISCHARGE//DIED"},
        "outcome": {"codes": "HOSPITAL_ADMISSION//*", "until": "2300-01-01"},
    }
    found = Applied([public_data / "history" / "mimic_demo_meds.parquet"], study)
    outcomes = [outcome for own in found.kept.values() for _, outcome in own]
    assert (sum(outcomes), len(outcomes)) == (53, 260)
