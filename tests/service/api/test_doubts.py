"""An answer never hangs on what was not understood, and ordinary patients still get theirs."""

from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

from service import RefusalError, load_model
from tests.support import cohorts, records
from tests.support.server import eventually

MAN = {"model": "diabetes", "values": {"age": 40, "gender": "male"}}
MISSPELT = MAN | {"symptoms": ["polyurea", "polydypsia", "itching"]}
COUGH = {"model": "everyday-diagnoses", "symptoms": ["Cough"]}
AS_OF = "2026-03-01T09:00:00Z"


def sign(code, value, time="2026-03-01T08:00:00Z", **more):
    return {"time": time, "code": code, "value": value, **more}


def on_ward(*events):
    start = {"time": "2026-02-28T09:00:00Z", "code": "ADMITTED"}
    ill = [sign("Respiratory rate", 16, "2026-03-01T02:00:00Z"), sign("Respiratory rate", 30)]
    return {"model": "ward-deterioration", "as_of": AS_OF, "events": [start, *ill, *events]}


def in_python(request):
    try:
        fields = {name: each for name, each in request.items() if name not in ("model", "version")}
        named = "@".join(request[key] for key in ("model", "version") if key in request)
        return load_model(named).predict(**fields)
    except RefusalError as refusal:
        return {"code": refusal.code, "detail": str(refusal), **refusal.details}


@pytest.fixture(params=["/predict", "/predict/batch", "Python"])
def ask(request, demos):
    ways = {
        "/predict": lambda sent: demos.post("/predict", json=sent).json(),
        "/predict/batch": lambda sent: demos.post(
            "/predict/batch", json={"patients": [MAN, sent, MAN]}
        ).json()["results"][1],
        "Python": in_python,
    }
    return ways[request.param]


STRANGERS = {f"column {number}": number for number in range(30)}
DOUBTFUL = {
    "two symptoms": MISSPELT,
    "two keys": MAN | {"symptoms": ["plyurai"]},
    "a row's column": MAN | {"values": MAN["values"] | {"polyurea": "yes"}},
    "after many others": MAN | {"values": MAN["values"] | STRANGERS | {"polyurea": True}},
    "a category": MAN | {"values": {"age": 40, "gender": "femal"}},
    "an initial": MAN | {"values": {"age": 40, "gender": "F"}},
    "a number": COUGH | {"values": {"Temprature": 39.5}},
    "a number that is wrong too": COUGH | {"values": {"Temprature": 98.2}},
    "a denial": COUGH | {"symptoms": ["Sore throat"], "absent": ["Runny nse"]},
    "a denial in words": COUGH | {"symptoms": ["Sore throat", "no runny nose"]},
}


@pytest.mark.parametrize("sent", DOUBTFUL.values(), ids=DOUBTFUL)
def test_what_would_change_the_answer_is_refused_unless_ignored(ask, sent):
    refusal, ignored = ask(sent), ask(sent | {"unknown": "ignore"})
    assert refusal["code"] == "doubtful_findings"
    assert refusal["unknown"] == ignored["unknown"] != []
    assert 0 < ignored["probability"] < 1


def test_a_doubtful_request_is_a_422_with_suggestions_and_is_not_logged(demos):
    before = demos.logged_ids()
    response = demos.post("/predict", json=MISSPELT)
    assert response.status_code == 422
    offers = [each["suggestions"][0] for each in response.json()["unknown"]]
    assert offers == ["Polyuria", "Polydipsia"]
    assert demos.logged_ids() == before


HARMLESS = {
    "like nothing": (MAN, {"symptoms": ["ingrown toenail"]}),
    "no matter": (MAN | {"symptoms": ["polyuria", "polydipsia"]}, {"symptoms": ["weaknes"]}),
    "said twice": (MAN | {"symptoms": ["polyuria"]}, {"symptoms": ["polyurea"]}),
    "a denial that counts for nothing": (MAN, {"absent": ["polyurea"]}),
    "another column": (MAN, {"values": {"age at onset": 90}}),
}


@pytest.mark.parametrize(("known", "more"), HARMLESS.values(), ids=HARMLESS)
def test_any_other_unknown_name_is_reported_and_left_out(ask, known, more):
    ((field, added),) = more.items()
    both = known[field] | added if field == "values" else [*known.get(field, ()), *added]
    answer = ask(known | {field: both})
    assert answer["probability"] == pytest.approx(ask(known)["probability"], abs=1e-6)
    assert [each["name"] for each in answer["unknown"]] == list(added)


def test_each_symptom_is_refused_exactly_when_its_right_spelling_changes_the_answer():
    model, refused = load_model("diabetes"), set()
    names = [each.name for each in model.manifest.vocabulary.findings if each.kind == "symptom"]
    for had in ([], ["Polyuria"], ["Polyuria", "Polydipsia"]):
        without = model.predict(symptoms=had, values=MAN["values"])
        for name in sorted({*names} - {*had}):
            right = model.predict(symptoms=[*had, name], values=MAN["values"])
            moved = abs(right["probability"] - without["probability"]) > 0.05
            answer = in_python(MAN | {"symptoms": [*had, name[:2] + name[3:]]})
            assert ("code" in answer) == (moved or right["flagged"] != without["flagged"])
            refused.add("code" in answer)
    assert refused == {True, False}


@pytest.mark.parametrize(
    ("sent", "named"),
    [
        (COUGH | {"values": {"Temperature": 98.2}}, "°F"),
        (COUGH | {"values": {"Temperature": "98.2 °C"}}, "impossible in °C"),
        ({"model": "everyday-diagnoses", "values": {"Temperature": 98.2}}, "°F"),
        (MAN | {"values": {"age": 580}}, "impossible in years"),
        (MAN | {"values": {"age": -5}}, "impossible in years"),
        (on_ward() | {"values": {"Oxygen saturation, last": 0.95}}, "fractions"),
    ],
)
def test_an_implausible_number_is_refused_and_not_repeated(ask, sent, named):
    refusal = ask(sent | {"unknown": "ignore"})
    assert refusal["code"] == "implausible_value"
    assert named in refusal["detail"]
    assert not any(str(value) in refusal["detail"] for value in sent["values"].values())


def test_with_its_unit_it_is_converted(ask):
    answer = ask(COUGH | {"values": {"Temperature": "98.2 F"}})
    expected = ask(COUGH | {"values": {"Temperature": (98.2 - 32) / 1.8}})
    assert answer["probability"] == pytest.approx(expected["probability"], abs=1e-6)


@pytest.mark.parametrize(
    ("code", "value"), [("Oxygen saturation", 60), ("Temperature", 43), ("Heart rate", 230)]
)
def test_the_sickest_patient_gets_a_risk_and_keeps_their_flag(ask, code, value):
    for sent in (on_ward(sign(code, value)), on_ward() | {"values": {f"{code}, last": value}}):
        answer = ask(sent)
        assert answer["flagged"]
        assert (f"{code}, last", value) in [(f["name"], f.get("value")) for f in answer["findings"]]
        assert "Check its unit" not in str(answer["warnings"])


def left_out(answer):
    return [each["finding"] for each in answer["warnings"] if each["code"] == "unusable_event"]


def test_an_impossible_event_is_left_out_and_the_record_is_scored(ask):
    earlier = sign("Temperature", 37, "2026-03-01T02:00:00Z")
    answer = ask(on_ward(earlier, sign("Temperature", 98.2), sign("Hart rate", 150)))
    assert answer["probability"] == pytest.approx(ask(on_ward(earlier))["probability"], abs=1e-6)
    assert left_out(answer) == ["Temperature"]


def test_a_run_is_not_refused_for_one_result(demos):
    values = {"Respiratory rate, last": 30, "Temperature, last": 98.2, "Hart rate, last": 150}
    sent = {"model": "ward-deterioration", "origin": "run", "patient_id": "R", "as_of": AS_OF}
    answer = demos.post("/predict", json=sent | {"values": values}).json()
    assert [each["name"] for each in answer["findings"]] == ["Respiratory rate, last"]
    assert left_out(answer) == ["Temperature, last"]


def test_an_event_whose_time_is_blank_is_left_out_unless_its_code_never_had_one(dated):
    creatinine = "http://loinc.org|2160-0"
    rows = [("1950-01-01", "MEDS_BIRTH", None), (None, "GENDER//F", None), (None, creatinine, 9)]
    frame = pd.DataFrame(rows, columns=["time", "code", "value"]).astype({"time": "datetime64[s]"})
    answer = dated.predict(events=frame.to_dict("records"), as_of="2025-06-01")
    assert {each["name"] for each in answer["findings"]} == {"Age", "Sex: female"}
    assert left_out(answer) == ["Creatinine"]
    always = dated.predict(events=[{"code": creatinine, "value": 2}], as_of="2025-06-01")
    assert always["findings"]


def test_an_earlier_version_tells_its_dated_codes_by_their_kind(ask):
    request = on_ward(sign("Temperature", 39, None), sign("age", 80, None))
    answer = ask(request | {"version": "20261229-012717-03268a"})
    assert left_out(answer) == ["Temperature"]
    assert "age" in [each["name"] for each in answer["findings"]]


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).isoformat(timespec="seconds")


def assessed(server, *resources, model="everyday-diagnoses", headers=None):
    bundle = records.bundle(records.person(), *resources)
    return server.post(f"/fhir/Patient/$predict?model={model}", json=bundle, headers=headers).json()


@pytest.mark.parametrize(
    ("value", "days", "note"),
    [(39, 300, None), (39, 400, "over 1 year old"), (98.2, 1, "impossible in the model's unit")],
)
def test_fhir_leaves_out_an_old_or_impossible_result_and_says_so(demos, value, days, note):
    result = records.measured("Temperature", value, "Cel", days_ago(days))
    answer = assessed(demos, records.condition("Cough"), records.condition("Fevr"), result)
    findings = demos.get(f"/predictions/{answer['id']}").json()["findings"]
    assert ("Temperature" in [each["name"] for each in findings]) == (note is None)
    assert note is None or f"{note}: Temperature" in str(answer["note"])


def test_a_model_says_how_old_a_result_may_be(serve, tmp_path):
    server = serve()
    mapping = '[units]\nsodium = "mmol/L"\n[fhir]\nlook_back_days = 800\n'
    (tmp_path / "old.toml").write_text(mapping)
    version = server.command("models", "aliases", "trial", "old.toml").split("@")[1].split(",")[0]
    for days, is_used in ((700, True), (900, False)):
        result = records.measured("sodium", 130, "mmol/L", days_ago(days))
        answer = assessed(
            server, records.condition("insomnia"), result, model=f"trial&version={version}"
        )
        logged = server.get(f"/predictions/{answer['id']}").json()
        assert ("sodium" in logged["request"].get("values", {})) == is_used


def test_a_silent_model_gives_its_risks_only_to_a_caller_who_may_read(serve):
    server = serve()
    caller, committee = server.key("ehr", "predict"), server.key("committee", "predict", "read")
    eventually(lambda: server.predict().status_code == 401)
    eventually(lambda: server.predict(committee).is_success)
    earlier = caller | {"Idempotency-Key": "1"}
    assert server.predict(earlier).json()["silent"] is False
    for name in ("trial", "diagnosis"):
        server.command("models", "silence", name)
    classes = {"model": "diagnosis", "symptoms": ["fever", "cough"], "values": {}, "questions": 2}
    eventually(lambda: server.predict(committee, **classes).json()["silent"])

    during = caller | {"Idempotency-Key": "2"}
    batch = {"patients": [cohorts.PATIENT | {"effects": True}, classes]}
    event, likeliest = server.post("/predict/batch", json=batch, headers=caller).json()["results"]
    answers = [event, likeliest, server.predict(earlier).json(), server.predict(during).json()]
    for answer in answers:
        whole = server.get(f"/predictions/{answer['id']}", headers=committee).json()
        assert answer["silent"]
        assert 0 < whole["probability"] < 1
        assert [answer[k] for k in ("probability", "flagged", "interval", "questions")] == [
            None
        ] * 4
        weights = {
            each.get(k)
            for each in answer["findings"]
            for k in ("attention", "contribution", "effect")
        }
        assert weights == {None}
        names = [each["name"] for each in answer["findings"]]
        assert names == sorted(each["name"] for each in whole["findings"])
    assert "flu" not in str(likeliest)
    assert (likeliest["base_rate"], likeliest["baseline_logit"]) == (None, None)

    insomnia = records.condition("insomnia")
    hidden, shown = (
        assessed(server, insomnia, model="trial", headers=h) for h in (caller, committee)
    )
    assert ("prediction" in hidden, "prediction" in shown) == (False, True)
    assert "%" not in str(hidden)
    assert load_model("trial", models_dir="models").predict(**cohorts.PATIENT)["silent"]

    server.command("models", "silence", "trial", "--stop")
    eventually(lambda: server.predict(caller).json()["probability"])
    assert server.predict(during).json()["probability"] is None, "a retry gets its first answer"
