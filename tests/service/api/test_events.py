"""`events` in a request are summarised as in training, and nothing after `as_of` counts."""

import random
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from aminet.events import MAX_EVENTS
from service import RefusalError
from tests.support import cohorts
from tests.support.histories import requests_of
from tests.support.server import ServerThread
from training.synthetic import CODES, CREATININE, SMOKING, SNOMED, make_history

HEART_FAILURE = f"{SNOMED}|84114007"
WOMAN = {"code": "GENDER//F"}
AS_OF = "2024-06-01T12:00:00Z"


@pytest.fixture(scope="module")
def service(dated, tmp_path_factory):
    models = dated.folder.parents[1]
    running = ServerThread(
        tmp_path_factory.mktemp("events"), models_dir=models, default_model="dated"
    )
    yield running.wait()
    running.close()


def ask(service, *events, **fields):
    return service.post("/predict", json={"events": events, "as_of": AS_OF} | fields)


def values_of(answer):
    return {finding["name"]: finding.get("value") for finding in answer["findings"]}


def test_score_and_predict_agree_for_every_patient(service, dated, tmp_path):
    folder = dated.folder.parents[2]
    events, labels = folder / "events.csv", folder / "labels.csv"
    flags = "--at", labels, "--out", "scores.csv", "--models-dir", folder / "models"
    result = cohorts.run("score", "dated", events, *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    scored = [float(row["probability"]) for row in cohorts.read_csv(tmp_path / "scores.csv")]
    patients = requests_of(cohorts.read_csv(events), cohorts.read_csv(labels))
    results = service.post("/predict/batch", json={"patients": patients}).json()["results"]
    assert len(set(scored)) > 500
    assert [each["probability"] for each in results] == pytest.approx(scored, abs=1e-5)
    assert not any(each["unknown"] for each in results)
    own = dated.predict(events=patients[0]["events"], as_of=patients[0]["as_of"])
    assert own["probability"] == pytest.approx(scored[0], abs=1e-5)


@pytest.mark.parametrize(
    ("as_of", "time", "counts"),
    [
        (AS_OF, "2024-06-01T12:00:00", True),
        (AS_OF, "2024-06-01T12:00:00.000001Z", False),
        (AS_OF, "2024-06-02T02:00:00+14:00", True),
        (AS_OF, "2024-06-01T04:00:01-08:00", False),
        ("2024-06-01T01:00:00+02:00", "2024-05-31T23:30:00Z", False),
        (AS_OF, "2024-06-01", False),
        (AS_OF, "2024-05-31", True),
        (AS_OF, "2024-06", False),
        ("2024-06-01", "2024-06-01", True),
        ("2024-06-01", "2024-06-02", False),
        (AS_OF, "2023-06-02T12:00:00Z", True),
        (AS_OF, "2023-06-02T11:59:59.999999Z", False),
        (AS_OF, "2023-06-02T13:00:00+02:00", False),
        (AS_OF, "2023-06-02", True),
        (AS_OF, "2023-06-01", False),
        (AS_OF, None, False),
    ],
)
def test_both_ends_of_the_window(service, as_of, time, counts):
    answer = ask(service, WOMAN, {"time": time, "code": HEART_FAILURE}, as_of=as_of).json()
    assert ("Heart failure" in values_of(answer)) == counts


def test_nothing_outside_the_window_changes_an_answer(service):
    chance = random.Random(0)
    codes = [*CODES, CREATININE, SMOKING, "GENDER//M", "MEDS_DEATH", "never seen"]

    def zoned(moment):
        return moment.astimezone(
            timezone(timedelta(minutes=15 * chance.randint(-48, 56)))
        ).isoformat()

    def outside(as_of):
        gap = timedelta(microseconds=chance.choice([1, int(10 ** chance.uniform(0, 13.5))]))
        start, is_later = as_of - timedelta(365), chance.random() < 0.7
        if chance.random() < 0.6:
            time = zoned(as_of + gap if is_later else start - gap)
        else:  # The as-of time is within its day, so that day is not over.
            time = (as_of + gap if is_later else start - gap - timedelta(1)).date().isoformat()
        return {
            "time": time,
            "code": chance.choice(codes + ["MEDS_BIRTH"] * is_later),
            "value": chance.choice([None, False, 99.5, "Current smoker", "12 furlongs"]),
            "unit": chance.choice([None, "mg/dL", "kg"]),
        }

    for patient in requests_of(*make_history(40, 1)):
        as_of = datetime.fromisoformat(patient["as_of"]).replace(second=30, tzinfo=UTC)
        until = as_of.replace(tzinfo=None).isoformat()
        past = [event for event in patient["events"] if event.get("time", "") <= until]
        added = ([*past, *(outside(as_of) for _ in range(15))] for _ in range(3))
        variants = [past, patient["events"], *(chance.sample(each, len(each)) for each in added)]
        answers = [ask(service, *each, as_of=zoned(as_of)).json() for each in variants]
        first, *others = (each | {"id": None, "created_at": None} for each in answers)
        assert first["findings"]
        assert others == [first] * 4


def test_with_no_as_of_the_log_has_the_time_that_was_used(service):
    recent = (datetime.now(UTC) - timedelta(minutes=1)).isoformat()
    events = [
        {"time": recent, "code": HEART_FAILURE},
        {"time": "2999-01-01", "code": CREATININE, "value": 3},
    ]
    body, key = {"events": events, "as_of": None}, {"Idempotency-Key": "now"}
    answer, again = (service.post("/predict", json=body, headers=key).json() for _ in range(2))
    assert values_of(answer) == {"Heart failure": None}
    assert again == answer
    logged = service.get(f"/predictions/{answer['id']}").json()
    assert logged["request"]["events"] == events
    assert datetime.fromisoformat(logged["request"]["as_of"]) == datetime.fromisoformat(
        logged["as_of"]
    )
    assert "logged" in service.command("reproduce", answer["id"])


@pytest.mark.parametrize(
    ("event", "field"),
    [
        ({"code": "a", "time": "01/02/2024"}, "events.1.time"),
        ({"code": "a", "time": "2024-02-30"}, "events.1.time"),
        ({"code": "a", "time": "2024-13"}, "events.1.time"),
        ({"code": "a", "time": 1717243200}, "events.1.time"),
        ({"code": "a", "time": ""}, "events.1.time"),
        ({"time": "2024-01-01"}, "events.1.code"),
        ({"code": 42}, "events.1.code"),
        ({"code": "a\0"}, "events.1.code"),
        ({"code": "a", "value": [1]}, "events.1.value"),
        ({"code": "a", "value": 2**70}, "events.1.value"),
        ({"code": "a", "unit": 1}, "events.1.unit"),
        ({"code": "a", "date": "2024-01-01"}, "events.1.date"),
        ("a", "events.1"),
    ],
)
def test_a_bad_event_is_named_by_its_index_and_field(service, dated, event, field):
    patients = [{"events": [WOMAN, event]}, {"events": [WOMAN]}]
    bad, good = service.post("/predict/batch", json={"patients": patients}).json()["results"]
    assert (bad["code"], [each["field"] for each in bad["errors"]]) == ("invalid_request", [field])
    assert "probability" in good
    with pytest.raises(RefusalError, match=f"^{field}: "):
        dated.predict(events=[WOMAN, event])


def test_events_beside_findings_and_results_that_cannot_be_used(service):
    weight = {"time": "2024-05-01", "code": CREATININE, "value": 2, "unit": "kg"}
    answer = ask(service, WOMAN, weight, symptoms=["Asthma"], values={"Age": 50}).json()
    assert values_of(answer) == {"Sex: female": None, "Asthma": None, "Age": 50}
    assert [(w["code"], w["finding"]) for w in answer["warnings"]] == [
        ("unusable_event", "Creatinine")
    ]
    denied = ask(service, {"code": HEART_FAILURE}, absent=["Heart failure"])
    assert denied.json()["code"] == "conflicting_findings"
    assert ask(service, {"code": "never seen"}).json()["code"] == "no_known_findings"


def test_one_summary_without_the_others_is_warned_of(dated):
    answer = dated.predict(values={"Age": 50, "Creatinine, last": 1, "Creatinine, mean": 1})
    missing = [each["finding"] for each in answer["warnings"] if each["code"] == "missing_value"]
    assert missing == ["Creatinine, highest", "Creatinine, lowest"]


def test_python_takes_a_frames_rows(dated):
    frame = pd.DataFrame(
        {
            "time": pd.to_datetime([None, "2024-05-01T10:00"]),
            "code": ["GENDER//F", CREATININE],
            "value": [np.nan, 2.5],
        }
    )
    events = [
        *frame.to_dict("records"),
        {"time": date(2024, 6, 1), "code": CREATININE, "value": np.int64(2)},
    ]
    values = values_of(dated.predict(events=events, as_of=date(2024, 6, 1)))
    assert (values["Creatinine, last"], values["Creatinine, highest"]) == (2, 2.5)
    assert "Sex: female" in values
    with pytest.raises(RefusalError, match="as_of"):
        dated.predict(events=events, as_of="soon")


def test_thousands_of_unknown_codes_are_counted_and_few_are_listed(service):
    answer = ask(service, WOMAN, *({"code": f"local|{n}"} for n in range(6000))).json()
    assert len(answer["unknown"]) == 100
    (warning,) = (each for each in answer["warnings"] if each["code"] == "many_unknown")
    assert warning["message"].startswith("6000 of 6001 findings")
    assert answer["probability"] == ask(service, WOMAN).json()["probability"]


def test_limits_on_events(service, serve, dated, monkeypatch):
    refused = ask(service, *[WOMAN] * (MAX_EVENTS + 1))
    assert (refused.status_code, refused.json()["code"]) == (422, "too_many_findings")
    request = {"events": [{"code": f"local|{n}"} for n in range(1000)] + [WOMAN], "as_of": AS_OF}
    assert dated.encoder.encode(request).unlisted == 900
    monkeypatch.setattr("service.serving.scheduler.MOST_WORK", 1_500_000)
    service = serve(models_dir=dated.folder.parents[1], default_model="dated")
    assert service.post("/predict", json=request).is_success
    assert (
        service.post("/predict/batch", json={"patients": [request] * 2}).json()["code"]
        == "too_much_work"
    )


def test_a_model_says_that_it_reads_a_history_and_its_examples_agree(service):
    detail = service.get("/models/dated").json()
    known = service.get("/models/dated/vocabulary").json()
    (listed,) = (
        each for each in service.get("/models").json()["models"] if each["name"] == "dated"
    )
    assert detail["history"] == known["history"] == listed["history"] == {"look_back_days": 365}
    findings = {finding["name"]: finding for finding in known["findings"]}
    highest = findings["Creatinine, highest"]
    assert (highest["codes"], highest["unit"], highest["summary"]) == (
        [CREATININE],
        "mg/dL",
        "highest",
    )
    assert findings["Heart failure"]["codes"] == [HEART_FAILURE]
    typed, sent = (
        service.post("/predict", json=detail[k]).json() for k in ("example", "events_example")
    )
    assert typed["findings"] == sent["findings"]
    assert "Age" in values_of(sent)
    assert not {"Sex: female", "Sex: male"} <= values_of(sent).keys()
    assert typed["unknown"] == sent["unknown"] == []
