"""The findings that matter."""

import numpy as np
import pytest

from aminet.findings.encoder import MAX_BAG, Encoder
from aminet.model.store import load_model
from tests.support import cohorts
from training.cohort.cohort import read_cohort
from training.options import FitOptions
from training.pipeline.learn import selected
from training.pipeline.train import train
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
    names = [finding.name for finding in model.manifest.vocabulary.findings]
    kept = {name.partition(",")[0] for name in names}
    assert "leukaemia" in names
    assert "lactate" in kept
    assert len(names) < 40
    assert len(kept.intersection(NOISE)) < len(NOISE) / 2
    assert "It keeps" in (model.folder / "report.html").read_text()


def test_a_dropped_test_is_not_used_and_raises_no_warning(model):
    names = " ".join(f"{finding.name}," for finding in model.manifest.vocabulary.findings)
    dropped = next(name for name in NOISE if f"{name}," not in names)
    lactate = {"code": "lactate", "time": "2024-03-01", "value": 12}
    alone, both = (
        model.predict(events=events, as_of="2024-03-05")
        for events in ([lactate], [lactate, lactate | {"code": dropped}])
    )
    assert both["probability"] == alone["probability"]
    assert both["warnings"] == alone["warnings"]
    assert both["unknown"] == [{"name": dropped, "reason": "not_used", "suggestions": []}]


def test_findings_that_the_user_named_all_stay(files):
    named = ["lactate", *NOISE, *(f"drug {n}" for n in range(100))]  # Most would not be chosen.
    options = FitOptions(at=files[1], look_back_days=30, keep=named)
    own, _ = selected(read_cohort([files[0]], options), options, Progress(), 1)
    assert {finding.name for finding in own.vocabulary.findings} == set(named)


def test_a_test_that_stays_keeps_its_newest_result(tmp_path):
    """Only the mean decides here, but a patient's sudden fall shows first in the last value."""
    random, events, labels = np.random.default_rng(0), [], []
    for patient in range(400):
        pulses = random.normal(80, 10, 6).round()
        row = {"subject_id": patient, "code": "pulse"}
        events += [
            row | {"time": f"2024-03-0{n + 1}", "numeric_value": v} for n, v in enumerate(pulses)
        ]
        at = {"subject_id": patient, "prediction_time": "2024-03-09"}
        labels.append(at | {"boolean_value": bool(pulses.mean() > 82)})
    options = FitOptions(at=cohorts.write_csv(tmp_path / "at.csv", labels), most_findings=2)
    cohort = read_cohort([cohorts.write_csv(tmp_path / "e.csv", events)], options)
    own, _ = selected(cohort, options, Progress(), 1)
    assert {f.name for f in own.vocabulary.findings} == {"pulse, last", "pulse, mean"}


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


def test_rich_records_keep_their_diagnoses_and_do_not_drift_from_themselves(public_data, tmp_path):
    study = {
        "look_back_days": 365,
        "horizon_days": 30,
        "stay": {"start": "HOSPITAL_ADMISSION//*", "end": "HOSPITAL_DISCHARGE//*"},
        "index": {"at": "end", "without": "HOSPITAL_DISCHARGE//DIED"},
        "outcome": {"codes": "HOSPITAL_ADMISSION//*", "until": "2300-01-01"},
        "events": {"mimic*.parquet": {"numeric_value": "value"}},
    }
    options = FitOptions.of(study | {"folds": 0, "steps": 5})
    cohort = read_cohort([public_data / "history" / "mimic_demo_meds.parquet"], options)
    manifest = train(cohort, options, [], Progress())[0].manifest
    vocabulary = manifest.vocabulary
    assert any("DIAGNOSIS" in code for c in vocabulary.history.concepts for code in c.codes)
    # No record loses a finding to the bag's limit, so the reference is what monitoring counts.
    whole = cohort.table.encode(Encoder(vocabulary, most=len(vocabulary.findings))).bags
    assert whole.sizes.max() <= MAX_BAG


def test_a_summary_that_was_dropped_is_not_listed_where_its_test_is_weighed():
    model = load_model("ward-deterioration")
    unused = model.manifest.vocabulary.unused
    assert any(name.startswith("Respiratory rate, ") for name in unused)
    events = [{"code": "Respiratory rate", "time": "2026-03-01T08:00Z", "value": 30}]
    assert model.predict(events=events, as_of="2026-03-01T09:00Z")["unknown"] == []
