"""One rule weighs an outcome's date, by every way in and out."""

import json
import shutil
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aminet.study.labels import Observed
from tests.service.outcomes.test_outcomes import put
from tests.support import cohorts
from tests.support.server import query
from tests.support.times import utc, weigh
from tests.support.traffic import import_outcomes, watched

AS_OF = "2025-03-01T12:00Z"
# With a horizon of 30 days: a report, what it counts as, and the days of follow-up.
CASES = [
    (True, "2025-03-11T00:00Z", "event", 10),
    (True, "2025-03-01", "event", 0),
    (True, "2025-03-01T18:00Z", "event", 0.25),
    (True, "2025-03-31T12:00Z", "event", 30),
    (True, "2025-03-31", "event", 30),
    (True, "2025-03-31T12:01Z", "no_event", 30),
    (True, "2025-04-01", "no_event", 30),
    (False, "2025-03-31T12:00Z", "no_event", 30),
    (False, "2025-03-31", "no_event", 30),
    (False, "2025-03-31T06:00Z", "censored", 29.75),
    (False, "2025-03-21T14:00+02:00", "censored", 20),
    (True, AS_OF, "nothing", None),
    (True, "2025-03-01T13:00+02:00", "nothing", None),
    (True, "2025-02-28", "nothing", None),
    (False, "2025-02-28", "nothing", None),
]


@pytest.fixture
def monthly(serve, models):
    cohorts.another_version(models, "monthly", horizon_days=30, promote=True)
    return lambda **settings: serve(monitoring_seconds=0.2, **settings)


def predicted(server, patient, as_of=AS_OF, **fields):
    return server.predict(patient_id=patient, as_of=as_of, **fields).json()["id"]


def exported(server):
    said = server.command("export", "trial", "--out", "out.jsonl")
    lines = map(json.loads, (server.folder / "out.jsonl").read_text().splitlines())
    return said, {line["id"]: (line["outcome"], line["follow_up_days"]) for line in lines}


@given(st.booleans(), st.integers(-(10**6), 10**6), st.integers(1, 400), st.booleans())
def test_follow_up_stays_within_the_horizon(outcome, minutes, horizon, competing):
    at = utc(AS_OF) + timedelta(minutes=minutes, seconds=1)
    label = weigh(Observed(outcome, at, competing and not outcome), utc(AS_OF), horizon)
    assert (label.counts_as == "nothing") == (minutes < 0)
    assert (label.outcome is True) == (outcome and 0 <= minutes < horizon * 1440)
    assert minutes < 0 or 0 < label.days <= horizon


@pytest.mark.parametrize(
    ("outcome", "at", "horizon", "counts_as", "has_note"),
    [
        (True, "2025-02-01", None, "event", True),
        (True, "2030-02-01", None, "event", False),
        (False, "2025-03-02", None, "no_event", False),
        ("flu", "2025-02-01", None, "class", False),
        ("flu", "2025-02-01", 30, "nothing", True),
        ("flu", "2025-03-02", 30, "class", False),
        ("flu", "2025-05-01", 30, "class", True),
        (True, "2025-03-01", 30, "event", True),
    ],
)
def test_classes_and_models_with_no_horizon(outcome, at, horizon, counts_as, has_note):
    label = weigh(Observed(outcome, utc(at)), utc(AS_OF), horizon)
    assert (label.counts_as, bool(label.note)) == (counts_as, has_note)


def test_every_way_in_gives_the_same_export_and_live_counts(monthly, database_url):
    server = monthly(database_url=database_url)
    ways = {
        way: [predicted(server, f"{way}{n}") for n in range(len(CASES))]
        for way in ("put", "batch", "id", "patient")
    }
    reports = [{"outcome": outcome, "observed_at": at} for outcome, at, *_ in CASES]
    answers = [put(server, key, **r).json() for key, r in zip(ways["put"], reports, strict=True)]
    items = [{"id": key} | report for key, report in zip(ways["batch"], reports, strict=True)]
    answers += server.post("/outcomes/batch", json={"outcomes": items}).json()["results"]
    for answer, (outcome, _, counts_as, days) in zip(answers, CASES * 2, strict=True):
        assert (answer["counts_as"], answer["follow_up_days"]) == (counts_as, days)
        assert answer["outcome"] is outcome
        assert ("as-of time" in (answer["note"] or "")) == (counts_as == "nothing")
    lines = [("id", "patient_id", "outcome", "date")]
    lines += [(key, "", *case[:2]) for key, case in zip(ways["id"], CASES, strict=True)]
    lines += [("", f"patient{n}", *case[:2]) for n, case in enumerate(CASES)]
    said = import_outcomes(server, lines)
    assert "line 13, 14, 15, 16: It is dated at or before" in said
    assert "line 3, 18: It is dated on the prediction's day" in said
    assert "0 new, 0 corrected, 26 as before" in import_outcomes(server, lines)

    said, lines = exported(server)
    outcomes = {"event": True, "no_event": False, "censored": None}
    assert lines == {
        key: (outcomes[counts_as], days)
        for keys in ways.values()
        for key, (*_, counts_as, days) in zip(keys, CASES, strict=True)
        if counts_as != "nothing"
    }
    assert "20 with the event, 16 without it, 8 censored" in said
    assert "dated at or before the prediction: 12" in said
    live = watched(server)["performance"]
    counts = [live[name] for name in ("outcomes", "events", "censored", "not_counted")]
    assert counts == [44, 20, 8, 12]
    assert server.metric("aminet_live_outcomes_censored", model="trial") == 8
    assert "44, of which 8 censored" in server.command("outcomes", "status", "trial")


def test_later_reports_correct_earlier_ones(monthly):
    server = monthly()
    made = predicted(server, "P")
    steps = [
        (False, "2025-03-05", "censored", 4),
        (False, None, "no_event", 30),
        (True, "2025-03-11", "event", 10),
        (True, None, "event", 10),  # It keeps its date.
        (True, "2025-05-01", "no_event", 30),
        (True, None, "event", None),
    ]
    answers = [put(server, made, outcome, observed_at=at).json() for outcome, at, *_ in steps]
    assert [(a["counts_as"], a["follow_up_days"]) for a in answers] == [s[2:] for s in steps]
    assert "replaces a report of an event" in answers[4]["note"]
    said, lines = exported(server)
    assert (lines, "Events with no date" in said) == ({made: (True, 15)}, True)
    assert server.client.delete(f"/predictions/{made}/outcome").json()["counts_as"] == "nothing"
    assert exported(server)[1] == {}


def test_a_visit_is_its_last_prediction_before_the_event(monthly):
    server = monthly()
    made = [predicted(server, "P", f"2025-03-0{day}T12:00", encounter_id="V") for day in (1, 3, 7)]
    lines = [("V", "no", "2025-03-04"), ("V", "yes", "2025-03-05")]
    import_outcomes(server, [("encounter_id", "outcome", "date"), *lines])
    assert exported(server)[1] == {made[1]: (True, 2)}


def test_a_patients_later_lines_never_undo_an_event(monthly):
    server = monthly()
    made = [predicted(server, patient) for patient in "AB"]

    def file(*lines, check=True):
        lines = [("patient_id", "outcome", "date"), *lines]
        return import_outcomes(server, lines, "--competing", "died", check=check)

    file(("A", "yes", "2025-03-06"), ("B", "no", "2025-03-21"))
    later = [("A", "yes", "2025-03-20"), ("A", "died", "2025-03-25"), ("B", "no", "2025-03-11")]
    for lines in (later, later[1:], [("A", "yes", "2025-06-01")]):
        assert "0 new, 0 corrected" in file(*lines)
    assert "No row gave" in file(("A", "no", "2025-06-01"), check=False)
    assert exported(server)[1] == {made[0]: (True, 5), made[1]: (None, 20)}
    assert "1 corrected" in file(("B", "Died", "2025-03-25"))
    assert exported(server)[1][made[1]][0] is False
    assert server.get(f"/predictions/{made[1]}").json()["outcome_history"][-1]["competing"]


def test_the_horizon_is_that_of_the_version_that_answered(monthly, models):
    weekly = cohorts.another_version(models, "weekly", horizon_days=7)
    server = monthly()
    made = [predicted(server, version, version=version) for version in ("monthly", "weekly")]
    shutil.rmtree(weekly)
    # As an earlier release logged it.
    older = "response = json_remove(response, '$.horizon_days') WHERE version = 'monthly'"
    query(server.database_url, f"UPDATE predictions SET {older}")
    answers = [put(server, key, True, observed_at="2025-03-11").json() for key in made]
    assert [answer["counts_as"] for answer in answers] == ["event", "no_event"]
    assert exported(server)[1] == {made[0]: (True, 10), made[1]: (False, 7)}
