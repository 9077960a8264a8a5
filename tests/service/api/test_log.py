import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cohorts import PATIENT, another_version
from tests.support.server import eventually, query


def test_a_prediction_reads_back_as_sent_after_a_restart(serve, database_url):
    first = serve(database_url=database_url)
    request = PATIENT | {"patient_id": "Zoë's; --", "as_of": "2026-03-01T09:30:00+02:00"}
    sent = first.post("/predict", json=request).json()
    first.close()
    logged = serve(database_url=database_url).get(f"/predictions/{sent['id']}").json()
    added = {"request": request, "outcome": None, "caller": None, "as_of": "2026-03-01T07:30:00Z"}
    assert logged == sent | added | {
        "origin": "api",
        "outcome_history": [],
        "feedback": [],
        "interim": False,
    }


def test_filters_and_paging(serve, database_url):
    server = serve(database_url=database_url)
    sent = [server.predict(patient_id=f"P{n % 2}", encounter_id=f"V{n}").json() for n in range(7)]
    other = server.predict(model="diagnosis", symptoms=["aura"], patient_id="P0").json()

    def listed(**filters):
        found, cursor = [], {}
        while True:
            page = server.get("/predictions", params={"limit": 2} | filters | cursor).json()
            found += [prediction["id"] for prediction in page["predictions"]]
            if not page["next_cursor"]:
                return found[::-1]
            cursor = {"cursor": page["next_cursor"]}

    ids = [prediction["id"] for prediction in sent]
    assert listed() == [*ids, other["id"]]
    assert listed(patient_id="P0", model="trial") == ids[::2]
    assert listed(encounter_id="V3") == [ids[3]]
    assert listed(version=other["version"]) == [other["id"]]
    assert listed(since=sent[2]["created_at"], until=sent[5]["created_at"]) == ids[2:5]
    for wrong in ({"patient": "P0"}, {"patient_id": "\0"}, {"cursor": "x"}, {"limit": 0}):
        assert server.get("/predictions", params=wrong).status_code == 422
    assert server.get("/predictions/%00").status_code == 404


def test_retries_on_two_replicas_log_one_row(serve, database_url, models):
    replicas = [serve(database_url=database_url) for _ in range(2)]
    key = {"Idempotency-Key": "visit-7"}
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: replicas[n % 2].predict(key).text, range(24)))
    server = replicas[0]
    assert len(set(answers)) == 1
    assert server.logged_ids() == {json.loads(answers[0])["id"]}
    assert sum(replica.metric("aminet_predictions_total") for replica in replicas) == 1
    for other in ({"patient_id": "other"}, {"symptoms": [], "values": {}}):
        assert server.predict(key, **other).json()["code"] == "idempotency_key_reused"

    another_version(models, "v2")
    server.command("models", "promote", "trial", "v2")
    eventually(lambda: server.get("/models/trial").json()["version"] == "v2")
    reordered = dict(reversed(PATIENT.items()))
    assert server.post("/predict", json=reordered, headers=key).text == answers[0]


def test_a_retried_batch_gets_the_same_results(serve, database_url):
    server, key = serve(database_url=database_url), {"Idempotency-Key": "night-run"}
    patients = [PATIENT, {"symptoms": ["gout"]}, PATIENT]

    def send(these):
        return server.post("/predict/batch", json={"patients": these}, headers=key)

    assert send(patients).json() == send(patients).json()
    assert send([*patients, PATIENT]).status_code == 422
    assert len(server.logged_ids()) == 2


def test_a_refused_request_does_not_use_up_its_key(server):
    key = {"Idempotency-Key": "corrected"}
    assert server.predict(key, values={"age": "old"}).status_code == 422
    assert server.predict(key).status_code == 200


def test_a_logged_prediction_is_reproduced_from_its_version(serve, models):
    server = serve()
    sent = server.predict().json()
    another_version(models, "v2")
    server.command("models", "promote", "trial", "v2")
    assert sent["version"] in server.command("reproduce", sent["id"])
    pinned = server.predict(version=sent["version"]).json()
    assert pinned["findings"] == sent["findings"]
    assert pinned["threshold"] == pytest.approx(sent["threshold"])
    query(server.database_url, 'UPDATE predictions SET request = \'{"symptoms": ["rash"]}\'')
    assert "not reproduced" in server.command("reproduce", sent["id"], check=False)
