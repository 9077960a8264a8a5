"""The findings that matter."""

import numpy as np
import pytest

from aminet.model.store import load_model
from tests.support import cohorts
from training.cohort.cohort import read_cohort
from training.options import FitOptions
from training.pipeline.learn import selected
from training.runtime.progress import Progress

NOISE = [f"test {n}" for n in range(30)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Lactate and a diagnosis of one patient in 50 decide the outcome. The other tests and the
    600 commoner drugs say nothing."""
    folder, random = tmp_path_factory.mktemp("selection"), np.random.default_rng(0)
    events, labels = [], []
    for patient in range(800):
        own = {name: round(random.normal(10), 1) for name in ("lactate", *NOISE)}
        is_rare = patient % 50 == 0
        has_event = is_rare or own["lactate"] + random.normal(0, 0.5) > 11
        own |= dict.fromkeys([f"drug {n}" for n in random.choice(600, 25)], "")
        own |= {"leukaemia": ""} if is_rare else {}
        row = {"subject_id": patient, "time": "2024-03-01"}
        events += [row | {"code": code, "numeric_value": value} for code, value in own.items()]
        at = {"subject_id": patient, "prediction_time": "2024-03-05"}
        labels.append(at | {"boolean_value": bool(has_event)})
    return cohorts.write_csv(folder / "e.csv", events), cohorts.write_csv(folder / "at.csv", labels)


@pytest.fixture(scope="module")
def model(files):
    events, at = files
    models = events.parent / "models"
    cohorts.train(events, models, name="m", at=at, look_back_days=30, label=None)
    return load_model("m", models_dir=models)


def test_a_rare_but_decisive_diagnosis_stays_and_whole_tests_go(model):
    kept = {concept.name for concept in model.manifest.vocabulary.history.concepts}
    names = [finding.name for finding in model.manifest.vocabulary.findings]
    assert "leukaemia" in names
    assert "lactate" in kept
    assert len(names) < 40
    assert len(kept.intersection(NOISE)) < len(NOISE) / 2
    assert "findings were kept" in (model.folder / "report.html").read_text()


def test_a_dropped_test_is_not_used_and_raises_no_warning(model):
    names = " ".join(f"{finding.name}," for finding in model.manifest.vocabulary.findings)
    dropped = next(name for name in NOISE if f"{name}," not in names)
    lactate = {"code": "lactate", "time": "2024-03-01", "value": 12}
    alone, both = (
        model.predict(events=events, as_of="2024-03-05")
        for events in ([lactate], [lactate, lactate | {"code": dropped}])
    )
    assert both["probability"] == alone["probability"]
    assert (both["warnings"], both["unknown"]) == (alone["warnings"], [])
    assert dropped in str(both["not_used"])


def test_a_table_keeps_every_finding_unless_a_number_is_given(tmp_path):
    path = cohorts.write_csv(tmp_path / "t.csv", cohorts.trial())
    kept = {}
    for most in (None, 4):
        options = FitOptions(label="relapse", most_findings=most)
        cohort = read_cohort([path], options)
        own, _ = selected(cohort, options, Progress(), 1)
        kept[most] = [finding.name for finding in own.vocabulary.findings]
    assert len(kept[None]) == len(cohort.vocabulary.findings) > 4 == len(kept[4])
    assert {"missed doses", "admissions"} <= set(kept[4])
