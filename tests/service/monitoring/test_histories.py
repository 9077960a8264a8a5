"""The log of a history model: drift, shadows, the export, retraining and erasing."""

import json

import numpy as np
import pytest
import sqlalchemy as sa

from aminet.model.store import load_model
from service.db import logged
from service.db.engine import open_engine
from tests.support import cohorts
from tests.support.histories import requests_of, with_history
from tests.support.server import ServerThread, query
from tests.support.traffic import import_outcomes, watched
from training.synthetic import CREATININE, make_history

EVENTS, LABELS = make_history(200, 1)
PATIENTS = [each | {"patient_id": "N" + each["patient_id"]} for each in requests_of(EVENTS, LABELS)]


@pytest.fixture
def models(dated, tmp_path):
    return cohorts.copy_model(dated, tmp_path / "models")


@pytest.fixture
def start(serve):
    return lambda **settings: serve(default_model="dated", monitoring_seconds=0.2, **settings)


def send(server, patients):
    return server.post("/predict/batch", json={"patients": patients}).json()["results"]


def send_with_outcomes(server):
    results = send(server, PATIENTS)
    lines = [(r["id"], row["boolean_value"]) for r, row in zip(results, LABELS, strict=True)]
    import_outcomes(server, [("prediction_id", "outcome"), *lines], model="dated")
    return results


def test_drift_names_results_that_changed_their_unit(start):
    server = start(drift_window=len(PATIENTS))
    send(server, PATIENTS)
    assert watched(server, "dated")["drift"]["status"] == "stable"

    def unlabelled(event):
        is_changed = event["code"] == CREATININE
        return event | {"value": event["value"] * 88.4, "unit": None} if is_changed else event

    send(server, [each | {"events": list(map(unlabelled, each["events"]))} for each in PATIENTS])
    alarms = {a["finding"]: a["message"] for a in watched(server, "dated")["drift"]["alarms"]}
    assert "Check its unit (mg/dL)" in alarms["Creatinine, highest"]


@pytest.mark.parametrize("changes", [{"look_back_days": 30}, {"look_back_days": 900}, {}])
def test_a_shadow_summarises_in_its_own_way_or_takes_the_active_versions_findings(
    start, models, dated, monkeypatch, changes
):
    monkeypatch.setattr("service.monitoring.shadow.MOST_EVENTS", 2000)
    candidate, server = with_history(models, "candidate", **changes), start()
    server.command("models", "shadow", "dated", "candidate")
    ours = [each["probability"] for each in send(server, PATIENTS)]
    reader = candidate if changes else dated
    theirs = [reader.predict(events=p["events"], as_of=p["as_of"])["probability"] for p in PATIENTS]
    shadows = [watched(server, "dated")["shadow"] for _ in range(3)]
    assert [each["refused"] for each in shadows] == [0, 0, 0]
    assert shadows[-1]["scored"] == len(PATIENTS)
    difference = np.abs(np.subtract(ours, theirs)).mean()
    assert shadows[-1]["mean_difference"] == pytest.approx(difference, abs=1e-4)
    assert (difference > 0.01) == bool(changes)
    if not changes:
        refused = server.post("/predict", json=PATIENTS[0] | {"version": "candidate"}).json()
        assert "takes no `events`" in refused["detail"]


def test_a_shadow_with_a_longer_look_back_is_not_judged_on_an_ehrs_shorter_record(start, models):
    with_history(models, "candidate", look_back_days=900)
    server = start()
    send(server, PATIENTS[:10])
    query(
        server.database_url, "UPDATE predictions SET origin = 'cds' WHERE patient_id < 'NP000005'"
    )
    since = models / "dated" / "state.json"
    server.command("models", "shadow", "dated", "candidate")
    state = json.loads(since.read_text())
    state["shadow"]["since"] = "2020-01-01T00:00:00Z"
    server.close()
    since.write_text(json.dumps(state))
    shadow = watched(start(), "dated")["shadow"]
    assert (shadow["scored"], shadow["refused"]) == (6, 4)


@pytest.fixture(scope="module")
def exported(dated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    models = cohorts.copy_model(dated, folder / "models")
    server = ServerThread(folder, models_dir=models, default_model="dated").wait()
    results = send_with_outcomes(server)
    server.command("export", "dated", "--out", "export.jsonl")
    server.close()
    return folder / "export.jsonl", results


def test_an_export_holds_the_findings_that_were_scored(exported, dated):
    path, results = exported
    lines = {line["id"]: line for line in map(json.loads, path.read_text().splitlines())}
    assert len(lines) == len(PATIENTS)
    for result in results:
        line = lines[result["id"]]
        assert "events" not in line
        again = dated.predict(symptoms=line["symptoms"], values=line["values"])
        assert again["probability"] == pytest.approx(result["probability"], abs=1e-6)


@pytest.mark.parametrize("with_the_history", [False, True])
def test_a_model_is_retrained_on_its_export(exported, dated, models, tmp_path, with_the_history):
    folder = dated.folder.parents[2]
    history = [folder / "events.csv", "--at", folder / "labels.csv"] * with_the_history
    flags = "--from", "dated", "--steps", 5, "--promote", "--models-dir", models
    result = cohorts.run("fit", exported[0], *history, *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    child = load_model("dated", models_dir=models)
    ours, theirs = child.manifest.vocabulary, dated.manifest.vocabulary
    assert child.manifest.version != dated.manifest.version
    assert child.manifest.profile.records == 200 + 600 * with_the_history
    assert ours.history == theirs.history
    assert {(f.name, f.kind, f.unit) for f in ours.findings} == {
        (f.name, f.kind, f.unit) for f in theirs.findings
    }
    answers = (
        m.predict(events=PATIENTS[0]["events"], as_of=PATIENTS[0]["as_of"]) for m in (child, dated)
    )
    first, second = ({(f["name"], f.get("value")) for f in each["findings"]} for each in answers)
    assert first == second


def test_an_export_says_when_it_mixes_look_backs(start, models):
    server = start()
    send_with_outcomes(server)
    with_history(models, "shorter", look_back_days=30, promote=True)
    said = server.command("export", "dated", "--out", "export.jsonl")
    assert "another look-back than the active version's: 200" in said


def test_erasing_finds_a_patient_whose_id_is_an_event(start, tmp_path):
    server, events = start(), PATIENTS[0]["events"]
    marked = {"code": "a rare diagnosis", "time": "2001-02-03"}
    named = {"patient_id": "A-1042", "events": [*events, marked]}
    unnamed = {"events": [*events, marked, {"code": "MRN", "value": "A-1042"}]}
    *_, other = send(server, [named, unnamed, PATIENTS[1]])
    server.command("erase", "A-1042")
    assert server.logged_ids() == {other["id"]}
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("aminet.db*"))
    assert b"a rare diagnosis" not in stored
    assert b"A-1042" not in stored


def test_long_requests_are_read_a_few_at_a_time(start, database_url, monkeypatch):
    server = start(database_url=database_url)
    long = [each | {"events": each["events"] * 100} for each in PATIENTS[:5]]
    sent = [*long, *PATIENTS[5:10]]
    ids = [each["id"] for each in send(server, sent)]
    engine, statements = open_engine(database_url), []
    sa.event.listen(engine, "before_cursor_execute", lambda *given: statements.append(given[2]))
    with engine.connect() as connection:
        found = dict(logged.documents(connection, "request", ids))
    engine.dispose()
    assert found == dict(zip(ids, sent, strict=True))
    assert sum("FROM predictions" in each for each in statements) == 1 + len(long)

    monkeypatch.setattr("service.db.records.PAGE_CHARACTERS", 2**15)
    pages = [server.get("/predictions").json()]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(server.get("/predictions", params={"cursor": cursor}).json())
    assert [[each["id"] for each in page["predictions"]] for page in pages] == [
        ids[:4:-1],
        *([each] for each in ids[4::-1]),
    ]
