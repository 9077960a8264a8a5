import json
import re

import pytest

from service.db.patient_ids import Spellings, likeness, search_pattern
from tests.release.test_release import RELEASES, restore
from tests.support.cohorts import PATIENT
from tests.support.commands import run_module
from tests.support.server import query

URL = "https://ehr.example/fhir/Patient/A1"
SAME = ["A1", "A1 ", "\u00a0A1\t", "\ufeffA\u200e1", "Patient/A1", "Patient/A1/_history/2", URL]
SIMILAR = ["a1", "0A1", "A01", "A-1", "Ａ１", "urn:oid:1.2|A1", "urn:uuid:A1", "A1^^^WARD^MR"]
OTHERS = ["A10", "BA1", "Patient/A11", "A1|7", "Patient/7/_history/A1"]


def send(server, *patients):
    batch = {"patients": [PATIENT | each for each in patients]}
    return [each["id"] for each in server.post("/predict/batch", json=batch).json()["results"]]


def sent_as(server, patient_ids):
    return set(send(server, *({"patient_id": each} for each in patient_ids)))


@pytest.mark.parametrize("typed", SAME)
def test_any_form_may_be_typed(typed):
    logged = SAME + SIMILAR + OTHERS
    assert list(filter(Spellings(typed, logged).is_same, logged)) == SAME
    assert [each for each in logged if likeness(each) == likeness(typed)] == SAME + SIMILAR


def test_one_id_on_two_servers_is_two_people():
    logged = ["A1", URL, URL.replace("ehr", "lab")]
    for typed in logged:
        assert list(filter(Spellings(typed, logged).is_same, logged)) == [typed]


def test_accents_and_numbers():
    assert Spellings("Zoë", []).is_same("Zoe\u0308")
    assert re.search(search_pattern("Zoë7"), "ZOE\u0308-007")
    assert likeness("7001") == likeness("007001") == likeness("7001.0") != likeness("70010")


def test_erase_and_audit_take_the_same_and_name_the_similar(serve, database_url):
    server = serve(database_url=database_url)
    theirs, kept = sent_as(server, SAME), sent_as(server, SIMILAR + OTHERS)
    theirs.update(send(server, {"values": PATIENT["values"] | {"mrn": "Patient/A1 "}}))
    kept.update(send(server, {"values": PATIENT["values"] | {"mrn": "A_1"}}))
    query(
        database_url, "INSERT INTO run_unscored VALUES ('trial', '', ' Patient/A1', 'None.', true)"
    )
    server.get("/predictions").raise_for_status()

    trail, erased = server.run(["audit", "--patient-id", URL]), server.run(["erase", " A1"])
    assert {json.loads(line)["prediction_id"] for line in trail.stdout.splitlines()} == theirs
    assert server.logged_ids() == kept
    assert query(database_url, "SELECT * FROM run_unscored") == []
    similar = [*SIMILAR, "A_1"]
    assert (trail.returncode, erased.returncode) == (0, 1)
    for result in (trail, erased):
        assert [each for each in similar + OTHERS if repr(each) in result.stderr] == similar
    server.command("erase", "A1", *(f"--other={each}" for each in similar))
    assert server.command("erase", "urn:oid:1.2|A1", check=False)
    assert len(server.logged_ids()) == len(kept) - 1


def test_an_id_that_may_be_a_fhir_identifier_is_not_passed_over_in_silence(serve):
    server = serve()
    sent_as(server, ["p1", "p2"])
    query(server.database_url, "UPDATE predictions SET origin = 'fhir'")
    assert "Patient.id alone" in server.command("erase", "MRN-778", check=False)
    assert server.command("erase", "MRN-778", "--not-in-fhir") == "Predictions deleted: 0."
    sent_as(server, ["MRN-9"])
    found = server.run(["erase", "MRN-9"])
    assert (found.returncode, "Patient.id alone" in found.stderr) == (0, True)
    assert server.command("erase", "p1") == "Predictions deleted: 1."
    assert server.command("erase", "Patient/p1") == "Predictions deleted: 0."


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_released_log_is_searched_by_the_same_rule(release, tmp_path):
    url = f"sqlite:///{tmp_path}/aminet.db"
    restore(release, url)
    query(url, "UPDATE predictions SET patient_id = 'A ' WHERE patient_id = 'A'")
    result = run_module("service", ["erase", "Patient/A"], tmp_path, {"AMINET_DATABASE_URL": url})
    assert (result.returncode, result.stdout) == (0, "Predictions deleted: 1.\n")
