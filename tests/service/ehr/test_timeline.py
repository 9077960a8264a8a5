"""A model of histories sees the same patient by every way in, and nothing after the as-of time."""

import csv
import json
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from aminet.codes import BIRTH, GENDER
from aminet.model.store import load_model
from tests.support import cohorts
from tests.support.records import (
    bundle,
    coded,
    condition,
    measured,
    medication,
    observation,
    person,
)
from tests.support.server import ServerThread
from training.synthetic import CODES, CREATININE, RXNORM, SMOKING

PREDICT = "/fhir/Patient/$predict?model=dated"
AS_OF = datetime(2024, 3, 10, 1, 30, tzinfo=UTC)
START, SECOND, DAY = AS_OF - timedelta(365), timedelta(seconds=1), timedelta(1)
HEART_FAILURE = next(iter(CODES))


@pytest.fixture(scope="module")
def running(dated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("timeline")
    for model in (dated, *map(load_model, ("diabetes", "synthea-mortality"))):
        cohorts.copy_model(model, folder / "models")
    server = ServerThread(folder, models_dir=folder / "models")
    yield server.wait()
    server.close()


@pytest.fixture
def server(running, monkeypatch):
    """CDS Hooks has no as-of time but the clock's."""
    monkeypatch.setattr("service.db.ids.now", lambda: AS_OF)
    return running


def concept(code):
    return coded(*reversed(code.split("|")))


def resource(time, code, value=None, unit=None):
    if isinstance(value, str):
        return observation(concept(code), effectiveDateTime=time, valueString=value)
    if value is not None:
        return measured(concept(code), value, unit, time)
    if code.startswith(RXNORM):
        return medication(concept(code), "MedicationRequest", authoredOn=time)
    return condition(concept(code), recordedDate=time)


def some_events(dice, days, ends):
    def time():
        moment = dice.choice([*ends, *(AS_OF + DAY * dice.uniform(*days) for _ in ends)])
        zone = timezone(timedelta(minutes=dice.choice([-720, -300, 0, 345, 840])))
        return (
            moment.date().isoformat()
            if dice.random() < 0.3
            else moment.astimezone(zone).isoformat()
        )

    events = [(time(), code) for code in dice.sample([*CODES, f"{RXNORM}|1"], 3)]
    events += [(time(), CREATININE, dice.randint(5, 30), "mg/L") for _ in range(3)]
    return [*events, (time(), SMOKING, dice.choice(["Never smoker", "Current smoker"]))]


def with_a_future(dice, patient, resources):
    """What the same record may look like some time after the as-of time."""
    later = dice.choice([(AS_OF + SECOND).isoformat(), AS_OF.date().isoformat(), "2025"])
    changes = {
        "Condition": {"clinicalStatus": coded("resolved"), "abatementDateTime": later},
        "MedicationRequest": {"status": dice.choice(["stopped", "completed", "on-hold"])},
        "Observation": {"meta": {"lastUpdated": "2025-01-01T00:00:00Z"}},
    }
    changed = [each | changes[each["resourceType"]] for each in resources]
    changed += [resource(*each) for each in some_events(dice, (0.01, 300), [AS_OF + SECOND])]
    pending = resource((AS_OF - SECOND).isoformat(), CREATININE, 9, "mg/dL")
    changed.append(pending | {"issued": later})
    changed.append(condition(concept(HEART_FAILURE), onsetDateTime="2024-01", recordedDate=later))
    return patient | {"deceasedDateTime": "2025-02-03"}, dice.sample(changed, len(changed))


def logged(server, prediction_id):
    return server.get(f"/predictions/{prediction_id}").json()


def seen(answer):
    findings = {each["name"]: each.get("value") for each in answer["findings"]}
    return round(answer["probability"], 5), findings


def by_fhir(server, patient, resources):
    answer = server.post(f"{PREDICT}&as_of={AS_OF.isoformat()}", json=bundle(patient, *resources))
    assert answer.is_success, answer.text
    return logged(server, answer.json()["id"])


def by_cds(server, patient, resources, model="dated"):
    (service,) = (s for s in server.get("/cds-services").json()["services"] if s["id"] == model)
    prefetch = {
        key: bundle(*(each for each in resources if query.startswith(each["resourceType"] + "?")))
        for key, query in service["prefetch"].items()
    }
    call = {"hook": "patient-view", "hookInstance": "1", "context": {"patientId": patient["id"]}}
    call["prefetch"] = prefetch | {"Patient": patient}
    answer = server.post(f"/cds-services/{model}", json=call)
    assert answer.is_success, answer.text
    return logged(server, answer.json()["cards"][0]["uuid"])


def by_files(dated, folder, records):
    """Every second patient is in a Bundle, and the others in NDJSON."""
    (folder / "fhir").mkdir()
    with (folder / "fhir" / "bulk.ndjson").open("w") as bulk:
        for number, (patient, resources) in enumerate(records):
            about = {"subject": {"reference": f"Patient/p{number}"}}
            own = [*(each | about for each in resources), patient | {"id": f"p{number}"}]
            if number % 2:
                (folder / "fhir" / f"{number}.json").write_text(json.dumps(bundle(*own)))
            else:
                bulk.writelines(json.dumps(each) + "\n" for each in own)
    rows = [
        {"subject_id": f"p{n}", "prediction_time": AS_OF.isoformat()} for n in range(len(records))
    ]
    cohorts.write_csv(folder / "at.csv", rows)
    options = ["--at", "at.csv", "--out", "out.csv", "--models-dir", dated.folder.parents[1]]
    result = cohorts.run("score", "dated", "fhir", *options, cwd=folder)
    assert result.returncode == 0, result.stderr
    with (folder / "out.csv").open(encoding="utf-8-sig") as file:
        return [float(row["probability"]) for row in csv.DictReader(file)]


def test_every_way_in_agrees_and_none_sees_the_future(server, dated, tmp_path):
    dice, records, risks = random.Random(0), [], []
    for _ in range(15):
        born = dice.choice(["1950-03-10", "1950-03-09", "1971", "1988-03"])
        events = some_events(dice, (-500, -2), [START, START - SECOND, AS_OF - 2 * DAY])
        events.append((AS_OF.isoformat(), CREATININE, 1.1, "mg/dL"))
        sent = [(born, BIRTH), (None, f"{GENDER}|male"), *events]
        sent = [dict(zip(("time", "code", "value", "unit"), each, strict=False)) for each in sent]
        request = {"model": "dated", "as_of": AS_OF.isoformat(), "events": sent}
        expected = seen(server.post("/predict", json=request).json())
        then = person(birthDate=born), [resource(*each) for each in events]
        for record in (then, with_a_future(dice, *then), with_a_future(dice, *then)):
            assert seen(by_fhir(server, *record)) == expected
            assert seen(by_cds(server, *record)) == expected
            records.append(record)
            risks.append(expected[0])
    assert len(set(risks)) > 10
    assert by_files(dated, tmp_path, records) == pytest.approx(risks, abs=2e-5)


@pytest.mark.parametrize(
    ("time", "counts"),
    [
        ("2024-03-10T01:30:00Z", True),
        ("2024-03-10T15:30:00+14:00", True),
        ("2024-03-09T20:30:01-05:00", False),
        ("2024-03-09", True),
        ("2024-03-10", False),
        ("2023-03-11T01:30:00Z", True),
        ("2023-03-11T01:29:59Z", False),
        ("2023-03-11", True),
        ("2023-03-10", False),
    ],
)
def test_both_ends_of_the_window(server, time, counts):
    resources = [resource(time, HEART_FAILURE), resource("2024-01-01", CREATININE, 1.0, "mg/dL")]
    for way in (by_fhir, by_cds):
        made = way(server, person(), resources)
        assert ("Heart failure" in seen(made)[1]) == counts
        assert (HEART_FAILURE in json.dumps(made["request"])) == counts


def test_what_was_left_out_is_reported_and_the_log_is_bounded(server):
    resources = [
        resource("2024-01-01", HEART_FAILURE) | {"id": "c1"},
        resource("2024-01-01", CREATININE, 88, "umol/L"),
        resource("2020-01-01", CREATININE, 1, "mg/dL"),
        resource("2025-01-01", CREATININE, 1, "mg/dL"),
        condition(concept(list(CODES)[1])),
        resource("2024-03-01", "urn:local|note", "Lives with Ann"),
        *(resource("2024-02-01", f"urn:local|{number}") for number in range(150)),
    ]
    parameters = [
        {"name": "record", "resource": bundle(person(), *resources)},
        {"name": "as_of", "valueDateTime": "2024-03-05"},
    ]
    answer = server.post(
        PREDICT, json={"resourceType": "Parameters", "parameter": parameters}
    ).json()
    notes = " ".join(note["text"] for note in answer["note"])
    for said in (
        "in a unit that cannot be converted: Creatinine",
        "later than the as-of time: 1 of",
        "look-back: 1 of",
        "no date that can be read: Type 2 diabetes",
        "and 139 more",
    ):
        assert said in notes
    assert answer["basis"] == [{"reference": "Condition/c1", "display": "Heart failure"}]
    request = logged(server, answer["id"])["request"]
    assert request["as_of"] == "2024-03-05"
    assert sum(each["code"].startswith("urn:local") for each in request["events"]) == 100
    assert "Ann" not in json.dumps(request)


def test_an_unreadable_as_of_is_refused(server):
    answer = server.post(f"{PREDICT}&as_of=yesterday", json=bundle(person()))
    assert (answer.status_code, answer.json()["issue"][0]["expression"]) == (422, ["as_of"])


def test_a_model_of_a_table_is_read_as_of_then_too(server):
    thirst, urine = coded("17173007"), {"text": "Polyuria"}
    past = [condition(thirst, onsetDateTime="2019-01-01")]
    future = [
        past[0] | {"clinicalStatus": coded("resolved"), "abatementDateTime": "2020-06-02"},
        condition(urine, onsetDateTime="2019-01-01", recordedDate="2020-06-02"),
        observation(thirst, valueBoolean=False, effectiveDateTime="2020-06-01T00:00:01Z"),
    ]
    for died, resources in (({}, past), ({"deceasedDateTime": "2021"}, future)):
        record = bundle(person(birthDate="1970-06-02", **died), *resources)
        answer = server.post("/fhir/Patient/$predict?model=diabetes&as_of=2020-06-01", json=record)
        request = logged(server, answer.json()["id"])["request"]
        assert request["symptoms"] == ["Polydipsia"]
        assert request["values"]["Age"] == 49
        assert "has died" not in answer.text


def test_whole_public_records_get_a_risk_and_a_card(running, public_data):
    paths = sorted((public_data / "fhir" / "synthea").glob("*.json"))
    assert paths
    for record in (json.loads(path.read_bytes()) for path in paths):
        answer = running.post("/fhir/Patient/$predict?model=synthea-mortality", json=record).json()
        assert len(answer["basis"]) > 1
        patient, *resources = (each["resource"] for each in record["entry"])
        card = by_cds(running, patient, resources, "synthea-mortality")
        assert seen(card) == seen(logged(running, answer["id"]))
