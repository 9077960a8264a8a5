import json
from contextlib import closing
from http.client import HTTPConnection

import pytest
from pydantic import TypeAdapter

from service.api import body as body_reader
from service.api import schemas
from service.serving import scheduler
from tests.support.cohorts import PATIENT, read_csv


def test_the_answer_is_the_models_and_fits_its_schema(server, trial):
    answer = server.predict(effects=True).json()
    TypeAdapter(schemas.SentPrediction).validate_python(answer)
    assert answer.pop("created_at").endswith("Z")
    assert answer.pop("id")
    assert answer == trial.predict(**PATIENT, effects=True)


def test_a_whole_row_scores_as_its_findings_do(server, workshop):
    row = read_csv(workshop / "trial.csv")[3]
    values = {name: row[name] for name in ("age", "sex", "admissions", "sodium")}
    symptoms = [name for name, cell in row.items() if cell == "yes" and name != "relapse"]
    whole = server.predict(symptoms=[], values=row).json()
    assert whole["findings"] == server.predict(symptoms=symptoms, values=values).json()["findings"]
    assert {entry["reason"] for entry in whole["unknown"]} == {"not_used"}
    assert whole["warnings"] == []


def test_a_misspelt_name_is_listed_and_not_scored(server):
    answer = server.predict(symptoms=["cough", "insomia"], unknown="ignore").json()
    assert answer["probability"] == server.predict(symptoms=["cough"]).json()["probability"]
    assert answer["unknown"] == [
        {"name": "insomia", "reason": "unknown_name", "suggestions": ["insomnia"]}
    ]


BAD_FIELDS = [
    ('"symptoms": [NaN]', "invalid_request", "symptoms.0"),
    ('"values": {"age": 1e999}', "invalid_request", "finite"),
    ('"values": {"age": 1' + "0" * 400 + "}", "invalid_request", "finite"),
    ('"symptom": ["cough"]', "invalid_request", "no such field"),
    ('"symptoms": ["a\\u0000b"]', "invalid_request", "symptoms.0"),
    ('"symptoms": ["\\ud800"]', "invalid_request", "symptoms.0"),
    ('"values": {"\\ud800": 1}', "invalid_request", "values"),
    ('"values": {"a\\u0000": 1}', "invalid_request", "values"),
    ('"values": {"sex": "SECRET\\ud800"}', "invalid_request", "values.sex"),
    ('"values": {"sex": "SECRET\\u0000"}', "invalid_request", "values.sex"),
    ('"\\ud800": 1', "invalid_request", ""),
    ('"encounter_id": "SECRET\\u0000"', "invalid_request", "encounter_id"),
    ('"symptoms": [42]', "invalid_request", "text"),
    ('"symptoms": "fever"', "invalid_request", "list"),
    ('"values": {"age": 58, "age": 85}', "invalid_request", "twice"),
    ('"values": {"age": {"years": 58}}', "invalid_request", "values.age"),
    ('"as_of": "0001-01-01T00:00:00+14:00"', "invalid_request", "as_of"),
    ('"effects": "SECRET"', "invalid_request", "effects"),
    ('"symptoms": []', "no_known_findings", ""),
    ('"symptoms": ["gout"]', "no_known_findings", ""),
    ('"values": {"age": "SECRET"}', "unreadable_value", "age"),
    ('"symptoms": ["cough"], "absent": ["cough"]', "conflicting_findings", "cough"),
    (f'"symptoms": {json.dumps(["cough"] * 5001)}', "invalid_request", "5000"),
]


@pytest.mark.parametrize(("fields", "code", "says"), BAD_FIELDS, ids=lambda x: x[:30])
def test_a_bad_request_is_refused_and_not_echoed(server, fields, code, says):
    response = server.post("/predict", content=f'{{"patient_id": "SECRET", {fields}}}')
    assert response.status_code == 422
    assert response.headers["content-type"] == "application/problem+json"
    assert schemas.Problem.model_validate(response.json()).code == code
    assert says in response.json()["detail"]
    assert "SECRET" not in response.text


@pytest.mark.parametrize(
    "body", [b"", b"{", b"\xff", b"[]", b"null", b"[" * 100_000, b"9" * 5000], ids=len
)
def test_a_body_that_is_no_request(server, body):
    assert server.post("/predict", content=body).status_code == 422


def test_a_batch_keeps_its_order_and_its_good_items(server):
    bad = [f"{{{fields}}}" for fields, _, _ in BAD_FIELDS]
    good = [json.dumps(PATIENT | {"values": {"age": age}}) for age in range(20, 20 + len(bad))]
    other = json.dumps({"model": "diagnosis", "symptoms": ["aura"], "effects": True})
    items = [item for pair in zip(good, bad, strict=True) for item in pair] + [other, "7"]
    response = server.post("/predict/batch", content=f'{{"patients": [{",".join(items)}]}}')
    schemas.BatchResults.model_validate(response.json())
    *results, last_good, last_bad = response.json()["results"]
    assert [result["code"] for result in results[1::2]] == [code for _, code, _ in BAD_FIELDS]
    assert (last_good["target"], last_bad["status"]) == ("migraine", 422)
    for item, result in zip(good, results[::2], strict=True):
        alone = server.post("/predict", content=item).json()
        assert result["probability"] == pytest.approx(alone["probability"], abs=1e-5)
    assert {result["id"] for result in results[::2]} <= server.logged_ids()


def test_a_batch_of_the_largest_size_with_effects(server):
    patients = [
        {"symptoms": ["cough"], "values": {"age": 18 + n / 20}, "effects": True}
        for n in range(1000)
    ]
    results = server.post("/predict/batch", json={"patients": patients}).json()["results"]
    ages = [next(f["value"] for f in r["findings"] if f["name"] == "age") for r in results]
    assert ages == [patient["values"]["age"] for patient in patients]


def test_limits_of_size(serve):
    server = serve(max_body_bytes=2000, max_batch=3)
    in_chunks = (b" " * 1000 for _ in range(3))
    refusals = [
        server.post("/predict", content=b" " * 2001),
        server.post("/predict", content=in_chunks),
        server.post("/predict/batch", json={"patients": [PATIENT] * 4}),
    ]
    assert [(r.status_code, r.json()["code"]) for r in refusals] == [
        (413, "body_too_large"),
        (413, "body_too_large"),
        (413, "batch_too_large"),
    ]
    assert server.post("/predict/batch", json={"patients": [PATIENT] * 3}).status_code == 200


@pytest.mark.parametrize(
    ("fields", "code"),
    [({"model": "x"}, "model_not_found"), ({"version": ".."}, "version_not_found")],
)
def test_a_model_that_is_not_there(server, fields, code):
    response = server.predict(**fields)
    assert (response.status_code, response.json()["code"]) == (404, code)


def test_metrics_count_and_logs_name_no_patient(spawn):
    server = spawn()
    answer = server.predict(symptoms=["insomnia", "SECRET"], patient_id="SECRET").json()
    server.predict(values={"age": "SECRET"})
    server.get("/predictions", params={"patient_id": "SECRET"})
    server.get("/predictions/SECRET")
    last = server.client.request("SECRET", "/SECRET", headers={"x-request-id": "SECRET"})
    version = {"model": "trial", "version": answer["version"]}
    assert server.metric("aminet_predictions_total", **version) == 1
    assert server.metric("aminet_prediction_probability_sum", **version) == answer["probability"]
    assert server.metric("aminet_unknown_findings_total", reason="unknown_name") == 1
    assert server.metric("aminet_http_requests_total", route="/predict", status="200") == 1
    assert server.metric("aminet_http_errors_total", code="unreadable_value") == 1
    assert server.metric("aminet_http_request_seconds_count", route="/predictions/{id}") == 1
    assert server.metric("aminet_database_write_seconds_count") == 1
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert sum(line["event"] == "request" and "request_id" in line for line in lines) >= 4
    for text in (server.log, server.get("/metrics").text, last.text):
        assert "SECRET" not in text
        assert "insomnia" not in text


def test_effects_past_the_limit_of_work_are_refused_and_not_logged(serve, monkeypatch):
    monkeypatch.setattr(scheduler, "MOST_WORK", 3 * 6**3)  # The patient has six findings.
    server = serve()

    def send(count, **fields):
        return server.post("/predict/batch", json={"patients": [PATIENT | fields] * count})

    refused = send(4, effects=True)
    assert (refused.status_code, refused.json()["code"]) == (413, "too_much_work")
    assert server.logged_ids() == set()
    assert send(3, effects=True).status_code == send(4).status_code == 200


def test_a_body_that_stalls_times_out(serve, monkeypatch):
    monkeypatch.setattr(body_reader, "BODY_SECONDS", 0.2)
    with closing(HTTPConnection("127.0.0.1", serve().port, timeout=20)) as connection:
        connection.request("POST", "/predict", b'{"symptoms"', {"Content-Length": "99"})
        response = connection.getresponse()
        assert (response.status, json.load(response)["code"]) == (408, "body_timeout")
