import json
from datetime import UTC, datetime

import sqlalchemy as sa

from aminet.model.store import ModelStore
from service.db import ids, reviews
from service.db.engine import open_engine
from service.worklist.census import Census
from service.worklist.listing import worklist
from tests.service.worklist.conftest import MODEL, Ward, asked, at, stay
from tests.support.cohorts import another_version
from tests.support.server import eventually

SCRIPT = "<script>alert('é')</script>\n=1+1"


def test_it_has_each_patients_latest_until_the_horizon_with_no_run(each_ward):
    ward, by_api = each_ward, {"origin": None, "encounter_id": None}
    latest, *_ = ward.send(
        asked("sick", 3, 34, **by_api),
        asked("sick", 1, 20, **by_api),  # Logged later, and dated earlier.
        asked("sick", 5, 16, **by_api),
        asked("well", 2, **by_api),
        asked("tried", 3, origin="page"),
        asked("replayed", 3, origin="replay"),
        asked(None, 3, **by_api),
    )
    found = ward.worklist(4)
    first, second = found["patients"]
    assert (found["total"], found["last_run_at"], second["patient_id"]) == (2, None, "well")
    assert all(first[key] == latest[key] for key in ("id", "probability", "flagged"))
    assert first["findings"] == latest["findings"][:5]
    assert [point["as_of"] for point in first["trend"]] == [at(1), at(3)]
    assert (first["stale"], second["stale"]) == (False, True)
    assert ward.worklist(4, limit=1) == found | {"patients": [first]}
    assert (set(ward.listed(13.9)), set(ward.listed(14))) == ({"sick", "well"}, {"sick"})

    event = {"outcome": True, "observed_at": at(6)}
    ward.server.client.put(f"/predictions/{latest['id']}/outcome", json=event)
    assert ("sick" in ward.listed(5.5), "sick" in ward.listed(6)) == (True, False)
    trail = map(json.loads, ward.server.command("audit", "--patient-id", "sick").splitlines())
    assert ("worklist", latest["id"]) in {(e["action"], e["prediction_id"]) for e in trail}


def test_an_open_stay_is_never_dropped_in_silence(each_ward):
    ward = each_ward
    ward.send(*(asked(each, 1) for each in ("open", "left", "event", "back")))
    stays = [stay("open"), stay("left", is_open=False, ended=20), stay("event", ended=0.5)]
    stays += [stay("back", is_open=False, ended=2), stay("back", encounter="second")]
    ward.end_cycle(30, *stays, unscored=[{"patient_id": "new", "reason": "No findings."}])
    assert set(ward.listed(1.5)) == {"open", "left", "back"}
    assert set(ward.listed(19)) == {"open", "left"}
    good = ward.worklist(30)
    assert [(each["patient_id"], each["stale"]) for each in good["patients"]] == [("open", True)]
    assert [each["patient_id"] for each in good["unscored"]] == ["back", "new"]
    gauge = ward.server.metric("aminet_run_last_success_timestamp_seconds", model=MODEL)
    assert gauge == datetime.fromisoformat(good["last_run_at"]).timestamp()

    ward.end_cycle(31, problem="The export is empty.")
    ward.end_cycle(10)  # A backfill.
    assert ward.worklist(30) == good | {"problem": "The export is empty.", "records_failing": True}
    ward.end_cycle(32)
    assert [ward.worklist(32)[key] for key in ("problem", "total", "unscored")] == [None, 0, []]


def test_a_review_stands_until_the_snooze_ends_and_is_no_outcome(each_ward):
    ward = each_ward
    first, _, unreviewed = ward.send(asked("A", 1), asked("A", 2), asked("B", 2))
    ward.end_cycle(2, stay("A"), stay("B"))
    ward.review(first["id"], status="seen")
    review = ward.review(first["id"], status="acted", note=SCRIPT).raise_for_status().json()
    for unreal in ward.send(asked("B", 2, origin="page"), asked("B", 2, origin="replay")):
        ward.review(unreal["id"], status="dismissed").raise_for_status()
    assert review["note"] == SCRIPT
    assert [ward.listed(hours)["A"]["review"] for hours in (8.9, 9, None)] == [review, None, review]
    assert ward.listed()["B"]["review"] is None
    logged = ward.server.get(f"/predictions/{first['id']}").json()
    assert (logged["outcome"], len(logged["reviews"])) == (None, 2)
    engine = open_engine(ward.server.database_url)
    with engine.connect() as connection:
        assert reviews.reviewed(connection, [first["id"], unreviewed["id"]]) == {first["id"]}
    engine.dispose()

    for bad in ({"status": "done"}, {"note": "secret" * 400}, {"note": "secret\0"}, {"by": "x"}):
        refused = ward.review(first["id"], **{"status": "seen"} | bad)
        assert (refused.status_code, "secret" in refused.text) == (422, False)
    for missing in ("x", ids.new_ids(ids.now(), 1)[0]):
        assert ward.review(missing, status="seen").status_code == 404


def test_scopes_and_a_silent_trial(ward, models):
    server, path = ward.server, f"/models/{MODEL}/worklist"
    (made,) = ward.send(asked("A", 1, as_of=datetime.now(UTC).isoformat()))
    nurse = server.key("nurse", "worklist", "predict")
    committee, ehr = server.key("committee", "read", "predict"), server.key("ehr", "predict")
    call = {"hook": "patient-view", "hookInstance": "x", "context": {"patientId": "C"}}
    queries = server.get("/cds-services", headers=ehr).json()["services"][0]["prefetch"]
    call["prefetch"] = {key: {"resourceType": "Bundle", "type": "searchset"} for key in queries}
    call["prefetch"]["Patient"] = {"resourceType": "Patient", "id": "C", "birthDate": "1950-01-01"}
    pulse = {
        "resourceType": "Observation",
        "status": "final",
        "subject": {"reference": "Patient/C"},
        "code": {"coding": [{"system": "http://loinc.org", "code": "8867-4"}]},
        "effectiveDateTime": datetime.now(UTC).isoformat(),
        "valueQuantity": {"value": 90, "unit": "/min"},
    }
    observations = next(key for key in queries if key.startswith("Observation"))
    call["prefetch"][observations] = call["prefetch"][observations] | {
        "entry": [{"resource": pulse}]
    }

    def seen():
        lists = [server.get(path, headers=key).status_code for key in (nurse, committee, ehr)]
        trial = asked("A", 1, origin="page")
        trials = [server.post("/predict", json=trial, headers=k) for k in (nurse, committee)]
        cards = server.post(f"/cds-services/{MODEL}", json=call, headers=ehr).raise_for_status()
        return lists, [each.status_code for each in trials], len(cards.json()["cards"])

    def is_silent():
        return server.get("/models", headers=ehr).json()["models"][0]["silent"]

    assert seen() == ([200, 200, 403], [200, 200], 1)
    assert ward.review(made["id"], nurse, status="seen").json()["by"] == "nurse"
    assert ward.review(made["id"], committee, status="seen").status_code == 403
    for route in ("/predictions", f"/models/{MODEL}/runs/predictions"):
        assert server.get(route, headers=nurse).status_code == 403
    assert ward.send(asked("A", 1), headers=ehr)[0]["code"] == "forbidden"

    server.command("models", "silence", MODEL)
    another_version(models, "later", MODEL, horizon_days=0.5, promote=True)
    server.command("models", "rollback", MODEL)
    eventually(is_silent)
    assert seen() == ([403, 200, 403], [403, 200], 0)
    assert "silent trial" in ward.review(made["id"], nurse, status="seen").json()["detail"]
    by_cds = server.get("/predictions?patient_id=C", headers=committee).json()["predictions"]
    assert len(by_cds) == 2
    assert by_cds[0]["id"] in server.get(path, headers=committee).text
    server.command("models", "silence", MODEL, "--stop")
    eventually(lambda: not is_silent())
    assert seen() == ([200, 200, 403], [200, 200], 1)


def test_a_first_version_can_be_silent_from_the_start(models, tmp_path):
    model, store = ModelStore(models).load(MODEL), ModelStore(tmp_path / "new")
    files = {name: (model.folder / name).read_bytes() for name in ("model.onnx", "report.html")}
    store.publish(model.manifest, files, silent=True)
    assert store.state(MODEL).silent


def test_its_work_does_not_grow_with_the_log(ward, models):
    manifest, engine = (
        ModelStore(models).load(MODEL).manifest,
        open_engine(ward.server.database_url),
    )

    def steps():
        """Of SQLite's virtual machine."""
        counted = []
        with engine.connect() as connection:
            connection.execute(sa.text("SELECT 1 FROM predictions LIMIT 1"))
            connection.connection.set_progress_handler(lambda: counted.append(1), 10)
            assert (
                worklist(Census(connection, manifest, datetime.fromisoformat(at(1))), 50)["total"]
                == 5
            )
        return len(counted)

    for made in ward.send(*(asked(f"now {n}", 0) for n in range(5))):
        ward.review(made["id"], status="seen")
    before = steps()
    old = ward.send(*(asked(f"old {n}", -100) for n in range(300)))
    ward.report(*({"id": each["id"], "outcome": True} for each in old))
    assert steps() < 1.2 * before
    engine.dispose()


def test_no_log_line_has_a_note_or_a_patient(spawn):
    ward = Ward(spawn(default_model=None))
    (made,) = ward.send(asked("SECRET-1", 1))
    for status in ("seen", "wrong"):
        ward.review(made["id"], status=status, note="SECRET")
    assert ward.listed(1)["SECRET-1"]["review"]["note"] == "SECRET"
    eventually(lambda: "/worklist" in ward.server.log)
    assert "/review" in ward.server.log
    assert "SECRET" not in ward.server.log + ward.server.get("/metrics").text
