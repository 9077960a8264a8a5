"""Refusals, silence and denials are shown, and drift is given a cause only on evidence."""

import numpy as np
import pytest

from aminet.findings.vocabulary import Finding
from service.monitoring.causes import changed_unit
from tests.support import cohorts
from tests.support.server import eventually
from tests.support.traffic import send, watched

PATIENTS = cohorts.trial(400, seed=3)


def test_refusals_of_every_worker_are_counted_and_alarmed(serve, database_url):
    first, second = (serve(database_url=database_url, monitoring_seconds=0.2) for _ in "12")
    assert watched(first)["traffic"]["status"] == "no_traffic"
    send(first, PATIENTS[:100])
    unreadable = [row | {"age": "old"} for row in PATIENTS[:50]]
    send(first, unreadable, origin="page")
    send(first, unreadable[:5])
    assert watched(first)["traffic"]["status"] == "ok"
    send(second, unreadable)
    second.predict(symptoms="not a list")
    second.post("/fhir/Patient/$predict", json={"resourceType": "Bundle", "type": "collection"})
    eventually(lambda: watched(first)["traffic"]["refused"] == 57)
    traffic = watched(first)["traffic"]
    assert (traffic["status"], traffic["scored"], traffic["unassigned"]) == ("refusing", 100, {})
    assert traffic["refusals"] == {"unreadable_value": 55, "invalid_request": 1, "no_patient": 1}
    assert "A value could not be read: 55 refused" in traffic["alarms"][0]["message"]
    assert first.metric("aminet_traffic_alarm", model="trial", check="refusals") == 1
    assert watched(first, "diagnosis")["traffic"]["status"] == "no_traffic"


def test_silence_and_refusals_that_reach_no_model_are_alarmed(serve):
    server = serve(monitoring_seconds=0.2, silent_hours=1e-6)
    made = server.predict().json()["created_at"]
    server.predict(origin="page")
    eventually(lambda: watched(server)["traffic"]["status"] == "silent")
    for _ in range(10):
        server.predict(model="retired")
        server.post("/predict", content="{")
    traffic = watched(server)["traffic"]
    assert traffic["last_scored_at"] == made
    assert traffic["unassigned"] == {"model_not_found": 10, "invalid_json": 10}
    assert [alarm["check"] for alarm in traffic["alarms"]] == ["silence"]
    assert [alarm["check"] for alarm in watched(server)["service"]["alarms"]] == ["unassigned"] * 2


def test_present_and_denied_are_counted_apart(serve):
    server = serve(monitoring_seconds=0.2)
    said = [{"symptoms": ["fever"]}, *[{"absent": ["fever"]}] * 3]
    server.post("/predict/batch", json={"patients": [s | {"model": "diagnosis"} for s in said]})
    findings = watched(server, "diagnosis")["drift"]["findings"]
    fever = next(each for each in findings if each["name"] == "fever")
    assert (fever["live"], fever["live_denied"]) == (0.25, 0.75)
    for key, part in (("training", "symptoms"), ("training_denied", "absent")):
        share = np.mean(["fever" in row[part] for row in cohorts.diagnoses()])
        assert fever[key] == pytest.approx(share, abs=0.02)


def two_renamed(row):
    return {{"age": "x1", "sodium": "x2"}.get(name, name): cell for name, cell in row.items()}


def one_for_another(row):
    kept = {name: cell for name, cell in row.items() if name not in ("sodium", "insomnia")}
    return kept | {"weight": row["sodium"] and float(row["sodium"]) / 2, "insured": "yes"}


@pytest.mark.parametrize(
    ("change", "guesses"),
    [
        (two_renamed, {"age": "renamed to 'x1'", "sodium": "renamed to 'x2'"}),
        (one_for_another, {}),
        (lambda row: row | {"age": int(row["age"]) + 25}, {}),
    ],
    ids=["two renamed", "dropped and added", "older"],
)
def test_no_cause_is_guessed_without_evidence(serve, change, guesses):
    server = serve(monitoring_seconds=0.2)
    send(server, list(map(change, PATIENTS)))
    said = {a["finding"]: a["message"] for a in watched(server)["drift"]["alarms"] if a["finding"]}
    assert said
    guessed = {name: text for name, text in said.items() if "renamed" in text or "unit" in text}
    assert guessed.keys() == guesses.keys()
    assert all(words in guessed[name] for name, words in guesses.items())


def number(values):
    knots = np.unique(np.quantile(values, np.linspace(0, 1, 9), method="lower"))
    nearest = np.searchsorted((knots[1:] + knots[:-1]) / 2, values)
    shares = np.bincount(nearest, minlength=len(knots)) / len(values)
    return Finding(name="x", kind="number", knots=knots.tolist(), shares=shares.tolist())


@pytest.mark.parametrize("seed", range(5))
def test_a_new_scale_is_told_from_other_patients(seed):
    random = np.random.default_rng(seed)

    def is_blamed(draw, change):
        return "unit" in changed_unit(number(draw(2000)), change(draw(300)), 2000)

    def ages(n):
        return random.normal(40, 12, n).clip(18)

    assert is_blamed(ages, lambda x: 2.2 * x)
    assert is_blamed(ages, lambda x: np.where(random.random(len(x)) < 0.3, 12 * x, x))
    assert is_blamed(lambda n: random.normal(37, 0.6, n), lambda x: 1.8 * x + 32)
    assert is_blamed(lambda n: random.choice([0, 10, 50], n, p=[0.7, 0.2, 0.1]), lambda x: 2.2 * x)
    assert not is_blamed(ages, lambda x: x + 25)
    assert not is_blamed(ages, lambda x: x + 45)
    assert not is_blamed(ages, lambda x: x - 15)
