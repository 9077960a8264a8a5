"""The FHIR routes. fhirclient, which shares no code with the service, validates each answer."""

import json

import pytest
from fhirclient.models.capabilitystatement import CapabilityStatement
from fhirclient.models.operationoutcome import OperationOutcome
from fhirclient.models.riskassessment import RiskAssessment

from tests.support import cohorts
from tests.support.records import AGE, bundle, coded, condition, measured, person

ROUTE = "/fhir/Patient/$predict"
RECORD = bundle(
    person(),
    condition("missed doses", id="c1"),
    condition("insomnia", "confirmed", "active", id="c2"),
    condition("cough", "entered-in-error"),
    condition("*hiccups*"),
    measured("admissions", 2, None),
)
SAME = {
    "symptoms": ["missed doses", "insomnia"],
    "values": {"age": AGE, "sex": "male", "admissions": 2},
}


def valid(response, status=200):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/fhir+json"
    kind = RiskAssessment if status == 200 else OperationOutcome
    assert response.json()["resourceType"] == kind.resource_type
    return kind(response.json(), strict=True)


def code_of(response, status=422):
    return valid(response, status).issue[0].details.coding[0].code


def test_a_bundle_gets_the_probability_of_predict_and_is_logged(server):
    risk = valid(server.post(ROUTE, json=RECORD))
    expected = server.post("/predict", json=SAME).json()["probability"]
    (prediction,) = risk.prediction
    assert prediction.probabilityDecimal == pytest.approx(expected, abs=1e-6)
    assert f"{expected:.1%}" in prediction.rationale
    assert risk.subject.reference == "Patient/p1"
    assert {each.reference for each in risk.basis} == {"Condition/c1", "Condition/c2"}
    notes = "\n".join(note.text for note in risk.note)
    assert "covers 5 of" in notes
    assert "Left out, status entered-in-error: cough." in notes
    assert r"Left out, not a finding of the model: \*hiccups\*." in notes
    logged = server.get(f"/predictions/{risk.id}").json()
    assert (logged["origin"], logged["request"]["patient_id"]) == ("fhir", "p1")
    assert logged["request"]["values"] == SAME["values"]


def test_the_bundle_may_be_wrapped_in_parameters(server):
    wrapped = {"resourceType": "Parameters", "parameter": [{"name": "record", "resource": RECORD}]}
    bare, inside = (valid(server.post(ROUTE, json=body)) for body in (RECORD, wrapped))
    assert bare.prediction[0].rationale == inside.prediction[0].rationale


def test_several_classes_each_get_a_prediction(server):
    record = bundle(person(), condition("fever"), condition("aches"))
    risk = valid(server.post(ROUTE, json=record, params={"model": "diagnosis"}))
    assert risk.prediction[0].outcome.text == "flu"
    assert sum(each.probabilityDecimal for each in risk.prediction) == pytest.approx(1)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (bundle(person()), "no_known_findings"),
        (bundle(person(), condition("hiccups", "refuted")), "no_known_findings"),
        (bundle(), "no_patient"),
        (bundle(person(), person(id="p2")), "mixed_patients"),
        (RECORD | {"link": [{"relation": "next", "url": "x"}]}, "incomplete_record"),
        (RECORD | {"type": "searchset", "total": 99}, "incomplete_record"),
        (RECORD | {"type": "message"}, "invalid_request"),
        (bundle(person(birthDate="last spring")), "invalid_request"),
        (person(), "invalid_request"),
        ([], "invalid_request"),
    ],
)
def test_refusals_are_operation_outcomes_and_are_not_logged(server, body, code):
    before = server.logged_ids()
    response = server.post(ROUTE, json=body)
    assert code_of(response) == code
    assert "last spring" not in response.text
    assert server.logged_ids() == before


def test_a_misspelt_query_is_not_answered_by_the_default_model(server):
    assert code_of(server.post(ROUTE, json=RECORD, params={"modle": "x"})) == "invalid_request"
    assert code_of(server.post(ROUTE, json=RECORD, params={"model": "x"}), 404) == "model_not_found"
    assert code_of(server.get(ROUTE), 405) == "method_not_allowed"


def test_keys_retries_limits_scale_and_horizon(serve, models):
    cohorts.another_version(models, "v2", horizon_days=90, promote=True)
    server = serve(fhir_probability_scale=100, max_body_bytes=20_000)
    key, reader = server.key("ehr", "predict"), server.key("auditor", "read")
    assert code_of(server.post(ROUTE, json=RECORD, headers=reader), 403) == "forbidden"
    assert code_of(server.post(ROUTE, json=RECORD), 401) == "unauthorized"
    large = RECORD | {"id": "x" * 20_000}
    assert code_of(server.post(ROUTE, json=large, headers=key), 413) == "body_too_large"
    retry = key | {"Idempotency-Key": "once"}
    first, again = (server.post(ROUTE, json=RECORD, headers=retry) for _ in range(2))
    assert first.json() == again.json()
    assert server.logged_ids() == {first.json()["id"]}
    (prediction,) = valid(first).prediction
    expected = server.post("/predict", json=SAME, headers=key).json()["probability"]
    assert prediction.probabilityDecimal == pytest.approx(100 * expected, abs=1e-4)
    period = prediction.whenPeriod
    assert (period.end.datetime - period.start.datetime).days == 90
    statement = CapabilityStatement(server.get("/fhir/metadata").json(), strict=True)
    assert statement.rest[0].resource[0].operation[0].name == "predict"
    assert "0 to 100" in statement.contained[0].parameter[-1].documentation


def test_the_diabetes_demo_takes_snomed_codes_and_synonyms(demos):
    record = bundle(person(), condition(coded("28442001")), condition(coded("17173007")))
    risk = valid(demos.post(ROUTE, json=record))
    same = {"symptoms": ["polyuria", "excessive thirst"], "values": {"age": AGE, "sex": "male"}}
    answer = demos.post("/predict", json=same).json()
    assert (len(answer["findings"]), answer["unknown"]) == (4, [])
    assert risk.prediction[0].probabilityDecimal == pytest.approx(answer["probability"], abs=1e-6)
    assert "Not for clinical use" in risk.note[0].text


def test_every_public_example_is_answered_or_refused(demos, public_data):
    paths = sorted(public_data.glob("fhir/*/*.json"))
    assert len(paths) > 40
    for path in paths:
        content = json.loads(path.read_bytes())
        subject = content.get("subject", {}).get("reference", "Patient/p1")
        beside = bundle(content, condition("polyuria", subject={"reference": subject}))
        for body in (content, beside):
            response = demos.post(ROUTE, json=body)
            valid(response, 200 if response.is_success else 422)
        if content["resourceType"] in ("Condition", "Observation") and "Patient/" in subject:
            assert response.is_success, path.name


def test_whole_synthea_records_are_read(demos, public_data):
    paths = sorted(public_data.glob("fhir/synthea/*.json"))
    assert paths
    for path in paths:
        record = json.loads(path.read_bytes())
        patient = next(e for e in record["entry"] if e["resource"]["resourceType"] == "Patient")
        thirst = condition(coded("17173007"), subject={"reference": patient["fullUrl"]})
        record["entry"].append({"resource": thirst})
        risk = valid(demos.post(ROUTE, content=json.dumps(record, indent=2)))
        assert risk.subject.reference == patient["fullUrl"]
        names = {each["name"] for each in demos.get(f"/predictions/{risk.id}").json()["findings"]}
        assert names >= {"Polydipsia", "Age", "Gender"}
