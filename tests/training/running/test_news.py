"""Worse is always news: interim predictions, reviews, alerts, and what a row tells a nurse."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from service.db import tables
from tests.support.commands import run_process
from tests.support.server import eventually, query
from tests.training.running.conftest import BAD_SIGNS, ILL, MODEL, WELL_SIGNS, Hospital, at


@pytest.fixture
def quiet(hospital):
    """With one more patient, Q, who is well."""
    hospital.admit("Q", -10, bed="7")
    for hours in (-9, -5, -1):
        hospital.chart("Q", hours, WELL_SIGNS)
    return hospital


def test_a_new_or_late_result_is_scored_in_the_next_cycle_and_counts_in_no_accuracy(quiet):
    assert not quiet.run(0)["patients"]["Q"]["flagged"]
    assert "interim" not in quiet.run(0)["said"]
    quiet.chart("Q", 0.1, BAD_SIGNS)
    quiet.admit("new", 0.1)
    found = quiet.run(0.25)
    row = found["patients"]["Q"]
    assert (row["flagged"], row["interim"], row["observed_at"]) == (True, True, f"{at(0.1)}Z")
    assert found["unscored"]["new"]["reason"] == "has no result yet"
    logged = quiet.server.get(f"/predictions/{row['id']}").json()
    assert (logged["interim"], logged["origin"]) == (True, "run")
    quiet.server.command("reproduce", row["id"])

    quiet.chart("new", 0.2, BAD_SIGNS)  # Charted late, with a time before the last cycle's.
    assert quiet.run(0.25)["patients"]["new"]["interim"]
    assert quiet.run(0.5)["patients"]["Q"]["id"] == row["id"]
    quiet.run(14)
    counts = "SELECT origin, count(*), count(outcome) FROM predictions GROUP BY 1 ORDER BY 1"
    interim, regular = query(quiet.server.database_url, counts)
    assert (interim[2], interim[1] > 3) == (0, True)
    assert f"{regular[1]:,}" in quiet.server.command("outcomes", "status", MODEL)


def test_a_review_covers_only_what_its_reviewer_saw(quiet):
    seen = quiet.run(0)["patients"]["Q"]
    for _ in range(2):
        quiet.review(seen, note="Looks well.")
    quiet.review(seen, "seen")
    row = quiet.worklist(0)["patients"]["Q"]
    assert [review["note"] for review in row["reviews"]] == ["Looks well.", None]
    assert (row["review"]["status"], row["needs_review"]) == ("seen", False)

    quiet.chart("Q", 0.1, BAD_SIGNS)
    row = quiet.run(0.25)["patients"]["Q"]
    assert (row["review"], row["needs_review"]) == (None, True)
    assert row["reviews"][0]["probability"] == seen["probability"]
    quiet.review(row, "acted")
    quiet.change("Q", admitted=at(-10.2))
    row = quiet.run(1)["patients"]["Q"]
    assert (len(row["reviews"]), row["needs_review"]) == (3, False), "its start was corrected"

    quiet.change("Q", left=at(1.5))
    quiet.admit("Q", 2)
    quiet.chart("Q", 2.1, BAD_SIGNS)
    row = quiet.run(2.25)["patients"]["Q"]
    assert (row["reviews"], row["review"], len(row["trend"])) == ([], None, 1)


def test_a_row_has_a_name_a_bed_and_reasons_and_those_who_leave_say_why(serve, database_url):
    hospital = Hospital(serve(default_model=None, database_url=database_url))
    row, server = hospital.run(0)["patients"][ILL], hospital.server
    assert (row["name"], row["ward"], row["bed"]) == (f"Zoë O'{ILL}", "North", "99")
    said = {reason["text"].split(",")[0]: reason["observed_at"] for reason in row["reasons"]}
    assert said["Respiratory rate 29/min"] == f"{at(-1)}Z"

    def tables_with(text):
        names = tables.metadata.tables
        return {n for n in names if text in str(query(database_url, f"SELECT * FROM {n}"))}

    assert tables_with("Zoë") == {"run_patients"}
    assert "Zoë" not in server.get(f"/predictions/{row['id']}").text + server.get("/metrics").text
    assert "Zoë" not in server.get(f"/models/{MODEL}/runs").text

    hospital.change(ILL, deteriorated=at(0.5))
    found = hospital.run(1)
    gone = found["left"][ILL]
    assert (gone["reason"], gone["name"]) == ("Had the event: deterioration", row["name"])
    left = hospital.run(13)["left"]
    assert (ILL in left, "Discharged" in {each["reason"] for each in left.values()}) == (
        False,
        True,
    )
    assert tables_with("Zoë") == set()

    erased, *_ = hospital.worklist(13)["patients"].values()
    server.command("erase", erased["patient_id"])
    hospital.stays = hospital.stays.drop("bed")
    assert {row["bed"] for row in hospital.run(13.1)["patients"].values()} == {None}
    assert tables_with(f"{erased['name']}'") == set()


def test_nobody_but_the_run_replaces_its_risk_or_reads_it(hospital):
    row, post = hospital.run(0)["patients"][ILL], hospital.server.post
    well = {"model": MODEL, "patient_id": ILL, "values": {"Heart rate, last": 70, "age": 30}}
    post("/predict", json=well | {"as_of": at(0.1)}).raise_for_status()
    assert hospital.worklist(0.2)["patients"][ILL] == row

    as_run = well | {"origin": "run", "encounter_id": f"{at(-30.5)}Z"}
    assert post("/predict", json=as_run | {"as_of": row["as_of"]}).json() == {"id": row["id"]}
    assert post("/predict", json=as_run | {"as_of": "2100-01-01T00:00Z"}).status_code == 422
    post("/predict", json=as_run | {"as_of": at(0.5)}).raise_for_status()
    assert hospital.run(0.5)["patients"][ILL]["flagged"]


def test_an_alert_is_sent_once_and_again_if_the_patient_is_worse(quiet, receiver):
    def sent(hours, code=0):
        receiver.messages.clear()
        found = quiet.run(hours, "--notify", receiver.url, code=code)
        assert not any(word in str(receiver.messages) for word in (ILL, "Zoë", "rate", "%"))
        assert "SECRET" not in json.dumps(found)
        return sorted(
            bed
            for bed in (7, 99)
            for m in receiver.messages
            if f"Bed: {bed}." in m and "North" in m
        )

    quiet.server.command("models", "silence", MODEL)
    eventually(lambda: quiet.server.get(f"/models/{MODEL}").json()["silent"])
    assert sent(0) == []
    quiet.server.command("models", "silence", MODEL, "--stop")
    eventually(lambda: not quiet.server.get(f"/models/{MODEL}").json()["silent"])
    assert sent(0) == [99]
    assert f"{quiet.server.url}/?model={MODEL}&ward=North#worklist" in receiver.messages[0]
    assert sent(0) == []

    quiet.review(quiet.worklist(0)["patients"]["Q"])
    quiet.chart("Q", 0.1, BAD_SIGNS)
    receiver.status = 500
    assert sent(0.25, code=1) == []
    assert (quiet.worklist(0.25)["alerts_failing"], "run_alerts" in quiet.checks()) == (True, True)
    receiver.status = 200
    assert (sent(1), quiet.worklist(1)["problem"], sent(2)) == ([7], None, [])
    assert sent(-1) == [], "a later prediction has replaced it"
    assert "cannot read URL 1" in quiet.run(2, "--notify", "nothing://SECRET", code=1)["said"]


def test_an_alert_survives_a_kill_and_two_runs_do_not_both_send_it(
    serve, postgres, receiver, monkeypatch
):
    hospital = Hospital(serve(default_model=None, database_url=postgres.new_database()))
    monkeypatch.setattr("service.db.alerts.LEASE", timedelta(seconds=3))
    due = sum(row["needs_review"] for row in hospital.run(0)["patients"].values())
    arguments, folder = hospital.arguments(0, "--notify", receiver.url), hospital.server.folder
    receiver.answering.clear()
    command = [sys.executable, "-m", "training.run", *arguments]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as killed:
        assert receiver.called.wait(60)
        killed.kill()
    receiver.answering.set()
    with ThreadPoolExecutor() as pool:
        done = list(pool.map(lambda _: run_process("training.run", arguments, folder), range(2)))
    assert [each.returncode for each in done] == [0, 0]
    assert len(receiver.messages) == len(set(receiver.messages)) == due


def test_a_revoked_key_turns_its_model_red(hospital):
    server = hospital.server
    key = server.key("run", "predict", "outcomes")["Authorization"].removeprefix("Bearer ")
    server.client.headers.update(server.key("reader", "read"))
    hospital.run(0, environment={"AMINET_API_KEY": key})
    server.command("keys", "revoke", "run")
    eventually(lambda: server.get("/me", headers={"Authorization": f"Bearer {key}"}).is_error)
    found = hospital.run(0.25, environment={"AMINET_API_KEY": key}, code=1)
    assert ("refusals" in hospital.checks(), "revoked" in found["refusals"][0]) == (True, True)
