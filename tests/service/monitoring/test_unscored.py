"""Whoever gets no risk is counted for the right model, with the cause, whatever else is broken."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from aminet.model.scorer import ONNX_FILE
from tests.support import cohorts
from tests.support.issuer import Issuer
from tests.support.records import bundle, condition, patient_view, person
from tests.support.server import eventually, query
from tests.support.traffic import watched

ALONE = {"connection": "close"}  # So that any worker may answer.


def report(server, model="trial"):
    return server.get(f"/models/{model}/monitoring", headers=ALONE).json()


def causes(server, model="trial"):
    rows = report(server, model)["traffic"]["unscored"]
    return {(row["model"], row["cause"]): row["count"] for row in rows}


def test_each_refusal_is_its_own_models_or_the_services(serve):
    server, other = serve(max_batch=3, max_body_bytes=5000), {"model": "diagnosis"}
    server.post("/predict/batch", json={"patients": [other] * 4 + [other | {"origin": "page"}]})
    server.post("/predict/batch", json={"patients": [other | {"origin": "run"}] * 4})  # It splits.
    server.post("/cds-services/diagnosis", content="{")
    server.post("/fhir/Patient/$predict?model=diagnosis", content="{")
    server.post("/fhir/Patient/$predict?model=diagnosis", json=bundle(person()))
    own = {"batch_too_large": 4, "invalid_json": 2, "no_known_findings": 1}
    assert causes(server, "diagnosis") == {("diagnosis", c): n for c, n in own.items()}
    assert report(server, "diagnosis")["status"] == "not_scoring"
    assert (report(server)["status"], causes(server)) == ("ok", {})
    assert "too large" in server.get("/models/diagnosis/worklist").json()["refusals"][0]
    assert server.get("/models/trial/worklist").json()["refusals"] == []

    server.post("/predict/batch", json={"patients": [{"modle": "diagnosis"}, 7]})
    server.post("/predict", content=" " * 6000)
    assert causes(server) == {(None, "invalid_request"): 2, (None, "body_too_large"): 1}
    found = report(server)
    (alarm,) = found["service"]["alarms"]
    assert (found["status"], found["service"]["status"]) == ("ok", "refusing")
    assert server.get("/monitoring").json() == found["service"]
    assert "AMINET_MAX_BODY_BYTES" in alarm["message"]
    assert server.metric("aminet_refusal_alarm", model="trial") == 0
    assert server.metric("aminet_refusal_alarm", model="", cause="body_too_large") == 1
    assert server.metric("aminet_refusal_alarm", model="diagnosis", cause="batch_too_large") == 1


def test_a_few_refusals_are_weighed_against_the_patients_who_came_with_them(serve, models):
    server, faulty = serve(monitor_replays=False), {"model": "trial", "symptoms": ["unheard of"]}
    assert report(server)["traffic"]["scored"] == 0
    patients = [cohorts.PATIENT] * 30 + [faulty] * 5 + [faulty | {"origin": "replay"}] * 20
    server.post("/predict/batch", json={"patients": patients})
    found = report(server)
    assert found["status"] == "ok"
    assert (found["traffic"]["scored"], found["traffic"]["refused"]) == (30, 5)

    cohorts.another_version(models, "later", promote=True)
    eventually(lambda: report(server)["version"] == "later")
    assert report(server)["traffic"] == found["traffic"]


def test_a_call_with_no_card_is_out_of_scope_or_unscored_and_a_trial_is_neither(serve):
    server = serve(monitoring_seconds=0.2)

    def cards(*record):
        return server.post("/cds-services/trial", json=patient_view(*record)).json()["cards"]

    assert cards(person(), condition("insomnia"))
    for _ in range(5):
        assert not cards(person(deceasedBoolean=True), condition("insomnia"))
        assert not cards(person(meta={"tag": [{"system": "urn:aminet:origin", "code": "page"}]}))
    assert (watched(server)["status"], causes(server)) == ("ok", {("trial", "deceased"): 5})
    for _ in range(5):
        assert not cards(person())
    found = report(server)
    assert found["status"] == "not_scoring"
    assert found["traffic"]["refusals"] == {"no_known_findings": 5}


def test_a_stranger_is_no_alarm_but_a_key_that_no_longer_serves_is(serve):
    server = serve()
    reader, old = server.key("reader", "read"), server.key("old", "predict")
    server.command("keys", "revoke", "old")
    eventually(lambda: server.get("/models", headers=old).status_code == 401)
    for _ in range(5):
        server.predict()
    server.client.headers.update(reader)
    server.predict(headers={"sec-fetch-site": "same-origin"})  # A reader tries the page.
    found = report(server)
    assert (found["status"], found["traffic"]["unassigned"]) == ("ok", {"unauthorized": 5})
    server.post("/cds-services/diagnosis", json={})
    assert report(server)["status"] == "ok"
    assert "lacks the scope" in report(server, "diagnosis")["traffic"]["alarms"][0]["message"]
    server.predict(headers=old)
    assert "revoked" in report(server)["service"]["alarms"][0]["message"]


def test_a_request_that_is_not_read_or_for_no_served_model_turns_no_model_red(serve):
    server, other = serve(max_body_bytes=50_000), {"model": "diagnosis", "symptoms": ["cough"]}
    server.post("/predict", json=other | {"absent": ["rash"] * 9000})
    server.post("/predict", content='{"model": "diagnosis", "symptoms": ["cou')
    for _ in range(6):
        server.predict(model="gone")
    own = {"body_too_large": 1, "invalid_json": 1, "model_not_found": 6}
    assert causes(server, "diagnosis") == {(None, cause): count for cause, count in own.items()}
    assert [report(server, name)["status"] for name in ("trial", "diagnosis")] == ["ok", "ok"]
    assert report(server)["service"]["status"] == "refusing"


def test_a_feed_that_has_wholly_broken_is_red_whatever_came_before(serve):
    server, faulty = serve(), {"model": "trial", "symptoms": ["unheard of"]}
    other = serve(database_url=server.database_url)
    server.post("/predict/batch", json={"patients": [cohorts.PATIENT] * 500 + [faulty] * 20})
    for _ in range(9):
        server.post("/predict", json=faulty)
    assert report(server)["status"] == "ok"
    server.post("/predict", json=faulty)
    assert report(server)["status"] == "not_scoring"
    eventually(lambda: other.metric("aminet_refusal_alarm", model="trial"))
    other.predict()
    assert (report(server)["status"], report(server)["traffic"]["refused"]) == ("ok", 30)


def test_the_worst_worker_shows_until_it_is_gone(tmp_path):
    """As Prometheus's library runs it, which only a new process can choose."""
    script = """
import os
from service.metrics import Metrics
metrics, (said, say), (wait, release) = Metrics(), os.pipe(), os.pipe()
if not (child := os.fork()):
    metrics.database_up.set(0), os.write(say, b"."), os.read(wait, 1), os._exit(0)
os.read(said, 1), metrics.database_up.set(1)
assert b"aminet_database_up 0.0" in metrics.render()
os.write(release, b"."), os.waitpid(child, 0)
assert b"aminet_database_up 1.0" in metrics.render()
"""
    environment = os.environ | {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_a_strangers_made_up_models_count_once_and_are_shown_nowhere(spawn):
    server = spawn()
    reader = server.key("reader", "read")
    eventually(lambda: server.get("/models").status_code == 401)
    patients = [{"model": f"SECRET-{n}", "patient_id": "SECRET"} for n in range(300)]
    refusal = server.post("/predict/batch", json={"patients": patients})
    server.client.headers.update(reader)
    found = report(server)
    assert (found["status"], found["traffic"]["unassigned"]) == ("ok", {"unauthorized": 1})
    eventually(lambda: "/predict/batch" in server.log)
    assert "SECRET" not in refusal.text + str(found) + server.get("/metrics").text + server.log


def test_a_model_that_fails_or_cannot_be_loaded_is_named(serve, models, monkeypatch):
    for file in models.glob(f"diagnosis/*/{ONNX_FILE}"):
        file.write_bytes(b"damaged")
    server = serve()
    assert server.predict(model="diagnosis").status_code == 503
    assert "scoring nobody" in report(server, "diagnosis")["detail"]
    assert server.get("/models").json()["unloadable"] == ["diagnosis"]
    assert server.metric("aminet_unscored_last_hour", model="diagnosis") == 1
    assert report(server)["status"] == "ok"

    monkeypatch.setattr("service.serving.predict.score", lambda _: 1 / 0)
    assert server.post("/predict/batch", json={"patients": [cohorts.PATIENT] * 3}).is_server_error
    assert causes(server) == {("trial", "internal_error"): 3}

    cohorts.another_version(models, "damaged")
    (models / "trial" / "damaged" / ONNX_FILE).write_bytes(b"damaged")
    state = models / "trial" / "state.json"
    state.write_text(state.read_text().replace(report(server)["version"], "damaged"))
    eventually(lambda: report(server)["traffic"]["alarms"][-1]["check"] == "version")


def test_a_runs_faults_are_alarms_but_those_whom_its_study_leaves_out_are_not(serve):
    server = serve()

    def checks(**cycle):
        cycle = {"as_of": "2026-01-01T08:00:00Z", "every_minutes": 1440} | cycle
        server.post("/models/trial/runs", json=cycle).raise_for_status()
        return [alarm["check"] for alarm in report(server)["traffic"]["alarms"]]

    waiting = {"patient_id": "A", "reason": "no prediction is due yet", "is_due": False}
    assert checks(unscored=[waiting]) == []
    assert checks(unscored=[waiting, {"patient_id": "B", "reason": "missing"}]) == ["run_unscored"]
    assert checks(problem="The export is empty.") == ["run_failed", "run_unscored"]
    assert checks() == []
    for hours, alarm in ((30, 0), (40, 1)):
        query(
            server.database_url, f"UPDATE runs SET succeeded_at = datetime('now', '-{hours} hours')"
        )
        checks(as_of="2025-01-01T08:00:00Z")  # A backfill, which makes the service look again.
        assert server.metric("aminet_traffic_alarm", model="trial", check="run_stopped") == alarm


@contextmanager
def writes_refused(url):
    tables = ("predictions", "monitoring")
    if is_sqlite := url.startswith("sqlite"):
        action = "BEGIN SELECT RAISE(FAIL, 'full'); END"
    else:
        body = "$$ BEGIN RAISE disk_full; END $$"
        query(url, f"CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS {body}")
        action = "EXECUTE FUNCTION no_room()"
    for table in tables:
        query(url, f"CREATE TRIGGER no_{table} BEFORE INSERT ON {table} FOR EACH ROW {action}")
    yield
    for table in tables:
        query(url, f"DROP TRIGGER no_{table}" + ("" if is_sqlite else f" ON {table}"))


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_every_worker_shows_what_the_database_would_not_record(spawn, database_url):
    server = spawn("--workers", "2", database_url=database_url)
    lost = {("trial", "database_unavailable"): 20}

    def all_agree():
        return all(causes(server) == lost for _ in range(10))

    with writes_refused(database_url):
        assert {server.predict(headers=ALONE).status_code for _ in range(20)} == {503}
        eventually(all_agree)
        assert report(server)["status"] == "not_scoring"
        assert causes(server, "diagnosis") == {}
        assert server.metric("aminet_refusal_alarm", model="trial") == 1
    eventually(lambda: all(report(server)["traffic"]["status"] == "refusing" for _ in range(10)))
    eventually(all_agree)


def test_the_count_outlasts_an_outage_and_a_restart(serve):
    server = serve()
    with writes_refused(server.database_url):
        server.predict()
        assert report(server)["traffic"]["status"] == "down"
    eventually(lambda: server.ready)
    server.close()
    assert causes(serve()) == {("trial", "database_unavailable"): 1}


def test_with_no_database_it_says_that_nobody_is_being_scored(serve, postgres, monkeypatch):
    server = serve(database_url=postgres.new_database())
    assert report(server)["status"] == "ok"
    postgres.stop()
    try:
        server.predict()
        monkeypatch.setattr("service.monitoring.monitor.STALE_SECONDS", 0)
        found = report(server)
        assert (found["status"], found["is_stale"]) == ("not_scoring", True)
        assert found["traffic"]["alarms"][0]["message"].startswith("Nobody is being scored")
        with monkeypatch.context() as later:
            later.setattr("service.auth.access.KEYS_TRUSTED_SECONDS", 0)
            for route in ("", "/trial/monitoring", "/trial/worklist"):
                assert "Nobody is being scored" in server.get(f"/models{route}").json()["detail"]
            server.predict()
    finally:
        postgres.start()
    eventually(lambda: server.ready)
    assert causes(server) == {(whose, "database_unavailable"): 1 for whose in ("trial", None)}


def test_a_models_example_is_a_trial(serve, models, dated):
    cohorts.copy_model(dated, models)
    server = serve()
    trial, history = (server.get(f"/models/{name}").json() for name in ("trial", "dated"))
    for example in (trial["example"], history["example"], history["events_example"]):
        server.post("/predict", json=example).raise_for_status()
    assert query(server.database_url, "SELECT DISTINCT origin FROM predictions") == [("page",)]


def test_an_expired_sign_in_and_a_rate_limit_are_named(serve):
    with Issuer() as issuer:
        server, expired = serve(**issuer.settings), issuer.token(exp=1)
        slow = server.key("slow", "predict", "--rate", "1")
        server.client.headers.update(server.key("reader", "read"))
        for _ in range(5):
            server.predict(expired)
        eventually(lambda: server.predict(slow).status_code == 429)
        own = {(None, "unauthorized.expired"): 5, (None, "rate_limited"): 1}
        assert causes(server) == own
        assert "sign-in had expired" in report(server)["service"]["alarms"][0]["message"]
