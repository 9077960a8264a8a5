"""What `GET /models/{name}/monitoring` says of traffic that was really sent."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.support import cohorts
from tests.support.server import eventually
from tests.support.traffic import import_outcomes, renamed, send, send_with_outcomes, watched

PATIENTS = cohorts.trial(600, seed=3)


@pytest.fixture
def watching(serve):
    return lambda: serve(monitoring_seconds=0.2)


def test_too_little_data_is_a_state_of_its_own(watching):
    server = watching()
    for rows in ([], [PATIENTS[0] | {"sodium": "900"}] * 100):
        send(server, rows)
        report = watched(server)
        assert report["drift"]["patients"] == len(rows[:1])
        assert report["drift"]["status"] == report["performance"]["status"] == "too_little_data"
        assert report["performance"]["auc"] is None
    assert server.metric("aminet_drift_status", model="trial", check="findings") == -1


def test_performance_counts_visits_with_an_outcome(spawn, database_url):
    server = spawn("--workers", "2", database_url=database_url, monitoring_seconds=0.2)
    send_with_outcomes(server, PATIENTS[:100])  # The same visits, before their last prediction.
    results = send_with_outcomes(server, PATIENTS)
    send(server, renamed(PATIENTS[:300], "no outcome"))
    send_with_outcomes(server, renamed(PATIENTS[:50], "trial"), origin="page")
    report = watched(server)
    found = report["performance"]
    events = np.array([row["relapse"] == "yes" for row in PATIENTS])
    risks, flagged = (np.array([r[key] for r in results]) for key in ("probability", "flagged"))
    expected = {
        "predictions": 1000,
        "outcomes": 700,
        "outcomes_known": 0.7,
        "records": 600,
        "events": events.sum(),
        "auc": roc_auc_score(events, risks),
        "sensitivity": flagged[events].mean(),
        "precision": events[flagged].mean(),
        "mean_probability": risks.mean(),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert all(low < found[name] < high for name, (low, high) in found["intervals"].items())
    assert (found["status"], report["drift"]["status"]) == ("ok", "stable")
    assert report["drift"]["patients"] == 900
    # Whichever worker is scraped, and never summed over them.
    eventually(lambda: all(server.metric("aminet_live_outcomes") == 700 for _ in range(8)))
    assert "insomnia" not in server.get("/metrics").text


def test_drift_counts_encounters_as_training_does_but_not_as_independent(watching):
    server = watching()
    unusual = [row | {"age": "80", "sodium": "131"} for row in PATIENTS[:10]]
    for visit in range(12):
        send(server, unusual, encounter_id=f"V{visit}")
    assert watched(server)["drift"]["status"] == "too_little_data"
    send(server, PATIENTS[10:130])
    drift = watched(server)["drift"]
    assert drift["patients"] == 130
    measured = 120 + sum(bool(row["sodium"]) for row in PATIENTS[10:130])
    shares = {each["name"]: each["live"] for each in drift["findings"]}
    assert shares["sodium"] == pytest.approx(measured / 240, abs=1e-3)


def test_the_same_patients_seen_again_are_no_more_evidence_of_drift(watching):
    server = watching()
    for visit in range(16):
        send(server, PATIENTS[:60], encounter_id=f"V{visit}")
    drift = watched(server)["drift"]
    assert (drift["patients"], drift["status"], drift["alarms"]) == (60, "stable", [])


def doubled(rows):
    events = [row for row in cohorts.trial(2000, seed=4) if row["relapse"] == "yes"]
    return renamed(events[:280], "event") + rows[:420]


@pytest.mark.parametrize(
    ("change", "check", "words"),
    [
        (
            lambda rows: [
                {k.replace("insomnia", "poor sleep"): v for k, v in r.items()} for r in rows
            ],
            "findings",
            ("'insomnia'", "renamed to 'poor sleep'"),
        ),
        (
            lambda rows: [row | {"age": 12 * int(row["age"])} for row in rows],
            "findings",
            ("'age'", "unit"),
        ),
        (
            lambda rows: [row | {"admissions": 2 * int(row["admissions"])} for row in rows],
            "findings",
            ("'admissions'", "zeros aside", "unit"),
        ),
        (doubled, "event_rate", ("event rate",)),
    ],
    ids=["renamed", "unit", "unit of a count", "doubled"],
)
def test_an_alarm_names_its_cause(watching, change, check, words):
    server = watching()
    send_with_outcomes(server, change(PATIENTS), unknown="ignore")
    drift = watched(server)["drift"]
    assert drift["status"] == drift["checks"][check] == "drift"
    first = next(alarm for alarm in drift["alarms"] if alarm["check"] == check)
    assert all(word in first["message"] for word in words)
    assert server.metric("aminet_drift_status", model="trial", check=check) == 1


def test_a_model_that_no_longer_ranks_is_degraded(watching):
    server = watching()
    labels = np.random.default_rng(0).permutation([row["relapse"] for row in PATIENTS]).tolist()
    send_with_outcomes(server, [r | {"relapse": y} for r, y in zip(PATIENTS, labels, strict=True)])
    found = watched(server)["performance"]
    assert [alarm["check"] for alarm in found["alarms"]] == ["discrimination", "calibration"]
    assert server.metric("aminet_performance_status", model="trial") == 1


def test_early_reports_of_events_wait_for_the_horizon(watching, models, tmp_path):
    cohorts.another_version(models, "horizon", horizon_days=90, promote=True)
    server, now = watching(), datetime.now(UTC)
    send_with_outcomes(server, PATIENTS[:200], as_of=now - timedelta(days=91))
    early = [row for row in PATIENTS[200:] if row["relapse"] == "yes"]
    send_with_outcomes(server, early, as_of=now - timedelta(days=89))
    found = watched(server)["performance"]
    assert (found["records"], found["waiting"], found["outcomes_known"]) == (200, len(early), 1)
    said = server.command("export", "trial", "--out", "out.jsonl")
    assert f"horizon not yet passed: {len(early)}" in said
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 200


def test_a_model_of_several_classes(watching):
    server, rows = watching(), cohorts.diagnoses(150, seed=2)
    results = [
        server.post(
            "/predict",
            json={"model": "diagnosis", "symptoms": r["symptoms"], "absent": r["absent"]},
        ).json()
        for r in rows
    ]
    pairs = list(zip(results, rows, strict=True))
    lines = [("id", "outcome"), *((result["id"], row["dx"].upper()) for result, row in pairs)]
    import_outcomes(server, lines, model="diagnosis")
    report = watched(server, "diagnosis")
    right = np.mean([result["target"] == row["dx"] for result, row in pairs])
    assert report["performance"]["accuracy"] == pytest.approx(right)
    assert report["performance"]["auc"] > 0.85
    assert report["drift"]["status"] == "stable"


def test_a_shadow_is_compared_on_later_patients_and_changes_no_answer(watching, tmp_path, models):
    rows = cohorts.trial(400)
    labels = [row["relapse"] for row in reversed(rows)]  # So that there is nothing to learn.
    mislabelled = [row | {"relapse": label} for row, label in zip(rows, labels, strict=True)]
    table = cohorts.write_csv(tmp_path / "mislabelled.csv", mislabelled)
    version = cohorts.train(table, models, name="trial", id="patient").name
    server = watching()
    before = send_with_outcomes(server, renamed(PATIENTS[:40], "earlier"))
    server.command("models", "shadow", "trial", version)
    results = send_with_outcomes(server, PATIENTS)
    assert [r["probability"] for r in results[:40]] == pytest.approx(
        [r["probability"] for r in before]
    )
    shadow = watched(server)["shadow"]
    theirs = [r["probability"] for r in send(server, PATIENTS, version=version)]
    events = [row["relapse"] == "yes" for row in PATIENTS]
    assert (shadow["status"], shadow["records"], shadow["scored"]) == ("worse", 600, 600)
    assert shadow["shadow"] == pytest.approx(roc_auc_score(events, theirs), abs=1e-4)
    assert [other["version"] for other in watched(server)["other_versions"]] == [version]


def test_a_broken_shadow_fails_no_request(watching, models):
    folder = cohorts.another_version(models, "candidate")
    first = watching()
    first.command("models", "shadow", "trial", "candidate")
    first.close()
    (folder / "model.onnx").write_bytes(b"half")
    server = watching()
    assert all("probability" in result for result in send(server, PATIENTS))
    report = watched(server)
    assert (report["shadow"]["status"], report["drift"]["status"]) == ("faulty", "stable")
    server.command("models", "shadow", "trial", "--stop")
    eventually(lambda: watched(server)["shadow"] is None)
