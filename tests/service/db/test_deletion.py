import json
import sqlite3
from contextlib import closing

import pytest

from service.db import records, tables
from service.db.engine import PAGE, migrated, writing
from tests.support.cohorts import PATIENT
from tests.support.server import query

KEY = {"Idempotency-Key": "night-run"}


def on_disk(server, text):
    """Closing a file drops its process's locks on it, so the server must be another process."""
    return any(text.encode() in path.read_bytes() for path in server.folder.glob("aminet.db*"))


def stored(server):
    return str([query(server.database_url, f"SELECT * FROM {t}") for t in tables.metadata.tables])


def send(server, patients):
    return server.post("/predict/batch", json={"patients": patients}, headers=KEY).json()["results"]


def test_erase_and_purge(serve, database_url):
    server = serve(database_url=database_url)
    gone = server.predict(KEY, patient_id="FORGET-ME").json()["id"]
    kept = server.predict(patient_id="other").json()["id"]
    assert server.command("erase", "FORGET-ME", "--dry-run").endswith("deleted: 1.")
    assert server.logged_ids() == {gone, kept}
    server.command("erase", "FORGET-ME")
    server.command("purge", "--older-than-days", "1")
    assert server.predict(KEY, patient_id="FORGET-ME").json()["code"] == "prediction_not_found"
    assert server.logged_ids() == {kept}
    assert "FORGET-ME" not in stored(server)
    trail = [json.loads(line) for line in server.command("audit").splitlines()]
    assert [(e["action"], e["prediction_id"]) for e in trail] == [("erase", gone), ("purge", None)]
    server.post("/predict/batch", json={"patients": [PATIENT] * 1000})
    assert server.command("purge", "--older-than-days", "0").endswith("deleted: 1,001.")
    assert query(database_url, "SELECT * FROM idempotency_keys") == []


def test_another_programs_reader_holds_up_the_erasure_but_not_the_traffic(spawn):
    server = spawn(database_timeout_seconds=2)
    server.predict(patient_id="FORGET-ME")
    with server.under_load(2) as responses:
        with closing(sqlite3.connect(server.folder / "aminet.db")) as reader:
            reader.executescript("BEGIN; SELECT * FROM predictions;")
            said = server.command("erase", "FORGET-ME", "--wait", "2.5", check=False)
        assert "Not finished" in said
        assert on_disk(server, "FORGET-ME")
        server.command("erase", "FORGET-ME")
        assert not on_disk(server, "FORGET-ME")
    assert {response.status_code for response in responses} == {200}


def test_a_half_read_audit_trail_holds_up_nothing(serve):
    server = serve()
    made = server.predict(patient_id="FORGET-ME").json()["id"]
    with migrated(server.database_url) as engine:
        with writing(engine) as connection:
            records.record_access(connection, "read", [made] * 2 * PAGE, caller=None)
        trail = records.audit_trail(engine, prediction_ids=None, since=None)
        next(trail)
        assert server.command("erase", "FORGET-ME") == "Predictions deleted: 1."
        assert [entry["id"] for entry in trail] == list(range(2, 2 * PAGE + 2))


def test_a_retried_batch_leaves_the_erased_patient_erased(serve, database_url):
    server = serve(database_url=database_url)
    patients = [PATIENT | {"patient_id": name} for name in ("A", "FORGET-ME", "B")]
    first = send(server, patients)
    server.command("erase", "FORGET-ME")
    again = send(server, patients)
    assert again[::2] == first[::2]
    assert again[1]["code"] == "prediction_not_found"
    assert server.logged_ids() == {first[0]["id"], first[2]["id"]}


def test_nothing_is_kept_of_a_refused_patient(serve):
    server = serve()
    patients = [PATIENT, {"symptoms": ["zzyzx fever"]}, {"values": {"age": "zzyzx"}}]
    first = send(server, patients)
    assert "zzyzx" in str(first)
    assert "zzyzx" not in stored(server)
    assert send(server, patients) == first


def test_erasing_strips_the_refusals_that_an_earlier_release_kept(serve, database_url):
    server = serve(database_url=database_url)
    patients = [PATIENT, {"symptoms": ["zzyzx fever"]}]
    first = send(server, patients)
    whole = [first[0]["id"], {"code": first[1]["code"], "message": "zzyzx fever is not known"}]
    query(database_url, f"UPDATE idempotency_keys SET results = '{json.dumps(whole)}'")
    server.command("erase", "the refused patient")
    assert "zzyzx" not in stored(server)
    assert send(server, patients) == first


def whole_row(server, patient_id=None, **cells):
    return server.predict(patient_id=patient_id, values=PATIENT["values"] | cells).json()["id"]


def test_an_id_inside_a_whole_row_is_erased(serve, database_url):
    server = serve(database_url=database_url)
    kept = {whole_row(server, patient="A-10420"), whole_row(server, age=58, patient=580)}
    for patient_id, cells in [
        ("A-1042", {"patient": "A-1042"}),
        ("Zoë_100%", {"hospital number": "Zoë_100%"}),
        ("7001", {"MRN": 7001.0}),
        ("58", {"patient": 58}),  # It is also the age of those who are kept.
    ]:
        whole_row(server, **cells)
        assert server.command("erase", patient_id) == "Predictions deleted: 1."
    assert server.logged_ids() == kept


@pytest.mark.parametrize("patient_id", [None, "someone else"])
def test_a_number_under_an_unknown_name_is_erased_only_on_request(serve, patient_id):
    server = serve()
    made = whole_row(server, patient_id, chart=123456)
    said = server.command("erase", "123456", check=False)
    assert "under 'chart': 1" in said
    assert "still in the log" in said
    assert server.logged_ids() == {made}
    server.command("erase", "123456", "--column", "Chart")
    assert server.logged_ids() == set()
