"""What is erased or revoked stays so, under any of a patient's ids and through a restore."""

import pytest

from tests.service.db.test_backup import aminet
from tests.support import records
from tests.support.server import eventually, query

MRN, INSURER = "https://hospital.example/mrn", "https://insurer.example/member"


def by_fhir(server, id, *identifiers):
    person = records.person(id=id, identifier=[{"system": s, "value": v} for s, v in identifiers])
    condition = records.condition("insomnia", subject={"reference": f"Patient/{id}"})
    bundle = records.bundle(person, condition)
    return server.post("/fhir/Patient/$predict", json=bundle).raise_for_status().json()["id"]


@pytest.mark.parametrize("typed", ["M-1042", f"{MRN}|M-1042", "998877"])
def test_a_patient_is_erased_by_any_identifier_and_none_is_stored(serve, database_url, typed):
    server = serve(database_url=database_url)
    by_fhir(server, "p1", (MRN, "M-1042"), (INSURER, "998877"))
    by_fhir(server, "p1")
    other = by_fhir(server, "p2", (MRN, "M-2000"))
    stored = [
        query(database_url, f"SELECT * FROM {t}") for t in ("predictions", "patient_identifiers")
    ]
    assert "M-1042" not in str(stored)
    assert "deleted: 2." in server.command("erase", typed)
    assert server.logged_ids() == {other}
    assert query(database_url, "SELECT prediction_id FROM patient_identifiers") == [(other,)]


def test_a_number_that_two_people_have_erases_neither_until_its_system_is_named(serve):
    server = serve()
    first, second = by_fhir(server, "p1", (MRN, "7001")), by_fhir(server, "p2", (INSURER, "7001"))
    doubt = server.command("erase", "7001", check=False)
    assert "'p1'" in doubt
    assert "'p2'" in doubt
    assert server.logged_ids() == {first, second}
    server.command("erase", f"{MRN}|7001")
    assert server.logged_ids() == {second}


def test_a_record_number_that_is_another_patients_id_erases_only_that_patient(serve):
    server = serve()
    by_fhir(server, "7001", (MRN, "5"))
    other = by_fhir(server, "p2", (MRN, "7001"))
    assert "'p2'" in server.command("erase", "7001", check=False)
    assert server.logged_ids() == {other}


def test_erasing_by_the_fhir_id_names_what_is_logged_under_the_record_number(serve):
    server = serve()
    by_fhir(server, "p1", (MRN, "M-1042"))
    server.predict(patient_id="M-1042")
    assert "'M-1042'" in server.command("erase", "Patient/p1", check=False)


@pytest.mark.parametrize("command", [("erase", "A"), ("purge", "--older-than-days", "0")])
def test_the_counts_of_refusals_outlast_a_deletion(serve, database_url, command):
    server = serve(database_url=database_url, monitoring_seconds=0.1)
    server.predict(patient_id="A")
    server.predict(values={"age": "old"})
    counts = "SELECT setup, report FROM monitoring WHERE setup LIKE '(refusals)%'"
    before = eventually(lambda: query(database_url, counts))
    server.command(*command)
    assert server.logged_ids() == set()
    assert query(database_url, counts) == before


def test_erasures_and_revocations_carry_over_into_a_restored_backup(serve, database_url, tmp_path):
    server = serve(database_url=database_url)
    server.predict(patient_id="Returned")
    server.command("erase", "Returned")
    kept = {server.predict(patient_id=who).json()["id"] for who in ("Returned", "B-2000")}
    made = server.predict(patient_id="A-1042").json()["id"]
    server.client.put(f"/predictions/{made}/outcome", json={"outcome": True}).raise_for_status()
    server.predict(values={"age": 58, "mrn": "A-1042"})
    left, stays = server.key("left", "read"), server.key("stays", "predict", "read", "outcomes")
    server.command("backup", "monday.backup")
    server.command("erase", "A-1042")
    server.command("keys", "revoke", "left")
    server.close()

    for _ in range(2):
        code, said = aminet(tmp_path, database_url, "restore", "monday.backup", "--replace")
        assert (code, server.logged_ids()) == (0, kept), said
    assert query(database_url, "SELECT * FROM outcomes") == []
    server = serve(database_url=database_url)
    assert [server.get("/models", headers=key).status_code for key in (left, stays)] == [401, 200]
    run = server.predict(stays, patient_id="A-1042", origin="run", as_of="2026-01-01T08:00Z")
    assert run.json()["code"] == "erased"


def test_they_carry_over_from_another_database_which_stays_locked(serve, tmp_path):
    first = serve(database_url=f"sqlite:///{tmp_path}/first.db")
    first.command("erase", "Early")
    kept = first.predict(patient_id="B").json()["id"]
    first.predict(patient_id="A")
    first.command("backup", "first.backup")
    url = f"sqlite:///{tmp_path}/second.db"
    aminet(tmp_path, url, "erase", "A")
    aminet(tmp_path, url, "keys", "add", "later", "--scope", "read")

    assert aminet(tmp_path, url, "restore", "first.backup", "--replace")[0] == 0
    second = serve(database_url=url)
    assert second.logged_ids() == {kept}
    assert second.get("/models").status_code == 401
    key = second.key("run", "predict", "outcomes")
    eventually(lambda: second.get("/models", headers=key).is_success)
    for who in ("Early", "A"):
        run = second.predict(key, patient_id=who, origin="run", as_of="2026-01-01T08:00Z")
        assert run.json()["code"] == "erased"
