"""Resources as dated events, and the files that hold them."""

import gzip
import json
from types import SimpleNamespace

import polars as pl
import pytest

from aminet.codes import BIRTH, DEATH, GENDER, SYSTEMS
from aminet.fhir.bundles import items_in, posted
from aminet.fhir.codes import LeftOutError
from aminet.fhir.facts import as_event, code_of, facts_in, kinds_read
from aminet.fhir.identity import Record
from aminet.findings.vocabulary import FhirPolicy
from aminet.time import UTC_CLOCK
from tests.support.records import (
    SNOMED,
    THEIRS,
    bundle,
    coded,
    condition,
    measured,
    medication,
    observation,
    person,
)
from tests.support.times import time_text, times_in
from training.cohort.cohort import read_cohort
from training.options import FitOptions
from training.sources.history import find_sources
from training.sources.source import CONTACT, Problems
from training.sources.times import TimeReader

LOINC, RXNORM, ICD = SYSTEMS["LOINC"], SYSTEMS["RxNorm"], SYSTEMS["ICD10"]
ASTHMA, DRUG = coded("195967001", display="Asthma"), coded("29046", RXNORM)
EARLY, LATE = "2020-03-01", "2021-05-06T07:08:09+00:00"


def stated(*resources, knows=lambda _: False, **policy):
    record = Record(items_in(posted(bundle(person(), *resources)).bundle))
    policy, found = FhirPolicy(**policy), []
    items = [item for item in record.items if item.kind in kinds_read(policy, is_history=True)]
    for fact in (each for item in items for each in facts_in(item, record, policy, UTC_CLOCK)):
        try:
            event, answer = as_event(fact, code_of(fact, knows)[0])
            found.append(SimpleNamespace(event=event, answer=answer, void=None))
        except LeftOutError as reason:
            found.append(SimpleNamespace(void=str(reason)))
    return found


def act(kind, **fields):
    return {"resourceType": kind, "subject": THEIRS} | fields


@pytest.mark.parametrize(
    ("resource", "time"),
    [
        (condition(ASTHMA, onsetDateTime=EARLY, recordedDate=LATE), LATE),
        (condition(ASTHMA, onsetPeriod={"start": LATE}, recordedDate=EARLY), LATE),
        (condition(ASTHMA, onsetDateTime="2020-02"), "2020-02-29"),
        (condition(ASTHMA, None, "resolved", onsetDateTime=EARLY, abatementDateTime=LATE), EARLY),
        (measured(ASTHMA, 1, None, EARLY, issued=LATE), LATE),
        (measured(ASTHMA, 1, None, effectivePeriod={"start": EARLY, "end": LATE}), LATE),
        (medication(DRUG, "MedicationRequest", status="stopped", authoredOn=EARLY), EARLY),
        (
            medication(DRUG, status="completed", effectivePeriod={"start": EARLY, "end": LATE}),
            EARLY,
        ),
        (medication(DRUG, effectiveDateTime=EARLY, dateAsserted=LATE), LATE),
        (act("Procedure", code=ASTHMA, performedPeriod={"start": EARLY, "end": LATE}), EARLY),
        (act("Encounter", type=[ASTHMA], status="in-progress", period={"start": EARLY}), EARLY),
        (act("Immunization", vaccineCode=DRUG, status="completed", occurrenceDateTime=LATE), LATE),
    ],
)
def test_an_event_is_dated_when_it_was_known(resource, time):
    (found,) = stated(resource)
    assert (found.void, time_text(found.event.time)) == (None, time)


@pytest.mark.parametrize(
    ("resource", "why"),
    [
        (condition(ASTHMA), "no date"),
        (condition(ASTHMA, onsetDateTime=EARLY, recordedDate="soon"), "no date"),
        (condition(ASTHMA, "entered-in-error", onsetDateTime=EARLY), "entered-in-error"),
        (condition(ASTHMA, "provisional", onsetDateTime=EARLY), "provisional"),
        (condition("Age", onsetDateTime=EARLY), "no code"),
        (observation(ASTHMA, effectiveDateTime=EARLY, valueRange={}), "no result"),
        (medication(DRUG, status="not-taken", effectiveDateTime=EARLY), "not-taken"),
        (act("Procedure", code=ASTHMA, status="not-done", performedDateTime=EARLY), "not-done"),
        (act("Encounter", type=[ASTHMA], status="planned", period={"start": EARLY}), "planned"),
    ],
)
def test_what_does_not_count_says_why(resource, why):
    assert why in stated(resource)[0].void


def test_the_policy_decides_on_a_doubt():
    doubtful = condition(ASTHMA, "provisional", onsetDateTime=EARLY)
    assert stated(doubtful, conditions=["provisional"])[0].void is None
    assert not stated(doubtful, resources=["Observation"])


def test_values_components_and_denials():
    parts = [
        {"code": coded("a", LOINC), "valueQuantity": {"value": 120, "unit": "mm[Hg]"}},
        {"code": coded("b", LOINC), "valueCodeableConcept": coded("8517006", display="Ex-smoker")},
        {"code": coded("c", LOINC), "valueCodeableConcept": coded("260385009")},
        {"code": coded("d", LOINC), "valueString": "1"},
    ]
    panel = observation(coded("panel", LOINC), effectiveDateTime=EARLY, component=parts)
    found = stated(panel, condition(ASTHMA, "refuted", recordedDate=EARLY))
    assert [(*each.event[1:], each.answer) for each in found if each.event.code] == [
        (f"{LOINC}|a", 120, "mm[Hg]", None),
        (f"{LOINC}|b", f"{SNOMED}|8517006", None, "Ex-smoker"),
        (f"{LOINC}|c", False, None, None),
        (f"{LOINC}|d", "1", None, None),
        (f"{SNOMED}|195967001", False, None, None),
    ]


def test_the_widest_system_is_preferred_unless_only_another_is_known():
    codings = [{"system": s, "code": "1"} for s in ("urn:local", ICD, SNOMED)]
    both = condition({"coding": codings}, onsetDateTime=EARLY)
    assert stated(both)[0].event.code == f"{SNOMED}|1"
    assert stated(both, knows=lambda code: SNOMED not in code)[0].event.code == f"{ICD}|1"


def read(folder):
    problems = Problems()
    (form,), _ = find_sources(
        [folder], FitOptions(), folder, problems, lambda _: False, TimeReader(None)
    )
    events = pl.concat(form.events())
    rows = set(zip(events["subject"], times_in(events), events["code"], strict=True))
    return rows, " ".join(problems.notes())


def lines(*resources):
    return "".join(json.dumps(each) + "\n" for each in resources)


def test_bulk_files_and_bundles_give_the_same_events(tmp_path):
    def record(patient, drug):
        about = {"subject": {"reference": patient}}
        order = {"authoredOn": EARLY, "medicationReference": {"reference": drug}}
        return [
            condition(ASTHMA, onsetDateTime=EARLY, **about),
            act("MedicationRequest", status="active", **order, **about),
            act("Encounter", period={"start": EARLY, "end": LATE}, **about),
            {"resourceType": "Medication", "id": "m1", "code": DRUG},
            person(birthDate="1960", deceasedDateTime="2022-01-01"),
        ]

    for name in ("bulk", "bundles"):
        (tmp_path / name).mkdir()
    server = "https://ehr.invalid/r4"
    first, *rest = record(f"{server}/Patient/p1/_history/2", f"{server}/Medication/m1")
    (tmp_path / "bulk" / "a.ndjson.gz").write_bytes(gzip.compress(lines(first).encode()))
    (tmp_path / "bulk" / "b.ndjson").write_text(lines(*rest), encoding="utf-8-sig")
    whole = bundle(*record("urn:uuid:4", "urn:uuid:3"))
    for number, entry in enumerate(whole["entry"]):
        entry["fullUrl"] = f"urn:uuid:{number}"
    (tmp_path / "bundles" / "p1.json").write_text(json.dumps(whole, indent=2))
    expected = {
        (None, f"{GENDER}|male"),
        ("1960-07-01", BIRTH),
        ("2022-01-01", DEATH),
        (EARLY, f"{SNOMED}|195967001"),
        (EARLY, f"{RXNORM}|29046"),
        *((time, CONTACT) for time in (None, EARLY, LATE)),
    }
    for name in ("bulk", "bundles"):
        assert read(tmp_path / name) == ({("p1", *each) for each in expected}, "")


def test_faults_are_counted_with_their_file_and_line(tmp_path):
    good = condition(ASTHMA, onsetDateTime=EARLY)
    faulty = [
        good | {"subject": {"reference": "Patient/p9"}},
        good | {"code": 7},
        condition(ASTHMA),
    ]
    text = lines(person()) + '{"resourceType": "Cond\n\n' + lines(*faulty, good)
    (tmp_path / "all.ndjson").write_text(text)
    rows, notes = read(tmp_path)
    assert ("p1", EARLY, f"{SNOMED}|195967001") in rows
    for what, line in (("not JSON", 2), ("no Patient in the files", 4), ("not valid FHIR", 5)):
        assert (
            f"{what}, and were left out. The first is {tmp_path}/all.ndjson, line {line}" in notes
        )
    assert "Condition.code" in notes
    assert "1 entries in Condition resources do not count (no date that can be read)" in notes


def test_a_merged_patient_is_one_subject(tmp_path):
    link = {"type": "replaced-by", "other": {"reference": "Patient/p2"}}
    old, new = person(link=[link], gender="female"), person(id="p2")
    (tmp_path / "all.ndjson").write_text(lines(condition(ASTHMA, onsetDateTime=EARLY), old, new))
    rows, _ = read(tmp_path)
    assert {who for who, *_ in rows} == {"p2"}
    assert {code for *_, code in rows} == {CONTACT, BIRTH, f"{GENDER}|male", f"{SNOMED}|195967001"}


def test_a_study_finds_its_codes_among_any_coding(tmp_path):
    resources = []
    for number in range(60):
        about = {"subject": {"reference": f"Patient/{number}"}}
        both = {"coding": [*ASTHMA["coding"], {"system": ICD, "code": "J45"}]}
        resources += [
            person(id=str(number), birthDate=f"{1940 + number}-01-01"),
            medication(DRUG, "MedicationRequest", authoredOn=EARLY, **about),
            act("Encounter", period={"start": "2023-01-01"}, **about),
            *[condition(both, onsetDateTime="2019-12-01", **about)] * (number % 2),
            *[condition(both, onsetDateTime="2020-06-01", **about)] * (number % 3 == 0),
        ]
    (tmp_path / "all.ndjson").write_text(lines(*resources))
    study = {"index": {"codes": [f"{RXNORM}|29046"]}, "outcome": {"codes": [f"{ICD}|J45"]}}
    cohort = read_cohort([tmp_path / "all.ndjson"], FitOptions(horizon_days=365, **study))
    assert cohort.table.records["label"].to_list().count("outcome") == 20
    (asthma,) = (each for each in cohort.blank.history.concepts if each.name == "Asthma")
    assert (asthma.codes, asthma.resources) == ([f"{SNOMED}|195967001"], ["Condition"])
