import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from service import load_model
from tests.support import cohorts
from tests.support.cohorts import read, read_csv, run, write_csv
from training.cohort.folds import Fold
from training.options import FitOptions
from training.pipeline.cross_validation import cross_validate, plan_folds
from training.runtime.progress import Progress

ROWS = cohorts.trial(300)
SITES = [row | {"site": "ABC"[n % 3], "patient": f"P{n % 280}"} for n, row in enumerate(ROWS)]
QUICK = ("--label", "relapse", "--id", "patient", "--name", "m", "--steps", 5)


def test_a_held_out_patients_prediction_owes_nothing_to_the_others_in_their_fold(tmp_path):
    """A leak into the vocabulary, teacher, calibration or a baseline would change it."""
    test = np.arange(300) >= 200
    changed = [row | {"age": "500", "sex": "other", "relapse": "yes"} for row in ROWS[220:]]
    predictions = []
    for rows in (ROWS, ROWS[:220] + changed):
        cohort, folds = read(write_csv(tmp_path / "t.csv", rows)), [Fold("1", ~test, test)]
        held = cross_validate(cohort, FitOptions(steps=5), folds, Progress(), final=False).held
        predictions.append(np.hstack(list(held.probabilities.values()))[:20])
    assert predictions[0].shape == (20, 5)
    assert predictions[0] == pytest.approx(predictions[1], abs=1e-6)


def test_sites_are_held_out_in_turn_and_their_predictions_are_written(tmp_path):
    write_csv(tmp_path / "t.csv", SITES)
    run("fit", "t.csv", *QUICK, "--folds-by", "site", "--predictions", "oof.csv", cwd=tmp_path)
    written, model = read_csv(tmp_path / "oof.csv"), load_model("m", models_dir=tmp_path / "models")
    assert [(r["patient"], r["fold"], r["label"]) for r in written] == [
        (r["patient"], r["site"].lower(), r["relapse"]) for r in SITES
    ]
    by_site = [
        roc_auc_score([r["label"] == "yes" for r in own], [float(r["probability"]) for r in own])
        for own in (written[start::3] for start in range(3))
    ]
    assert model.manifest.performance["auc"] == pytest.approx(np.mean(by_site))
    assert model.encoder.finding("site") is None
    assert "site: b" in (model.folder / "report.html").read_text()


def test_a_patient_seen_at_two_sites_is_never_on_both_sides(tmp_path):
    options = FitOptions(label="relapse", id="patient", folds_by="site")
    cohort = cohorts.read_cohort([write_csv(tmp_path / "t.csv", SITES)], options)
    patients = cohort.table.records["id"].to_numpy()
    for _, train, test in plan_folds(cohort, options):
        assert not set(patients[train]) & set(patients[test])
        assert (test.sum(), train.sum()) in ((100, 186), (100, 187))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--folds-by sit", "--folds-by: no column 'sit'"),
        ("--folds-by sodium", "--folds-by: no 'sodium'"),
        ("--folds-by age", "needs 2 to 50"),
        ("--folds 0 --predictions p.csv", "--folds cannot be 0"),
        ("--predictions t.csv", "overwrite"),
    ],
)
def test_folds_that_cannot_be_made(tmp_path, flags, cause):
    write_csv(tmp_path / "t.csv", SITES)
    assert cause in run("fit", "t.csv", *QUICK, *flags.split(), cwd=tmp_path).stderr
