"""Rules of time, status, units and age, which hold for models of tables and of histories alike."""

from copy import copy
from datetime import UTC, datetime

import polars as pl
import pytest

from aminet.codes import BIRTH
from aminet.events import read_events
from aminet.fhir.bundles import items_in, posted
from aminet.fhir.identity import Record
from aminet.findings.encoder import Encoder
from service.ehr.cds.queries import queries_of
from service.ehr.charting import charted
from tests.service.ehr.test_chart import mapped, model  # noqa: F401
from tests.service.ehr.test_events import ASTHMA, EARLY, LATE, act, stated
from tests.service.ehr.test_timeline import HEART_FAILURE, concept
from tests.support.records import (
    bundle,
    condition,
    measured,
    medication,
    observation,
    person,
)
from tests.support.times import time_text, times_in
from training.options import FitOptions
from training.sources.history import find_sources
from training.sources.source import Problems
from training.sources.times import TimeReader
from training.synthetic import CREATININE

NOW = datetime(2026, 10, 5, 12, tzinfo=UTC)
UNITS = {"mg/L": 10, "umol/L": 1000}  # In one of the model's own.


class Reader:
    """A model, with a symptom and a laboratory test that it knows."""

    def __init__(self, trained, symptom, test, units):
        self.model, self.symptom, self.test, self.units = trained, symptom, test, units

    def chart(self, *resources, as_of=NOW, **patient):
        record = Record(items_in(posted(bundle(person(**patient), *resources)).bundle))
        return charted(record, self.model, NOW, as_of)

    def findings(self, *resources, **more):
        found = self.chart(*resources, **more).findings
        return {name.casefold(): value for name, value in found.items()}

    def counts(self, resource, **more):
        found = self.findings(resource, **more)
        return found.get("cough") is True or found.get("heart failure") is True

    def result(self, value, when=None, **fields):
        return measured(self.test, value, self.units[0], when, **fields)

    def latest(self, *resources):
        found = self.findings(*resources)
        return found.get("sodium") or found.get("creatinine, last")


@pytest.fixture
def table(model):  # noqa: F811
    lenient = copy(model)  # Its sodium takes the same small numbers as the history's creatinine.
    lenient.encoder = Encoder(model.manifest.vocabulary, doubts=False)
    return Reader(lenient, "cough", "sodium", ("mmol/L", "umol/L"))


@pytest.fixture
def history(dated):
    return Reader(dated, concept(HEART_FAILURE), concept(CREATININE), ("mg/dL", "mg/L"))


@pytest.fixture(params=["table", "history"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("born", "day", "age"),
    [
        ("1961", (10, 5), 65),
        ("1961", (7, 1), 65),
        ("1961", (6, 30), 64),
        ("1961-10", (10, 15), 65),
        ("1961-10", (10, 14), 64),
        ("1896-10-05", (10, 5), 130),
    ],
)
def test_a_partial_birth_date_is_its_midpoint(either, born, day, age):
    assert either.findings(birthDate=born, as_of=datetime(2026, *day, tzinfo=UTC))["age"] == age


@pytest.mark.parametrize("born", ["1850", "1895-10-05", "0001-01-01", "2026-10-06"])
def test_an_impossible_age_is_left_out_with_a_warning(either, born):
    assert "age" not in either.findings(birthDate=born)
    chart = either.chart(birthDate=born)
    assert "a birth date that cannot be right" in " ".join(chart.remarks)
    assert BIRTH not in str(chart.request())


def test_events_give_the_same_age_and_leave_out_one_of_175(dated):
    def answer(born):
        events = [{"time": born, "code": BIRTH}, {"time": "2026-09-01", "code": HEART_FAILURE}]
        assert time_text(read_events(events)[0].time) == f"{born}-07-01"
        assert ("Age", "value", 2026 - int(born)) in dated.encoder.event_statements(events, NOW)[0]
        warnings = dated.predict(events=events, as_of=NOW)["warnings"]
        return [each["code"] for each in warnings if each.get("finding") == "Age"]

    assert (answer("1961"), answer("1851")) == ([], ["unusable_event", "missing_value"])


@pytest.mark.parametrize(
    "files",
    [
        {"events.csv": f"subject_id,time,code\n1,1961,{BIRTH}\n1,1990,asthma\n"},
        {
            "person.csv": "person_id,gender_concept_id,year_of_birth\n1,8507,1961\n",
            "concept.csv": "concept_id,concept_name,vocabulary_id,concept_code\n5,Flu,SNOMED,1\n",
            "condition_occurrence.csv": "person_id,condition_concept_id,condition_start_date\n"
            "1,5,1990\n",
        },
    ],
)
def test_training_takes_the_same_midpoint_for_a_birth_alone(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (form,), _ = find_sources(
        [tmp_path], FitOptions(), tmp_path, Problems(), lambda _: False, TimeReader(None)
    )
    times = pl.concat(form.events(), how="diagonal")
    assert set(times_in(times)) - {None} == {"1961-07-01", "1990-12-31"}


def test_a_gender_that_is_not_fhir_s_is_named_and_not_guessed(either):
    assert list(either.chart(gender="F").left_out["not one of FHIR's codes"]) == ["gender"]


def test_a_result_with_only_a_date_is_that_day_s_last(either):
    timed, dated = either.result(3, "2026-10-01T23:00:00Z"), either.result(2, "2026-10-01")
    assert either.latest(timed, dated) == either.latest(dated, timed) == 2


def test_an_entry_of_the_as_of_day_with_no_time_is_named(either):
    chart = either.chart(condition(either.symptom, recordedDate="2026-10-05"))
    assert len(chart.left_out["dated that day, with no time"]) == 1
    chart = either.chart(condition(either.symptom, recordedDate="2026-10-06"))
    assert (chart.left_out, +chart.passed_over) == ({}, {"later than the as-of time": 1})


def test_an_unreadable_date_does_not_hide_a_later_one(either):
    assert not either.counts(condition(either.symptom, onsetDateTime="soon", recordedDate="2027"))


@pytest.mark.parametrize(
    "time",
    [
        lambda at: {"effectiveInstant": at},
        lambda at: {"effectivePeriod": {"start": at}},
        lambda at: {"effectiveTiming": {"repeat": {"boundsPeriod": {"start": EARLY, "end": at}}}},
        lambda at: {"effectiveTiming": {"event": [at, EARLY]}},
        lambda at: {"issued": at},
    ],
)
def test_each_way_to_date_a_result(either, time):
    assert either.latest(either.result(2, **time("2026-10-05T12:00:00Z"))) == 2
    assert either.latest(either.result(2, **time("2026-10-05T12:00:01Z"))) is None


def test_with_no_as_of_a_table_allows_a_day_for_time_zones(table):
    for when, counts in (("2026-10-06T12:00:00Z", True), ("2026-10-06T12:00:01Z", False)):
        assert table.counts(condition("cough", recordedDate=when), as_of=None) == counts


def test_an_undated_entry_counts_with_a_warning_only_for_a_table(table, history):
    assert table.counts(condition("cough"))
    assert "no date" in " ".join(table.chart(condition("cough")).remarks)
    assert not table.chart(condition("cough", recordedDate=EARLY)).remarks
    old = condition(history.symptom, onsetDateTime=EARLY, recordedDate="soon")
    assert "no date that can be read" in history.chart(old).left_out
    assert "no date" not in " ".join(history.chart(condition(history.symptom)).remarks)


@pytest.mark.parametrize(("end", "is_ongoing"), [("12:00:00", False), ("12:00:01", True)])
def test_what_has_ended_counts_only_in_a_history(table, history, end, is_ongoing):
    period = {"start": "2026-09-01", "end": f"2026-10-05T{end}Z"}
    for reader, counts in ((table, is_ongoing), (history, True)):
        abated = {"onsetDateTime": period["start"], "abatementDateTime": period["end"]}
        assert reader.counts(condition(reader.symptom, **abated)) == counts
        stopped = medication(reader.symptom, status="stopped", effectivePeriod=period)
        assert reader.counts(stopped) == counts


def test_statuses_that_count_and_that_do_not(either):
    def counts(make, *statuses, **fields):
        dates = dict.fromkeys(("recordedDate", "effectiveDateTime"), "2026-09-01")
        return either.counts(make(either.symptom, *statuses, **dates, **fields))

    assert all(counts(condition, None, each) for each in ("active", "recurrence", "relapse"))
    assert not counts(condition, None, "something-new")
    assert all(counts(observation, status=s, valueBoolean=True) for s in ("amended", "corrected"))
    assert counts(medication, intent="order")
    assert not any(counts(medication, intent=each) for each in ("proposal", "option"))
    assert not counts(medication, status="unknown")


def test_a_refuted_condition_is_a_denial_even_if_inactive(table):
    assert table.findings(condition("cough", "refuted", "inactive"))["cough"] is False


def test_a_status_that_is_not_understood_is_not_repeated(either):
    chart = either.chart(either.result(2, "2026-09-01", status="Ann says no"))
    assert list(chart.left_out) == ["status not understood"]


def test_a_dose_counts_once_it_is_recorded():
    dose = act("Immunization", vaccineCode=ASTHMA, occurrenceDateTime=EARLY, recorded=LATE)
    assert time_text(stated(dose)[0].event.time) == LATE


def test_a_ucum_code_outranks_the_unit_s_label_and_a_conversion_is_named(either):
    own, smaller = either.units
    result = measured(either.test, 2 * UNITS[smaller], smaller, "2026-09-01")
    result["valueQuantity"]["unit"] = own
    assert either.latest(result) == 2
    assert [each.endswith(f"to {own}") for each in either.chart(result).converted] == [True]
    result["valueQuantity"]["system"] = "urn:local"
    assert (either.latest(result), either.chart(result).converted) == (2 * UNITS[smaller], [])


@pytest.mark.parametrize("change", [{"unit": "mo"}, {"knots": [0.0, 30_000.0]}])
def test_an_age_in_months_or_days_is_not_given_years(table, monkeypatch, change):
    finding = table.model.encoder.finding
    other = finding("age").model_copy(update=change)
    monkeypatch.setattr(table.model.encoder, "finding", lambda n: other if n == "age" else None)
    assert "the model's age is not a number of years" in table.chart().left_out


def test_a_death_is_noted_from_its_time_and_is_no_event(either):
    assert either.chart(deceasedDateTime="2026-10-05T12:00:00Z").is_deceased
    assert not either.chart(deceasedDateTime="2026-10-05T12:00:01Z").is_deceased
    assert "DEATH" not in str(either.chart(deceasedDateTime="2026-01-01").request())


def test_a_newborn_is_0_though_the_midpoint_of_their_month_is_ahead(table, history):
    assert table.findings(birthDate="2026-10")["age"] == 0
    assert BIRTH not in str(history.chart(birthDate="2026-10").request())


def test_a_history_is_scored_as_of_the_time_it_was_read(history):
    assert history.chart(as_of=None).request()["as_of"] == NOW.isoformat()


def test_a_history_cites_its_latest_result(history):
    results = [history.result(2, f"2026-0{month}-01", id=str(month)) for month in (5, 9, 7)]
    assert history.chart(*results).sources == {"Creatinine": ["Observation/9"]}


def test_a_value_with_a_reason_for_its_absence_does_not_count(either):
    assert either.latest(either.result(2, "2026-09-01", dataAbsentReason={"text": "Lost"})) is None


def test_the_gravest_of_two_statuses_holds(table):
    def both(*codes):
        return {"coding": [{"code": each} for each in codes]}

    mistaken = both("confirmed", "entered-in-error")
    assert not table.counts(condition("cough", verificationStatus=mistaken))
    assert not table.counts(condition("cough", clinicalStatus=both("active", "resolved")))


def test_only_a_history_reads_visits(table, history):
    for reader, code in ((table, {"text": "cough"}), (history, history.symptom)):
        visit = act("Encounter", type=[code], status="finished", period={"start": "2026-09-01"})
        assert reader.counts(visit) == (reader is history)


def test_a_unit_may_be_only_a_code_and_a_history_assumes_a_missing_one(history):
    result = history.result(20, "2026-09-01") | {"valueQuantity": {"value": 20, "code": "mg/L"}}
    assert history.latest(result) == 2
    bare = measured(history.test, 2, None, "2026-09-01")
    assert (history.latest(bare), history.chart(bare).converted) == (2, [])


def test_a_table_takes_no_unit_where_it_states_none(table):
    assert (
        "the model does not state its unit" in table.chart(measured("admissions", 2, "d")).left_out
    )
    assert table.counts(measured("cough", 1, None))
    assert not table.counts(measured("cough", 1, "d"))


def test_a_search_by_date_comes_with_one_for_results_that_have_none(dated):
    searches = " ".join(each.template for each in queries_of(dated.manifest, NOW.date()))
    assert "date=ge2025-10-03" in searches
    assert "date:missing=true" in searches
