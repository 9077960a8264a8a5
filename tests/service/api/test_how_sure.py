"""The differential, and its way and the interval's into `score`, FHIR and the card."""

from itertools import pairwise

import numpy as np
import pytest
from fhirclient.models.riskassessment import RiskAssessment

from aminet.model.targets import MulticlassTarget
from service import load_model
from tests.support import cohorts
from tests.support.records import bundle, condition, patient_view, person
from training.pipeline.learn import with_differential


@pytest.mark.parametrize("sharpness", [0.5, 1, 2])
def test_the_differential_covers_nine_in_ten_however_sure_the_model_claims_to_be(sharpness):
    random = np.random.default_rng(0)
    target = MulticlassTarget(name="dx", classes=list("abcdef"), base_rates=[1 / 6] * 6)
    logits = random.normal(0, 2, (8000, 6))
    classes = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    target = with_differential(target, sharpness * logits[:4000], classes[:4000])
    listed = target.listed(target.probabilities(sharpness * logits[4000:]))
    assert listed[np.arange(4000), classes[4000:]].mean() == pytest.approx(0.9, abs=0.02)


def test_a_differential_is_the_likeliest_classes_in_order():
    target = MulticlassTarget(name="dx", classes=list("abc"), base_rates=[], differential_mass=0.7)
    assert target.differential([0.1, 0.3, 0.6]) == ["c", "b"]
    assert target.differential([0.8, 0.1, 0.1]) == ["a"]


def test_recalibrating_refits_the_differential_and_reports_it(models, diagnosis, tmp_path):
    rows = cohorts.diagnoses(300, seed=1)
    for row, other in pairwise(rows[:100]):
        row["dx"] = other["dx"]
    cohorts.write_jsonl(tmp_path / "local.jsonl", rows)
    flags = ("--recalibrate", "--out", "local")
    done = cohorts.run("evaluate", "diagnosis", "local.jsonl", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (version,) = {p.parent.name for p in models.glob("diagnosis/*/manifest.json")} - {
        diagnosis.manifest.version
    }
    new = load_model(f"diagnosis@{version}", models_dir=models)
    assert 0.85 < new.manifest.performance["differential_coverage"] < 0.96
    assert 1.5 < new.manifest.performance["differential_size"] < 3
    assert "Is the true class in its differential?" in (new.folder / "report.html").read_text()
    assert new.manifest.patterns.tallies == diagnosis.manifest.patterns.tallies


def test_score_writes_what_predict_answers(workshop, trial, diagnosis, tmp_path):
    def scored(name, table):
        flags = ("--models-dir", workshop / "models", "--out", f"{name}.csv")
        cohorts.run("score", name, workshop / table, *flags, cwd=tmp_path)
        return cohorts.read_csv(tmp_path / f"{name}.csv")

    for row, record in zip(scored("trial", "trial.csv")[::50], cohorts.trial()[::50], strict=True):
        ends = [float(row["interval_low"]), float(row["interval_high"])]
        assert ends == pytest.approx(trial.predict(values=record)["interval"], abs=1e-5)
    for row, record in zip(
        scored("diagnosis", "diagnosis.jsonl"), cohorts.diagnoses(), strict=True
    ):
        answer = diagnosis.predict(symptoms=record["symptoms"], absent=record["absent"])
        assert row["differential"].split("; ") == answer["differential"]


@pytest.mark.parametrize(("model", "symptom"), [("trial", "insomnia"), ("diagnosis", "nausea")])
def test_fhir_and_the_card_say_how_sure(server, model, symptom):
    record = person(), condition(symptom)
    risk = server.post(f"/fhir/Patient/$predict?model={model}", json=bundle(*record)).json()
    RiskAssessment(risk, strict=True)
    (card,) = server.post(f"/cds-services/{model}", json=patient_view(*record)).json()["cards"]
    logged = server.get(f"/predictions/{risk['id']}").json()
    marked = [each for each in risk["prediction"] if "extension" in each]
    if model == "trial":
        low, high = logged["interval"]
        assert marked[0]["extension"][0]["valueRange"] == {
            "low": {"value": low},
            "high": {"value": high},
        }
        assert f"{low:.1%} to {high:.1%}" in card["detail"]
    else:
        assert [each["outcome"]["text"] for each in marked] == logged["differential"]
        assert f"The differential is {logged['target']} (" in card["detail"]


def test_the_demo_narrows_as_its_questions_are_answered():
    demo, said = load_model("everyday-diagnoses"), {"symptoms": ["Cough"], "absent": []}
    has = {"Cough", "Wheezing", "Shortness of breath", "Chest tightness"}
    first, values = demo.predict(**said), {}
    for _ in range(8):
        (question,) = demo.predict(**said, values=values, questions=1)["questions"]
        if question["kind"] == "number":
            values[question["name"]] = 36.7
        else:
            said["symptoms" if question["name"] in has else "absent"].append(question["name"])
    assert len(first["differential"]) >= 3
    assert demo.predict(**said, values=values)["differential"][:1] == ["Asthma attack"]
    assert len(demo.predict(**said, values=values)["differential"]) <= 2
