"""The many ways in which real systems say one thing. Each must give the same risk."""

import json
from datetime import date, timedelta

import pytest

from aminet.fhir.codes import LeftOutError
from aminet.fhir.facts import Fact
from aminet.fhir.resources import MAX_PARTS, CodeableConcept
from aminet.findings.encoder import Encoder
from service.ehr.charting.chart import MOST_LOGGED
from service.ehr.charting.table import value_of
from service.monitoring.drift import FEWEST_PATIENTS
from tests.service.ehr.test_cds import HIGH, ISSUER, cards
from tests.service.ehr.test_chart import chart_of, findings_in, mapped, model  # noqa: F401
from tests.service.ehr.test_fhir import RECORD, ROUTE, code_of, valid
from tests.support.records import (
    AGE,
    SNOMED,
    bundle,
    coded,
    condition,
    measured,
    observation,
    patient_view,
    person,
)
from tests.support.traffic import watched

LOINC, HL7 = "http://loinc.org", "http://terminology.hl7.org/CodeSystem/"
POLYURIA, THIRST = coded("28442001"), condition(coded("17173007"))
SYMPTOM, ASSERTION = coded("75325-1", LOINC), coded("ASSERTION", HL7 + "v3-ActCode")
CDS = "/cds-services/diabetes"
OLD = {"reference": "Patient/old"}


def answered(code, system=SNOMED, **more):
    return observation(POLYURIA, valueCodeableConcept=coded(code, system, **more))


def asserted(code=SYMPTOM, **fields):
    return observation(code, **{"valueCodeableConcept": POLYURIA} | fields)


def part(code, value):
    return [{"code": code, "valueCodeableConcept": value}]


def link(kind, other):
    return [{"type": kind, "other": {"reference": f"Patient/{other}"}}]


def timed(value, **timing):
    return observation(POLYURIA, valueBoolean=value, effectiveTiming=timing)


def interpreted(code):
    return {"interpretation": [coded(code, HL7 + "v3-ObservationInterpretation")]}


LONG_AGO, EARLIER, LATER = (f"{date.today() - timedelta(days)}" for days in (900, 200, 100))
EARLIER_YES = observation(POLYURIA, valueBoolean=True, effectiveDateTime=EARLIER)
SAYINGS = {
    True: [
        *([answered(c)] for c in ("410515003", "52101004", "373066001", "10828004", "260373001")),
        [answered("LA33-6", LOINC)],
        [answered("Y", HL7 + "v2-0136")],
        [answered("0", "urn:local", display="Yes")],
        [asserted()],
        [asserted(ASSERTION)],
        [observation("Review", component=part(SYMPTOM, POLYURIA))],
        [observation(POLYURIA, **interpreted("POS"))],
        [condition(coded("28442001", "urn:oid:2.16.840.1.113883.6.96"))],
        [asserted(valueCodeableConcept=None, valueString="Polyuria")],
        [asserted(component=part({"text": "Severity"}, {"text": "Mild"}))],
        [EARLIER_YES, timed(False, event=[LONG_AGO])],
    ],
    False: [
        [asserted(valueCodeableConcept=POLYURIA | {"text": "No polyuria"})],
        *([answered(c)] for c in ("410516002", "2667000", "373067005", "260385009", "260415000")),
        [answered("LA32-8", LOINC)],
        [answered("1", "urn:local", display="No")],
        [asserted(**interpreted("NEG"))],
        [observation(POLYURIA, **interpreted("NEG"))],
        [observation("Review", component=part(SYMPTOM, POLYURIA), **interpreted("NEG"))],
        [asserted(component=part(coded("408729009"), coded("410516002")))],
        [asserted(extension=[{"url": "urn:x/symptom-absent", "valueBoolean": True}])],
        [asserted(meta={"profile": ["urn:x/SymptomAbsentObservation"]})],
        [EARLIER_YES, timed(False, event=[LONG_AGO, LATER])],
        [EARLIER_YES, timed(False, repeat={"boundsPeriod": {"start": LATER}})],
        [asserted(effectiveDateTime=EARLIER[:7]), timed(False, event=[LATER[:7]])],
    ],
    None: [
        [answered("1", "urn:local")],
        [answered("1", "urn:local", display="1")],
        [answered("373066001", "urn:local")],
        [answered("373066001", display="No")],
        [asserted(status="entered-in-error")],
        [asserted(**interpreted("N"))],
        [observation("Review", component=part(SYMPTOM, POLYURIA) * 2, **interpreted("NEG"))],
        [condition(coded("28442001", "urn:local"))],
        [asserted(modifierExtension=[{"url": "urn:negated", "valueBoolean": True}])],
        [asserted(component=part(coded("408729009"), coded("410590009")))],
        [asserted(component=part(coded("7", "urn:local"), coded("2667000")))],
        [asserted({"text": "Family history"})],
    ],
}


def risk_with(demos, *more):
    values = {"age": AGE, "sex": "male"}
    asked = {"symptoms": ["polydipsia", *more], "values": values}
    return pytest.approx(demos.post("/predict", json=asked).json()["probability"], abs=1e-6)


def logged(server, record, **more):
    return server.get(f"/predictions/{valid(server.post(ROUTE, json=record, **more)).id}").json()


@pytest.mark.parametrize("meaning", SAYINGS)
def test_each_way_to_say_present_absent_or_neither(demos, meaning):
    expected = risk_with(demos, *["polyuria"] * bool(meaning))
    for resources in SAYINGS[meaning]:
        found = logged(demos, bundle(person(), THIRST, *resources))
        assert found["probability"] == expected, resources
        assert ("Polyuria" in found["request"].get("absent", ())) == (meaning is False), resources


def test_a_category_is_read_by_its_words_before_its_local_code(model):  # noqa: F811
    sex = observation("sex", valueCodeableConcept=coded("male", "urn:local", display="Female"))
    assert chart_of(model, bundle(sex)).findings == {"sex": "female"}


def test_a_local_code_is_not_taken_for_the_training_table_s(model):  # noqa: F811
    vocabulary = model.manifest.vocabulary.model_copy(update={"codes": {"sex": {"1": "male"}}})
    encoder = Encoder(vocabulary)
    fact = Fact(
        None, CodeableConcept(), None, CodeableConcept(**coded("1", "urn:local", display="Mujer"))
    )
    assert encoder.read(("sex", "value", "1")).meaning == "male"
    with pytest.raises(LeftOutError):
        value_of(fact, encoder.finding("sex"), encoder)


def test_a_quantity_is_converted_and_the_answer_says_so(model):  # noqa: F811
    chart = chart_of(model, bundle(person(), measured("sodium", 0.133, "mol/L")))
    assert (chart.findings["sodium"], chart.converted) == (133, ["sodium, to mmol/L"])
    assert findings_in(model, measured("sodium", 133, "MMOL/L")) == {"sodium": 133}


def test_a_merged_patient_s_old_ids_are_theirs(demos):
    old, new = person(id="old", gender="female"), person(link=link("replaces", "old"))
    older = person(id="old", link=link("replaces", "first"))
    for patients, subject in (
        ([new], OLD),
        ([old, new], OLD),
        ([old | {"link": link("replaced-by", "p1")}, person()], OLD),
        ([older, new], {"reference": "Patient/first/_history/2"}),
    ):
        found = logged(demos, bundle(*patients, THIRST, condition(POLYURIA, subject=subject)))
        assert found["probability"] == risk_with(demos, "polyuria")
        assert found["request"]["patient_id"] == "p1"
    assert cards(demos, patient_view(new, condition(POLYURIA, subject=OLD)), CDS)
    for patients in ([person(link=link("seealso", "old"))], [new, person(id="p2")]):
        record = bundle(*patients, condition(POLYURIA, subject=OLD))
        assert code_of(demos.post(ROUTE, json=record)) == "mixed_patients"


def test_every_prefetch_key_is_read(demos):
    def call(**more):
        plain = patient_view(person(), THIRST)
        return plain | {"prefetch": plain["prefetch"] | more}

    others = {"user": {"resourceType": "Practitioner"}, "again": person(active=True), "none": None}
    paged = bundle(EARLIER_YES, link=[{"relation": "next", "url": "x"}])
    for vitals in (bundle(EARLIER_YES, type="searchset"), EARLIER_YES, paged):
        (card,) = cards(demos, call(vitals=vitals, **others), CDS)
        found = demos.get(f"/predictions/{card['uuid']}").json()
        assert found["probability"] == risk_with(demos, "polyuria")
        assert ("may be missing" in card["detail"]) == (vitals is paged)
    (card,) = cards(demos, call(labs={"resourceType": "OperationOutcome"}), CDS)
    assert "'labs' failed" in card["detail"]
    stranger = call(vitals=EARLIER_YES | {"subject": OLD})
    assert demos.post(CDS, json=stranger).json()["code"] == "mixed_patients"


def test_data_that_is_withheld_is_no_failed_search(server):
    issue = {"severity": "warning", "code": "suppressed"}
    found = bundle(condition("insomnia"), {"resourceType": "OperationOutcome", "issue": [issue]})
    (card,) = cards(server, HIGH | {"prefetch": HIGH["prefetch"] | {"Condition": found}})
    assert "withheld" in card["detail"]


def test_a_record_of_denials_alone_is_scored(server):
    denials = condition("insomnia", "refuted"), observation("cough", valueBoolean=False)
    asked = {"absent": ["insomnia", "cough"], "values": {"age": AGE, "sex": "male"}}
    expected = server.post("/predict", json=asked).json()["probability"]
    assert logged(server, bundle(person(), *denials))["probability"] == pytest.approx(expected)
    assert cards(server, patient_view(person(), *denials))
    alone = server.post("/predict", json={"absent": asked["absent"]}).json()["probability"]
    assert logged(server, bundle(*denials))["probability"] == pytest.approx(alone)


def test_an_observation_of_too_many_parts_is_refused_by_name(server):
    huge = observation("panel", component=[{}] * (MAX_PARTS + 1))
    response = server.post(ROUTE, json=bundle(person(), condition("insomnia"), huge))
    assert code_of(response) == "invalid_request"
    assert "component: List should have at most 1000" in response.text


def test_parameters_may_name_the_model(server):
    def wrapped(*pairs):
        named = [{"name": name, "valueString": value} for name, value in pairs]
        record = {"name": "record", "resource": bundle(person(), condition("fever"))}
        return {"resourceType": "Parameters", "parameter": [*named, record]}

    wanted = ("model", "diagnosis")
    found = logged(server, wrapped(wanted))
    assert found["model"] == "diagnosis"
    assert logged(server, wrapped(wanted, ("version", found["version"])), params=[wanted])
    assert server.post(ROUTE, json=wrapped(wanted, ("version", "v0"))).status_code == 404
    for body in (wrapped(wanted), wrapped(("modle", "trial")), wrapped(*[("model", "trial")] * 2)):
        assert (
            code_of(server.post(ROUTE, json=body, params={"model": "trial"})) == "invalid_request"
        )


def test_cards_have_a_fixed_topic_and_override_reasons_are_stored(server):
    (first,), (card,) = cards(server, HIGH), cards(server, HIGH)
    assert card["source"]["topic"] == first["source"]["topic"]
    assert card["source"]["topic"]["code"].isalnum()
    reason = {"system": "urn:local", "code": "seen"}
    shapes = [{"reason": reason, "userComment": "Today"}, [{"reason": reason}], [reason]]
    reaction = {"card": card["uuid"], "outcome": "overridden", "outcomeTimestamp": "2026-03-01"}
    feedback = [reaction | {"overrideReasons": shape} for shape in shapes]
    server.post("/cds-services/trial/feedback", json={"feedback": feedback}).raise_for_status()
    stored = server.get(f"/predictions/{card['uuid']}").json()["feedback"]
    assert all(shape in [each["overrideReasons"] for each in stored] for shape in shapes)


def test_a_listed_origin_may_call_the_hooks_alone_or_is_told_what_to_set(serve):
    server = serve(cds_origins=ISSUER)
    page = {"Origin": ISSUER, "Authorization": "Bearer its.own.jwt"}
    response = server.post("/cds-services/trial", json=HIGH, headers=page)
    assert response.json()["cards"]
    assert response.headers["access-control-allow-origin"] == ISSUER
    assert server.predict(headers=page).status_code == 403
    for changed in ({"Origin": ISSUER + ":8443"}, {"Host": "elsewhere.example.org"}):
        assert server.get("/cds-services", headers=page | changed).status_code == 403
    server.key("ehr", "predict")
    assert "AMINET_CDS_CLIENTS" in server.get("/cds-services", headers=page).json()["detail"]


def test_unknown_codes_reach_the_log_drift_and_the_export_and_change_no_answer(serve, tmp_path):
    server, potassium = serve(monitoring_seconds=0.1), coded("2823-3", LOINC)
    unknown = [
        condition(coded("386661006", display="Fever")),
        condition(coded("25064002"), "refuted"),
        condition(coded("422587007"), "entered-in-error"),
        measured(potassium, 5.9, "mmol/L", "2020"),
        measured(potassium, 4.1, "mmol/L", "2024"),
        observation("Address", valueString="1 Mock Lane"),
        observation("Note", valueCodeableConcept=coded("7", display="words " * 20)),
        *(condition("zoster", status) for status in ("confirmed", "refuted")),
    ]
    record = RECORD | {"entry": RECORD["entry"] + bundle(*unknown)["entry"]}
    plain, full = (valid(server.post(ROUTE, json=each)) for each in (RECORD, record))
    assert full.prediction[0].as_json() == plain.prediction[0].as_json()
    assert [note.text for note in full.note[:-1]] == [note.text for note in plain.note[:-1]]
    drift = watched(server, "trial")["drift"]
    assert f"{SNOMED}|386661006" in [each["name"] for each in drift["unknown_names"]]
    server.client.put(f"/predictions/{full.id}/outcome", json={"outcome": True}).raise_for_status()
    server.command("export", "trial", "--out", "out.jsonl")
    row = json.loads((tmp_path / "out.jsonl").read_text())
    assert set(row["symptoms"]) == {"*hiccups*", f"{SNOMED}|386661006", "insomnia", "missed doses"}
    assert row["absent"] == [f"{SNOMED}|25064002"]
    assert row["values"].keys() == {"age", "sex", "admissions", f"{LOINC}|2823-3"}
    assert row["values"][f"{LOINC}|2823-3"] == "4.1 mmol/L"


def test_only_the_most_recent_unknown_codes_are_logged(model):  # noqa: F811
    many = [condition(coded(str(n)), recordedDate=str(1800 + n)) for n in range(2 * MOST_LOGGED)]
    kept = chart_of(model, bundle(person(), *many)).unknown
    assert kept.keys() == {f"{SNOMED}|{n}" for n in range(MOST_LOGGED, 2 * MOST_LOGGED)}


def test_a_later_model_finds_its_codes_in_the_logged_request(model):  # noqa: F811
    codes = {f"{SNOMED}|1": "insomnia", f"{LOINC}|2-2": "sodium"}
    record = bundle(person(), condition(coded("1")), measured(coded("2-2", LOINC), 133, "mmol/L"))
    later = Encoder(model.manifest.vocabulary.model_copy(update={"aliases": codes}))
    found = {each.name: each.value for each in later.encode(chart_of(model, record).request())[0]}
    assert found == {"age": AGE, "sex": "male", "insomnia": None, "sodium": 133}


def test_codes_that_every_record_has_are_listed_and_raise_no_drift_alarm(serve):
    server, pulse = serve(monitoring_seconds=0.1), measured(coded("8867-4", LOINC), 70, "/min")
    for n in range(FEWEST_PATIENTS):
        theirs = {"subject": {"reference": f"Patient/p{n}"}}
        record = bundle(person(id=f"p{n}"), condition("insomnia") | theirs, pulse | theirs)
        server.post(ROUTE, json=record).raise_for_status()
    drift = watched(server, "trial")["drift"]
    assert [each["name"] for each in drift["unknown_names"]] == [f"{LOINC}|8867-4"]
    assert drift["checks"]["unknown_names"] == "stable"
