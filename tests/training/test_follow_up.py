"""Training on follow-up, from the file to the risk."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest
from sksurv.util import Surv

from aminet.errors import TableError
from aminet.metrics.censoring import FollowUp
from aminet.model.store import load_model
from tests.support import cohorts
from tests.support.cohorts import FOLLOW_UP, read, read_csv, run, write_csv
from training import AmiNetClassifier
from training.cohort.follow_up import UNITS
from training.recipes.survival import censoring_weights
from training.synthetic import make_followed_cohort

ROWS = make_followed_cohort(400, 1)
START = datetime.date(2020, 3, 1)


@pytest.fixture
def read_with(tmp_path):
    def changed(cells=lambda n, row: {}, **options):
        rows = [row | cells(n, row) for n, row in enumerate(ROWS)]
        return read(write_csv(tmp_path / "t.csv", rows), **FOLLOW_UP | options)

    return changed


def test_risks_are_the_true_cumulative_incidence(followed, tmp_path):
    rows = make_followed_cohort(3000, 2)
    path = write_csv(tmp_path / "new.csv", rows)
    models = followed.folder.parents[1]
    run("score", "followed", path, "--models-dir", models, "--out", "s.csv", cwd=tmp_path)
    risks = np.array([float(row["probability"]) for row in read_csv(tmp_path / "s.csv")])
    truth = np.array([float(row["true_risk"]) for row in rows])
    assert risks.mean() == pytest.approx(truth.mean(), rel=0.1)
    assert np.corrcoef(risks, truth)[0, 1] > 0.85
    assert not {"days", "status"} & {f.name for f in followed.manifest.vocabulary.findings}

    follow_up = read(path, **FOLLOW_UP).labels.follow_up
    curves = [followed.manifest.target.risks(risk) for risk in risks]
    for point in zip(*curves, strict=True):
        mean = np.mean([each["probability"] for each in point])
        assert mean == pytest.approx(follow_up.incidence(point[0]["days"]), abs=0.035)


def test_the_explanation_adds_up_to_the_risk_at_the_horizon(followed):
    answer = followed.predict(**cohorts.PATIENT)
    logit = answer["baseline_logit"] + sum(each["contribution"] for each in answer["findings"])
    assert answer["horizon_days"] == 730
    assert answer["risks"][-1] == {"days": 730, "probability": answer["probability"]}
    assert 1 / (1 + np.exp(-logit)) == pytest.approx(answer["probability"])


def test_weights_allow_for_the_sickest_leaving_first():
    random = np.random.default_rng(0)
    scores = random.normal(size=20_000)
    event, lost = random.exponential(np.exp(-scores) * [[1], [2]])
    follow_up = FollowUp(np.minimum(event, lost), (event < lost) * 1)
    weights, truth = censoring_weights(follow_up, 1, scores), (event <= 1).mean()
    assert follow_up.incidence(1) < truth - 0.025
    assert weights @ follow_up.had_event(1) / weights.sum() == pytest.approx(truth, abs=0.01)


@pytest.mark.parametrize(
    ("spell", "options"),
    [
        (lambda days: days / 7, {"follow_up_unit": "weeks"}),
        (lambda days: days / 730 * 24, {"follow_up_unit": "months"}),
        (lambda days: f"{days / 365:.5f} years", {}),
        (lambda days: f"{days} days 00:00:00", {}),
        (lambda days: f"{days:,}", {"decimal": "point"}),
        (lambda days: START + datetime.timedelta(days), {"date": "start"}),
        (lambda days: f"{START + datetime.timedelta(days):%Y%m%d}", {"date": "start"}),
    ],
)
def test_follow_up_in_any_unit_or_as_a_date(read_with, spell, options):
    cohort = read_with(lambda n, row: {"days": spell(int(row["days"])), "start": START}, **options)
    expected = [int(row["days"]) for row in ROWS]
    assert cohort.labels.follow_up.days == pytest.approx(expected, abs=0.01)


def only(cells):
    return lambda n, row: {"start": START} | (cells if n == 5 else {})


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (only({"days": -3}), {}, "line 7: .*'-3'.*negative"),
        (only({"days": ""}), {}, "line 7: .*'days' is missing"),
        (only({"days": "NA"}), {}, "line 7: .*'days' is missing"),
        (only({"days": "soon"}), {}, "line 7: .*'soon'"),
        (only({"days": "2019-01-01"}), {"date": "start"}, "line 7: .*before its start"),
        (only({"days": "2021-01-01"}), {}, "line 7: .*--date"),
        (only({}), {"positive": ["relapse", "death"]}, r"line \d+: 'death' is both"),
        (only({}), {"competing": ["daeth"]}, "--competing: .*Did you mean 'death'"),
        (only({}), {"positive": [], "competing": []}, "name the event with --positive"),
        (only({}), {"horizon_days": None}, "needs --horizon-days"),
        (only({}), {"follow_up": None}, "--competing needs --follow-up"),
        (only({}), {"horizon_days": 1826}, "followed for 1,826 days, too few.*shorter"),
        (only({}), {"follow_up_unit": "years"}, r"line \d+: .*over 120 years"),
        (lambda n, row: {"days": int(row["days"]) // 30}, {}, "months.*--follow-up-unit"),
        (lambda n, row: {"osMonths": n}, {"follow_up": "osMonths"}, "named as months"),
        (lambda n, row: {"status": row["status"].replace("censored", "")}, {}, "status:=censored"),
    ],
)
def test_bad_follow_up_is_named(read_with, cells, options, message):
    with pytest.raises(TableError, match=message):
        read_with(cells, **options)


@pytest.mark.parametrize("unit", ["weeks", "months", "years"])
def test_an_event_in_the_first_whole_unit_of_follow_up_counts(read_with, unit):
    def whole(n, row):
        return {"days": int(int(row["days"]) // UNITS[unit]) * (n % 5 > 0)}

    cohort = read_with(whole, follow_up_unit=unit)
    assert not cohort.rows_left_out
    assert cohort.labels.follow_up.had_event(0.6 * UNITS[unit]).sum() > 10


def test_what_may_be_a_mistake_is_said(read_with):
    assert read_with(competing=[]).labels.competing == ["death"]
    cohort = read_with(only({"days": 0, "status": "relapse"}))
    assert cohort.rows_left_out == {"the event at the as-of time itself": 1}
    blank = read_with(
        lambda n, row: {"status": row["status"].replace("censored", "")}, codes=["status:=censored"]
    )
    assert (blank.labels.follow_up.ends == read_with().labels.follow_up.ends).all()


def test_the_estimator_takes_a_structured_y(tmp_path):
    table = pd.DataFrame(ROWS).drop(columns=["patient", "true_risk"])
    X, days = table.drop(columns=["status", "days"]), table["days"].astype(float)
    model = AmiNetClassifier(steps=20, horizon_days=730)
    y = Surv.from_arrays(table["status"] != "censored", days)
    risks = model.fit(X, y).predict_proba(X)[:, 1]
    assert model.classes_.tolist() == [False, True]
    assert 0.55 < model.score(X, y) < 0.9
    model.save("m", models_dir=tmp_path)
    answer = load_model("m", models_dir=tmp_path).predict(values=X.iloc[0])
    assert answer["risks"][-1]["probability"] == pytest.approx(risks[0], abs=1e-6)

    causes = table["status"].map({"censored": 0, "relapse": 1, "death": 2})
    numbered = model.fit(X, np.rec.fromarrays([causes, days])).predict_proba(X)
    model.set_params(follow_up="days", positive="relapse", competing="death")
    assert model.fit(table, table["status"]).predict_proba(X) == pytest.approx(numbered)
    assert numbered[:, 1].mean() < risks.mean() - 0.15


def test_the_published_recipe_takes_follow_up(tmp_path):
    path = write_csv(tmp_path / "t.csv", ROWS)
    cohorts.train(path, tmp_path, name="m", recipe="paper", steps=1, **FOLLOW_UP)
    assert len(load_model("m", models_dir=tmp_path).predict(**cohorts.PATIENT)["risks"]) == 8


def test_recalibration_moves_the_whole_curve(followed, tmp_path):
    models = cohorts.copy_model(followed, tmp_path / "models")
    sooner = [r | {"days": -(-int(r["days"]) // 2)} for r in make_followed_cohort(600, 3)]
    rows = [r for r in sooner if r["status"] == "relapse"] + make_followed_cohort(1500, 4)
    path = write_csv(tmp_path / "t.csv", [r | {"patient": n} for n, r in enumerate(rows)])
    flags = ("followed", path, "--models-dir", models, "--out", "out")
    run("evaluate", *flags, "--recalibrate", "--promote", cwd=tmp_path)
    assert json.loads((tmp_path / "out" / "report.json").read_text())["metrics"]["auc"]["low"] > 0.6
    model, cohort = load_model("followed", models_dir=models), read(path, **FOLLOW_UP)
    risks = model.predictor.probabilities(cohort.table.encode(model.encoder).bags)[:, 0]
    first = np.mean([model.manifest.target.risks(risk)[0]["probability"] for risk in risks])
    assert first == pytest.approx(cohort.labels.follow_up.incidence(91), abs=0.005)
    refused = run("evaluate", *flags, "--horizon-days", 365, cwd=tmp_path)
    assert "the risk within 730 days" in refused.stderr
