"""A report's first screen, and the test on later patients."""

import json
from datetime import date, timedelta

import numpy as np
import pytest
from sklearn.metrics import roc_curve

from aminet.errors import TableError
from aminet.metrics.thresholds import choose_threshold, threshold_table
from benchmarks.evidence import FAULTS, alarms
from tests.support import cohorts
from training.cohort.cohort import read_cohort
from training.options import FitOptions
from training.pipeline.later import later_fold

FIRST_DAY = date(2020, 1, 1)


@pytest.mark.parametrize(("fault", "words"), FAULTS.items())
def test_a_planted_fault_is_named_and_nothing_else_is(fault, words):
    found = alarms(fault, 1, steps=20)
    assert any(words in alarm for alarm in found) if words else found == []


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    """A record a day. The first patient comes back on the last."""
    rows = [
        row | {"seen": FIRST_DAY + timedelta(n), "patient": f"P{n % 599}"}
        for n, row in enumerate(cohorts.trial(600))
    ]
    return cohorts.write_csv(tmp_path_factory.mktemp("dated") / "t.csv", rows)


def fold_of(path, **changes):
    options = FitOptions(label="relapse", id="patient", date="seen", **changes)
    return later_fold(read_cohort([path], options), options)


def test_nothing_is_learned_that_was_not_known_before_the_latest_fifth(dated):
    fold = fold_of(dated, horizon_days=30)
    assert fold.name == str(FIRST_DAY + timedelta(480))
    assert np.flatnonzero(fold.test).tolist() == list(range(480, 600))
    assert np.flatnonzero(fold.train).tolist() == list(range(1, 450))
    assert fold_of(dated, later_from=FIRST_DAY + timedelta(300)).test.sum() == 300
    with pytest.raises(TableError, match="too few patients"):
        fold_of(dated, later_from=FIRST_DAY + timedelta(598))


def test_a_plain_fit_answers_a_committee_on_one_screen(dated, page):
    flags = "--label relapse --id patient --date seen --name m --folds 2 --steps 3"
    result = cohorts.run("fit", "t.csv", *flags.split(), cwd=dated.parent)
    lines = result.stdout.splitlines()
    assert len(lines) < 60, result.stderr
    warned = [line.startswith("Warning:") for line in lines]
    assert any(warned)
    assert warned == sorted(warned)
    (path,) = dated.parent.glob("models/m/*/manifest.json")
    manifest = json.loads(path.read_text())
    assert 0.5 < manifest["performance"]["later"]["auc"] < 1
    assert sorted(manifest["options"]["subgroups"]) == ["age", "sex"]
    page.set_viewport_size({"width": 1280, "height": 900})
    page.goto(path.with_name("report.html").as_uri())
    for question in ("later patients?", "does it fail?", "obvious?", "threshold?", "to know?"):
        assert page.get_by_text(question).first.bounding_box()["y"] < 860


@pytest.mark.parametrize("seed", range(20))
def test_a_threshold_meets_its_rule_as_scikit_learn_counts(seed):
    random = np.random.default_rng(seed)
    risks = random.random(200).round(2).clip(0.01, 0.99)
    events = random.random(200) < risks
    false, true, _ = roc_curve(events, risks, drop_intermediate=False)
    flagged = risks >= choose_threshold(risks, events, "youden")
    assert flagged[events].mean() - flagged[~events].mean() == pytest.approx((true - false).max())
    flagged = risks >= choose_threshold(risks, events, "sensitivity=0.8")
    assert flagged[events].mean() == pytest.approx(true[true >= 0.8].min())
    flagged = risks >= choose_threshold(risks, events, "specificity=0.8")
    assert flagged[~events].mean() == pytest.approx(false[1 - false >= 0.8].max())


def test_a_threshold_that_a_few_patients_decide_shows_no_figure():
    risks, patients = np.linspace(0, 1, 1000), np.arange(1000) // 10
    rows = list(threshold_table(risks, np.arange(1000) % 2 == 0, np.ones(1000), patients, 0.98))
    chosen = next(row for row in rows if row["is_chosen"])
    assert [chosen[name] for name in ("flagged", "sensitivity", "false_per_true")] == [None] * 3
    assert rows[-1]["false_per_true"]["value"] == pytest.approx(1)
