"""What an event's value says, and the faults of dated records that must not pass in silence."""

import pytest

from aminet.errors import TableError
from aminet.findings.encoder import MAX_BAG, Encoder
from aminet.language.answers import answer_in
from tests.support.cohorts import write_csv
from tests.training.data.test_histories import (
    BLEED,
    DRUG,
    STUDY,
    ULCER,
    event,
    findings_of,
    history,
    labels,
    listed,  # noqa: F401
    read_history,
)

DENIALS = [
    *("ruled out", "Refuted", "denied", "none", "NEVER", "no", "Negative (qualifier value)"),
    *("not detected", "no growth", "non-reactive", "http://snomed.info/sct|260385009"),
]


def encoded(cohort, events, as_of="2020-06-01T12:00:00Z"):
    bag = Encoder(cohort.vocabulary).encode({"events": events, "as_of": as_of})
    return {each.name: each.value for each in bag.instances}, bag.cautions


@pytest.mark.parametrize(
    "value",
    [
        "normal",
        "nodular",
        "no result",
        "pending",
        "former",
        "3",
        "no appetite",
        "no change",
        "absent bowel sounds",
    ],
)
def test_other_words_are_no_answer(value):
    assert answer_in(value) is None


def test_a_denial_is_no_finding_and_no_outcome(tmp_path):
    patients = [n for n in range(60) if n % 3 and n % 4][: len(DENIALS) + 1]
    more = [
        event(patient, time, code, value)
        for patient, value in zip(patients, [*DENIALS, 0], strict=True)
        for time, code in (("2020-05-30", ULCER), ("2020-06-15", BLEED))
    ]
    cohort = read_history(write_csv(tmp_path / "e.csv", history() + more), **STUDY)
    assert cohort.labels.counts[1] == 20
    assert sum("Peptic ulcer" in findings_of(cohort, row) for row in range(60)) == 15


def test_answers_keep_their_meaning(listed):  # noqa: F811
    answers = {
        "smoking": ["never", "former", "current"],
        "drinks": ["3 to 5 a week", "1 or 2 a week"],
        "pupil": ["2mm", "3mm"],
        "smoker": ["", "", "yes", "no"],
        "culture": ["Positive", "Negative"],
    }
    more = [event(n, "2020-05-30", c, a[n % len(a)]) for c, a in answers.items() for n in range(60)]
    cohort = listed(more)
    assert [findings_of(cohort, 0)[code] for code in answers] == [
        *("never", "3 to 5 a week", "2", "present", "Positive")
    ]
    assert "smoker" not in findings_of(cohort, 3)
    sent = [{"time": "2020-05-30", "code": "culture", "value": False}]
    assert encoded(cohort, sent)[0] == {"culture": "Negative"}


def test_the_sickest_patients_keep_the_commonest_findings(listed):  # noqa: F811
    more = [event(n, "2020-05-30", f"dx{k}") for k in range(600) for n in range(5 + (k > 300))]
    cohort = listed(more)
    own = [row for row in history() + more if row["subject_id"] == 0]
    sent = [
        {"time": r["time"] or None, "code": r["code"], "value": r["numeric_value"] or None}
        for r in own
    ]
    bag = Encoder(cohort.vocabulary).encode({"events": sent, "as_of": "2020-06-01T12:00:00Z"})
    assert [each.token for each in bag.instances] == cohort.bags.tokens[0].tolist()
    names = {each.name for each in bag.instances}
    assert len(names) == MAX_BAG
    assert names > {"Age", *(f"dx{k}" for k in range(301, 600))}


def test_a_death_with_no_time_is_after_that_days_last_event(tmp_path):
    more = [event(n, "2020-06-01", "MEDS_DEATH") for n in range(20)]
    more += [event(n, "2020-06-01T15:00:00Z", ULCER) for n in range(15)]
    at = write_csv(tmp_path / "at.csv", [{**row, "boolean_value": ""} for row in labels()])
    outcome = {"codes": ["MEDS_DEATH"], "until": "2021-01-01"}
    path = write_csv(tmp_path / "e.csv", history() + more)
    cohort = read_history(path, at=at, outcome=outcome, horizon_days=1)
    assert (cohort.labels.counts[1], cohort.rows_left_out) == (15, {"died by the as-of time": 5})


def test_a_date_on_a_records_last_day_does_not_shorten_it(tmp_path):
    more = [event(61, "2020-06-01", DRUG), event(61, "2020-06-11", ULCER)]
    more += [event(61, "2020-06-11T12:00:00", ULCER)]
    cohort = read_history(write_csv(tmp_path / "e.csv", history() + more), **STUDY)
    assert cohort.labels.follow_up[cohort.table.records["id"].to_numpy() == "61"].days == 10.5


def test_the_dead_and_the_twice_born_are_named(listed):  # noqa: F811
    cohort = listed([event(1, "2020-05-31", "MEDS_DEATH"), event(2, "1990-01-01", "MEDS_BIRTH")])
    assert cohort.rows_left_out == {"died by the as-of time": 1, "two dates of birth": 1}
    births = [{"time": year, "code": "MEDS_BIRTH"} for year in ("1950-01-01", "1990-01-01")]
    assert "two dates of birth" in encoded(cohort, births)[1][0]["message"]


def test_an_offset_that_falls_on_midnight_is_a_moment(listed):  # noqa: F811
    as_of = "2020-06-01T02:00:00+02:00"
    more = [event(1, "2020-06-01", ULCER), event(2, "2020-05-02T00:00:00", ULCER)]
    cohort = listed(more, [row | {"prediction_time": as_of} for row in labels()])
    assert ["Peptic ulcer" in findings_of(cohort, row) for row in (1, 2)] == [False, True]
    sent = [{"time": "2020-06-01", "code": ULCER}, {"code": "GENDER//F"}]
    assert "Peptic ulcer" not in encoded(cohort, sent, as_of)[0]


def test_records_that_end_early_stop_the_fit_until_it_is_told_what_that_means(tmp_path):
    def risk(quiet, **until):
        rows = [r for r in history() if r["time"] != "2021-01-01" or r["subject_id"] > quiet]
        study = STUDY | {"outcome": {"codes": [BLEED], **until}}
        cohort = read_history(write_csv(tmp_path / "e.csv", rows), **study)
        return cohort.labels.follow_up.incidence(100)

    with pytest.raises(TableError, match=r"33.3%.*50.0%.*until = 2021-01-01"):
        risk(30)
    assert risk(30, until="2300-01-01") == pytest.approx(1 / 3)
    assert risk(30, until="last event") == pytest.approx(1 / 2)
    assert 1 / 3 < risk(4) < 1.1 / 3


@pytest.mark.parametrize(("coded", "is_billed"), [("08:00", True), ("10:00", False)])
def test_diagnoses_dated_at_admission_count_only_after_the_stay(listed, coded, is_billed):  # noqa: F811
    more = [event(n, "2020-05-31T08:00:00Z", "HOSPITAL_ADMISSION//URGENT") for n in range(60)]
    more += [event(n, f"2020-05-31T{coded}Z", "DIAGNOSIS//I21") for n in range(30)]
    cohort = listed(more)
    assert any("billing" in note for note in cohort.notes) == is_billed
    assert ("DIAGNOSIS: I21" not in findings_of(cohort, 0)) == is_billed


def test_a_result_with_a_blank_time_is_left_out_if_its_code_mostly_has_one(listed):  # noqa: F811
    more = [event(n, "2020-05-20", "Lactate", 1 + n % 3) for n in range(1, 30)]
    more += [event(n, "", "Blood group O") for n in range(30)]
    cohort = listed([*more, event(0, "", "Lactate", 9)])
    assert ["Lactate" in findings_of(cohort, row) for row in (0, 1)] == [False, True]
    assert "Blood group O" in findings_of(cohort, 0)
    assert any("'Lactate' are without a time" in note for note in cohort.notes)
