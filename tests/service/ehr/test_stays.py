"""A model of a stay's hours sees the same patient by every way in."""

import csv
import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from aminet.codes import BIRTH, GENDER
from aminet.model.store import load_model
from aminet.time import UTC_CLOCK
from service.ehr.cds.queries import queries_of
from tests.support import cohorts
from tests.support.fhir_server import FhirServer
from tests.support.records import SNOMED, bundle, coded, condition, measured, patient_view, person
from tests.support.server import ServerThread
from training.cohort.cohort import read_cohort
from training.cohort.requests import Requests
from training.options import FitOptions, ReplayOptions

HOUR, ADMITTED = timedelta(hours=1), datetime(2024, 3, 9, 8, tzinfo=UTC)
MIDNIGHT = ADMITTED + 16 * HOUR
LOINC, WARD = "http://loinc.org", "urn:ward"
PULSE, SHOCK, FALL = "8867-4", "27942005", "1912002"
STUDY = {
    "look_back_hours": 6,
    "horizon_hours": 8,
    "recent_hours": 1,
    "summaries": "last,lowest,highest,mean,first,change,count,since",
    "stay": {"start": [f"{WARD}|ICU*"]},
    "index": {"every_hours": 2},
    "outcome": {"codes": [f"{SNOMED}|{SHOCK}"], "first": True, "during_stay": True},
}


def record(number):
    """The start code is an Encounter's second coding. A fall has a date and no time."""
    dice, is_ill = random.Random(number), number % 3 == 0
    kind = {"coding": [*coded("305351004")["coding"], *coded("ICU-2", WARD)["coding"]]}
    period = {"start": ADMITTED.isoformat(), "end": (ADMITTED + 23 * HOUR).isoformat()}
    own = [{"resourceType": "Encounter", "status": "finished", "type": [kind], "period": period}]
    for hour in range(0, 23, 3):
        pulse = dice.randint(60, 90) + 2 * hour * is_ill
        when = (ADMITTED + hour * HOUR).isoformat()
        own.append(measured(coded(PULSE, LOINC, display="Pulse"), pulse, "/min", when))
    own += [condition(coded(FALL), recordedDate=day) for day in ("2024-03-09", "2024-03-10")]
    if is_ill:
        own.append(condition(coded(SHOCK), recordedDate=(ADMITTED + 21 * HOUR).isoformat()))
    about = {"subject": {"reference": f"Patient/p{number}"}}
    return person(id=f"p{number}", birthDate=f"{1940 + number}-06-01"), [e | about for e in own]


def events_of(number):
    patient, (_, *resources) = record(number)
    events = [{"code": BIRTH, "time": patient["birthDate"]}, {"code": f"{GENDER}|male"}]
    events.append({"code": f"{SNOMED}|305351004", "time": ADMITTED.isoformat()})
    for each in resources:
        code = "{system}|{code}".format(**each["code"]["coding"][0])
        time = each.get("effectiveDateTime") or each["recordedDate"]
        value = each.get("valueQuantity", {}).get("value")
        events.append({"code": code, "time": time, "value": value})
    return [*events, {"code": f"{WARD}|ICU-2", "time": ADMITTED.isoformat()}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ward")
    (folder / "fhir").mkdir()
    for number in range(45):
        patient, resources = record(number)
        (folder / "fhir" / f"{number}.json").write_text(json.dumps(bundle(patient, *resources)))
    cohorts.train(
        folder / "fhir",
        folder / "models",
        name="ward",
        label=None,
        steps=30,
        most_findings=500,
        **STUDY,
    )
    return folder


@pytest.fixture(scope="module")
def ward(folder):
    return load_model("ward", models_dir=folder / "models")


@pytest.fixture(scope="module")
def server(folder):
    server = ServerThread(folder, models_dir=folder / "models", default_model="ward")
    yield server.wait()
    server.close()


def by_cds(server, patient, resources):
    (service,) = server.get("/cds-services").json()["services"]
    ehr = FhirServer()
    try:
        ehr.reset(patient, *resources)
        call = patient_view(patient) | {"prefetch": ehr.prefetch(service["prefetch"])}
    finally:
        ehr.close()
    return server.post("/cds-services/ward", json=call).json()["cards"][0]


def test_every_way_in_agrees_long_after_the_stay_began(server, folder, monkeypatch):
    done = cohorts.run("score", "ward", "fhir", "--out", "out.csv", cwd=folder)
    assert done.returncode == 0, done.stderr
    with (folder / "out.csv").open(encoding="utf-8-sig") as file:
        scored = [row for row in csv.DictReader(file) if "p1" in row.values()]
    patient, resources = record(1)
    assert len(scored) == 11
    for number, row in enumerate(scored, 1):
        as_of = ADMITTED + 2 * number * HOUR
        monkeypatch.setattr("service.db.ids.now", lambda as_of=as_of: as_of)
        sent = {"events": events_of(1), "as_of": as_of.isoformat()}
        direct = server.post("/predict", json=sent).json()
        path = f"/fhir/Patient/$predict?as_of={as_of.isoformat()}"
        assessed = server.post(path, json=bundle(patient, *resources)).json()
        card = by_cds(server, patient, resources)
        values = {each["name"]: each.get("value") for each in direct["findings"]}
        assert values["Hours in the stay"] == 2 * number
        assert ("Pulse, recent mean" in values) == (2 * number % 3 < 2)
        assert not [w for w in direct["warnings"] if "recent" in w.get("finding", "")]
        assert direct["probability"] == pytest.approx(float(row["probability"]), abs=1e-5)
        for key in (assessed["id"], card["uuid"]):
            logged = server.get(f"/predictions/{key}").json()
            assert logged["findings"] == direct["findings"]
            assert logged["horizon_days"] == 8 / 24
        assert "within 8 hours" in card["summary"]
        end = assessed["prediction"][0]["whenPeriod"]["end"]
        assert datetime.fromisoformat(end) == as_of + 8 * HOUR
    server.command("reproduce", card["uuid"])


def test_a_stay_with_no_start_is_warned_of(ward):
    answer = ward.predict(events=events_of(1)[:-1], as_of=MIDNIGHT)
    (warning,) = (w for w in answer["warnings"] if w.get("finding") == "Hours in the stay")
    assert "No start of a stay" in warning["message"]


def test_a_stay_that_has_ended_is_noted(server):
    patient, resources = record(1)
    path = f"/fhir/Patient/$predict?as_of={(ADMITTED + 24 * HOUR).isoformat()}"
    assert "stay has ended" in server.post(path, json=bundle(patient, *resources)).text


def test_the_model_describes_itself_in_hours(server):
    model = server.get("/models/ward").json()
    assert (model["within"], model["history"]["look_back_days"]) == ("within 8 hours", 0.25)
    for example in ("example", "events_example"):
        answer = server.post("/predict", json=model[example]).json()
        assert "Hours in the stay" in [each["name"] for each in answer["findings"]]
    known = {f["name"]: f for f in server.get("/models/ward/vocabulary").json()["findings"]}
    assert known["Pulse, hours since"]["unit"] == "h"
    assert known["Pulse, recent mean"]["recent_hours"] == 1
    assert known["Hours in the stay"]["lasts"]


def test_follow_up_that_ends_at_the_horizon_is_not_censored(tmp_path):
    """Those who stay well leave after 23 hours, which is 5 after the prediction at 18."""
    for number in range(45):
        patient, resources = record(number)
        timed = (each for each in resources if each.get("code") != coded(FALL))
        (tmp_path / f"{number}.json").write_text(json.dumps(bundle(patient, *timed)))
    study = STUDY | {"horizon_hours": 5, "outcome": {"codes": [f"{SNOMED}|{SHOCK}"], "first": True}}
    labels = read_cohort([tmp_path], FitOptions(name="m", **study)).labels
    assert (~labels.follow_up.is_known(labels.horizon_days)).sum() == 30 * 2


def test_no_question_asks_for_what_is_worked_out(ward):
    asked = ward.predict(values={"Age": 60}, questions=10)["questions"]
    summaries = {each["name"].partition(", ")[2] for each in asked}
    assert summaries - {""}
    assert summaries <= {"", "last", "lowest", "highest", "mean"}


def test_a_lasting_result_is_fetched_at_any_date(ward):
    history = ward.manifest.vocabulary.history
    concepts = [c.model_copy(update={"lasts": True}) for c in history.concepts]
    vocabulary = ward.manifest.vocabulary.model_copy(
        update={"history": history.model_copy(update={"concepts": concepts})}
    )
    lasting = ward.manifest.model_copy(update={"vocabulary": vocabulary})
    for manifest, is_dated in ((ward.manifest, True), (lasting, False)):
        queries = [each.template for each in queries_of(manifest, MIDNIGHT.date())]
        assert any("date=ge" in each for each in queries) == is_dated
        assert any(f"code={PULSE}" in each for each in queries)


def test_a_replay_keeps_the_start_of_the_stay(server, ward, folder):
    known = server.get("/models/ward/vocabulary").json()["findings"]
    requests = Requests([folder / "fhir"], ReplayOptions.of(STUDY), known, 0.25)
    moved = requests.of("p1", UTC_CLOCK.place(MIDNIGHT), MIDNIGHT + 1000 * HOUR)
    expected = ward.predict(events=events_of(1), as_of=MIDNIGHT)
    assert ward.predict(**moved)["findings"] == expected["findings"]


def test_every_hour_is_exported_and_can_be_trained_on(server, folder):
    hours = [(n, ADMITTED + hour * HOUR) for n in range(30) for hour in (4, 14, 15)]
    for number, as_of in hours:
        sent = {"events": events_of(number), "as_of": as_of.isoformat(), "encounter_id": "1"}
        key = server.post("/predict", json=sent | {"patient_id": f"e{number}"}).json()["id"]
        ended = ADMITTED + (21 if number % 3 == 0 else 23) * HOUR
        report = {"outcome": number % 3 == 0, "observed_at": ended.isoformat()}
        server.client.put(f"/predictions/{key}/outcome", json=report).raise_for_status()
    server.command("export", "ward", "--out", folder / "log.jsonl")
    lines = list(map(json.loads, (folder / "log.jsonl").read_text().splitlines()))
    assert (len(lines), sum(each["outcome"] for each in lines)) == (90, 20)
    assert {each["follow_up_days"] for each in lines if not each["outcome"]} == {8 / 24}
    done = cohorts.run("fit", "log.jsonl", "--from", "ward", "--dry-run", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "30 patients, in 90 records" in done.stdout
