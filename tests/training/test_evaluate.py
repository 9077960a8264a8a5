import json

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, confusion_matrix, recall_score, roc_auc_score

from aminet.model.store import ModelStore
from tests.support import cohorts
from tests.support.cohorts import run, write_csv, write_jsonl


def test_another_site_is_measured_and_recalibrated_to(models, trial, tmp_path):
    # A site with over twice the rate of relapse, and one column under another name.
    rows = [
        r for n, r in enumerate(cohorts.trial(2000, seed=7)) if r["relapse"] == "yes" or n % 4 == 0
    ]
    rows = [{name.replace("rash", "exanthem"): cell for name, cell in row.items()} for row in rows]
    write_csv(tmp_path / "site.csv", rows)
    options = (
        "--label",
        "relapse",
        "--out",
        "out",
        "--recalibrate",
        "--threshold",
        "sensitivity=0.9",
    )
    assert "no column 'rash'" in run("evaluate", "trial", "site.csv", *options, cwd=tmp_path).stderr
    result = run("evaluate", "trial", "site.csv", *options, "--drop", "rash", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    before, after = (
        json.loads((tmp_path / "out" / f"{n}.json").read_text()) for n in ("report", "recalibrated")
    )

    events = [row["relapse"] == "yes" for row in rows]
    risks = [trial.predict(values=row, unknown="ignore")["probability"] for row in rows]
    assert before["metrics"]["auc"]["value"] == pytest.approx(
        roc_auc_score(events, risks), abs=1e-4
    )
    assert before["metrics"]["brier"]["value"] == pytest.approx(brier_score_loss(events, risks))
    assert len(before["models"]) == 5
    for expected in ("needs recalibrating", "'rash'", "'exanthem'"):
        assert expected in " ".join(before["warnings"])
    assert (before["kind"], before["overlap"]["status"]) == ("external", "unknown")
    assert before["metrics"]["calibration_intercept"]["low"] > 0.5

    rate, store = sum(events) / len(rows), ModelStore(models)
    renewed = store.load("trial", after["model"]["version"])
    assert after["metrics"]["mean_probability"]["value"] == pytest.approx(rate, abs=0.01)
    assert after["metrics"]["sensitivity"]["value"] == pytest.approx(0.9, abs=0.03)
    answers = [renewed.predict(values=row, unknown="ignore") for row in rows]
    assert sum(a["probability"] for a in answers) / len(rows) == pytest.approx(rate, abs=0.002)
    assert after["metrics"]["brier"]["value"] > brier_score_loss(
        events, [a["probability"] for a in answers]
    )
    assert answers[0]["base_rate"] == pytest.approx(rate)
    assert store.state("trial").active == renewed.manifest.parent == trial.manifest.version


def test_a_second_site_gets_a_model_of_its_own_name(trial, tmp_path):
    store = ModelStore(cohorts.copy_model(trial, tmp_path / "own"))
    before = store.state("trial"), store.versions("trial")
    write_csv(tmp_path / "site.csv", cohorts.trial(700, seed=7))
    flags = "--out out --recalibrate --name north --models-dir own"
    result = run("evaluate", "trial", "site.csv", *flags.split(), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    north = store.load("north").manifest
    assert (north.parent, north.measured_patients) == (trial.manifest.version, 700)
    assert (store.state("trial"), store.versions("trial")) == before


def test_several_classes_of_which_the_site_lacks_one(models, tmp_path):
    rows = [row for row in cohorts.diagnoses(90, seed=1) if row["dx"] != "flu"]
    write_jsonl(tmp_path / "site.jsonl", rows)
    assert run("evaluate", "diagnosis", "site.jsonl", "--out", ".", cwd=tmp_path).returncode == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["metrics"]["accuracy"]["value"] > 0.7
    assert [each["records"] for each in report["classes"]] == [0, 30, 30]

    write_jsonl(tmp_path / "site.jsonl", [*rows, rows[0] | {"dx": "gout"}])
    result = run("evaluate", "diagnosis", "site.jsonl", "--out", ".", cwd=tmp_path)
    assert "no class 'gout'" in result.stderr


def test_subgroups_and_the_decision_curve_against_counts_made_here(models, trial, tmp_path):
    rows = cohorts.trial(300, seed=8)
    write_csv(tmp_path / "site.csv", rows)
    run("evaluate", "trial", "site.csv", "--out", ".", "--subgroups", "sex,age", cwd=tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    risks = np.array([trial.predict(values=row)["probability"] for row in rows])
    events, ages = np.array([(r["relapse"] == "yes", int(r["age"])) for r in rows]).T
    women = np.array([r["sex"] == "female" for r in rows])
    low, high = (int(report["subgroups"][n]["level"].split()[-1]) for n in (2, 4))
    assert (low, high) == pytest.approx(np.sort(ages)[[100, 199]], abs=1)
    assert report["overlap"]["status"] != "found"
    groups = {
        "female": women,
        "male": ~women,
        f"up to {low}": ages <= low,
        f"over {low}, up to {high}": (low < ages) & (ages <= high),
        f"over {high}": ages > high,
    }
    assert [each["level"] for each in report["subgroups"]] == list(groups)
    for each, own in zip(report["subgroups"], groups.values(), strict=True):
        flagged = risks[own] >= trial.manifest.threshold
        expected = {
            "observed_rate": events[own].mean(),
            "mean_probability": risks[own].mean(),
            "auc": roc_auc_score(events[own], risks[own]),
            "sensitivity": recall_score(events[own], flagged),
            "specificity": recall_score(events[own], flagged, pos_label=0),
        }
        assert each["records"] == own.sum()
        assert {name: each[name]["value"] for name in expected} == pytest.approx(expected, abs=1e-5)

    curve = report["curves"]["decision"]
    for cut, model, everyone in list(zip(*curve.values(), strict=True))[::33]:
        (_, false_alarms), (_, caught) = confusion_matrix(events, risks >= cut) / 300
        odds = cut / (1 - cut)
        assert model == pytest.approx(caught - false_alarms * odds, abs=1e-3)
        assert everyone == pytest.approx(
            events.mean() - (1 - events.mean()) * odds, rel=1e-3, abs=1e-3
        )
