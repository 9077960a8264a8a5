"""Columns that hold the outcome or look as if they did, and what the estimator makes of them."""

import json
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter
from sksurv.metrics import (
    as_concordance_index_ipcw_scorer,
    as_integrated_brier_score_scorer,
    concordance_index_ipcw,
)
from sksurv.util import Surv

from aminet.errors import TableError
from aminet.metrics.subgroups import levels_of
from service import RefusalError, load_model
from tests.support import cohorts
from tests.support.cohorts import read, run, understood, write_csv
from training import AmiNetClassifier, AmiNetSurvival
from training.cohort.cautions import cautions
from training.report.performance import _left_sooner
from training.report.subgroups import group_cells

RANDOM = np.random.default_rng(0)
AGE = RANDOM.integers(30, 90, 400)
EVENT, LOST = RANDOM.exponential(3000 * np.exp((60 - AGE) / 25)), RANDOM.uniform(100, 4000, 400)
DAYS, DEAD = np.ceil(np.minimum(EVENT, LOST)), (EVENT < LOST) * 1
X = pd.DataFrame({"age": AGE, "smoker": RANDOM.choice(["yes", "no"], 400)})
FOLLOWED = {"label": "dead", "follow_up": "days", "horizon_days": 730}


def followed(**columns):
    return pl.DataFrame(X.to_dict("list") | {"dead": DEAD, "days": DAYS} | columns)


def leaks(frame, **options):
    return [each for each in cautions(read(frame, **FOLLOWED | options)) if "leakage" in each]


@pytest.mark.parametrize(
    ("twin", "evidence"),
    [
        (np.where(DEAD, RANDOM.choice(["tumour", "other"], 400), "alive"), "how follow-up ended"),
        (np.where(DEAD | (RANDOM.random(400) < 0.5), "yes", "no"), "how follow-up ended"),
        ((DAYS / 30.4).round(1), "time of follow-up"),
        (np.where(DEAD, DAYS + RANDOM.uniform(0, 3000, 400), DAYS).round(), "time of follow-up"),
    ],
)
def test_a_second_status_or_time_is_left_out(twin, evidence):
    cohort = read(followed(twin=twin), **FOLLOWED)
    assert evidence in cohort.columns_left_out["twin"]
    assert understood(cohort) == understood(read(followed(), **FOLLOWED))
    (warning,) = leaks(followed(twin=twin), keep=["age", "twin"])
    assert f"'twin' {cohort.columns_left_out['twin']}" in warning


def test_a_decisive_test_or_sign_stays_and_the_days_to_the_event_go():
    troponin = np.exp(np.random.default_rng(1).normal(3 * DEAD, 1)).round(2)
    sign = np.where(DEAD & (np.arange(400) % 4 > 0), "yes", "no")
    lived = np.where(DEAD, DAYS.astype(str), "")
    cohort = read(followed(troponin=troponin, sign=sign, lived=lived).drop("days"), label="dead")
    assert set(cohort.columns_left_out) == {"dead", "lived"}
    assert sum("leakage" in each for each in cautions(cohort)) == 2


def test_a_predictor_or_the_year_of_entry_is_no_leak():
    assert leaks(followed(entered=(2020 - LOST / 365).round(1))) == []


@pytest.mark.parametrize("name", ["CNSR", "is_censored"])
def test_a_censoring_flag_is_not_the_event(name):
    frame, options = followed(**{name: 1 - DEAD}).drop("dead"), FOLLOWED | {"label": name}
    with pytest.raises(TableError, match="--positive 0"):
        read(frame, **options)
    assert (read(frame, **options, positive=["0"]).y == read(followed(), **FOLLOWED).y).all()
    assert "censoring flag" in " ".join(cautions(read(frame, **options, positive=["1"])))


@pytest.mark.parametrize("name", ["cens", "censor"])
def test_a_name_used_both_ways_round_needs_its_event_named(name):
    frame = followed().rename({"dead": name})
    for options in (FOLLOWED, {}):
        with pytest.raises(TableError, match=r"may mean censored.*--positive 0"):
            read(frame, **options | {"label": name})
    assert (read(frame, label=name, positive=["1"]).y == DEAD).all()


def test_scikit_survivals_first_field_is_the_event_whatever_its_name():
    y = Surv.from_arrays(DEAD, DAYS, name_event="cens")
    risks = AmiNetClassifier(horizon_days=730, steps=5).fit(X, y).predict_proba(X)[:, 1]
    assert risks[AGE > 70].mean() > risks[AGE < 50].mean()


def test_a_status_of_1_and_2_needs_its_event_named():
    with pytest.raises(TableError, match="--positive"):
        read(followed(dead=DEAD + 1), **FOLLOWED)
    y = np.rec.fromarrays([DEAD + 1, DAYS], names="status,time")
    with pytest.raises(ValueError, match="`positive`"):
        AmiNetClassifier(horizon_days=730).fit(X, y)


def test_na_in_joined_rows_is_an_empty_cell(tmp_path):
    def joined(gap):
        rows = []
        for n in range(60):
            own = {"age": AGE[n], "side": "LR"[n % 2], "relapse": n % 3 // 2, "hb": gap}
            rows += [{"id": n} | own, {"id": n} | dict.fromkeys(own, gap) | {"hb": 9 + n % 7}]
        return understood(read(write_csv(tmp_path / "t.csv", rows), id="id", join=True))

    assert joined("NA") == joined("")


def test_a_flag_that_is_y_or_blank_names_its_way_out():
    frame = followed(dead=np.where(DEAD, "Y", "")).drop("days")
    with pytest.raises(TableError, match="--codes 'dead:=no'"):
        read(frame, label="dead")
    assert (read(frame, label="dead", codes=["dead:=no"]).y == DEAD).all()


@pytest.mark.parametrize(("cell", "rule"), [("", "days="), ("?", "days="), ("NA", "days=NA")])
def test_missing_follow_up_names_its_way_out(cell, rule):
    frame = followed(days=[cell, *map(str, DAYS[1:])])
    with pytest.raises(TableError, match=f"--exclude '{rule}'"):
        read(frame, **FOLLOWED)
    assert len(read(frame, **FOLLOWED, exclude=[rule])) == 399


def test_a_negative_count_of_days_is_a_number():
    cohort = read(followed(days_to_birth=-365 * AGE - np.arange(400)), **FOLLOWED)
    assert cohort.columns["days to birth"].kind == "number"


def test_value_labels_are_categories_unless_declared_missing(tmp_path):
    labels = {
        "site": {1: "Lung", 2: "Unknown primary", 3: "Unknown", 4: "Not asked"},
        "surgery": {1: "Yes", 2: "No", 3: "Refused by patient"},
    }
    codes = {name: np.arange(400.0) % len(own) + 1 for name, own in labels.items()}
    path = tmp_path / "t.sav"
    pyreadstat.write_sav(
        followed(**codes), str(path), variable_value_labels=labels, missing_ranges={"site": [4]}
    )
    found = {f.name: set(f.categories) for f in read(path, **FOLLOWED).vocabulary.findings}
    assert found["site"] == {"Lung", "Unknown primary", "Unknown"}
    assert found["surgery"] == {"Yes", "No", "Refused by patient"}


def test_evaluate_says_whether_patients_or_dates_overlap(tmp_path):
    def visits(year, ids, older=0):
        days = [date(year, 1, 1) + timedelta(n % 300) for n in range(400)]
        frame = followed(id=[f"{ids}{n}" for n in range(400)], seen=days, age=AGE + older)
        frame.drop("days").write_csv(tmp_path / "t.csv")
        return tmp_path / "t.csv"

    def said(path):
        done = run("evaluate", "m", path, "--out", ".", "--models-dir", ".", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout, json.loads((tmp_path / "report.json").read_text())["overlap"]

    cohorts.train(visits(2020, "A"), tmp_path, name="m", label="dead", date="seen")
    text, later = said(visits(2022, "A", older=2))
    assert later["ids"] >= 200
    assert "Patients overlap by id" in text
    assert "Dates do not overlap: no record is from the months of training, 2020-01 to" in text
    text, others = said(visits(2020, "B", older=1))
    assert (others["ids"] or 0) < 200
    assert "Dates overlap: up to 100%" in text


Y = Surv.from_arrays(DEAD == 1, DAYS / 365.25)


@pytest.fixture(scope="module")
def scorer():
    model = AmiNetSurvival(horizon_days=1826, follow_up_unit="years", steps=30)
    return as_integrated_brier_score_scorer(model, times=[1, 2.5, 5]).fit(X, Y)


def test_the_survival_function_is_the_served_curve_in_the_unit_of_y(scorer, tmp_path):
    model = scorer.estimator_
    model.save("m", models_dir=tmp_path)
    risks = load_model("m", models_dir=tmp_path).predict(values=X.iloc[0])["risks"]
    curve = model.predict_survival_function(X)[0]
    assert curve([0, 1, 2, 3, 4, 5]) == pytest.approx(
        [1, *(1 - each["probability"] for each in risks)], abs=1e-3
    )
    assert (model.predict_survival_function(X, return_array=True)[0] == curve.y).all()
    with pytest.raises(ValueError, match="horizon"):
        curve(5.1)
    assert -0.25 < scorer.score(X, Y) < 0
    assert not hasattr(AmiNetClassifier(), "predict_survival_function")


def test_concordance_ranks_by_risk(scorer):
    model = clone(scorer.estimator_).set_params(steps=2)
    ranker = as_concordance_index_ipcw_scorer(model, tau=5).fit(X, Y)
    assert ranker.score(X, Y) == concordance_index_ipcw(Y, Y, model.predict_proba(X)[:, 1], 5)[0]
    assert not is_classifier(model)


def test_a_weight_counts_as_repeats_and_fit_takes_none(scorer):
    model, weights = scorer.estimator_, np.arange(400) % 4
    rows = np.repeat(np.arange(400), weights)
    assert model.score(X, Y, weights) == pytest.approx(model.score(X.iloc[rows], Y[rows]))
    assert model.score(X, Y, weights) != pytest.approx(model.score(X, Y))
    with pytest.raises(ValueError, match="sample_weight"):
        model.score(X, Y, weights[1:])
    assert not has_fit_parameter(model, "sample_weight")


def test_a_refit_forgets_the_names_and_a_failed_one_changes_nothing():
    model = AmiNetClassifier(steps=2).fit(X, DEAD)
    with pytest.raises(ValueError, match="samples"):
        model.fit(X[["age"]], DEAD[:9])
    assert model.feature_names_in_.tolist() == ["age", "smoker"]
    assert not hasattr(model.fit(X.to_numpy(), DEAD), "feature_names_in_")
    assert model.predict_proba(X.to_numpy()).shape == (400, 2)


@pytest.mark.parametrize("frame", [X, followed()], ids=["pandas", "polars"])
def test_predict_names_a_data_frame(models, frame):
    model = load_model("trial", models_dir=models)
    with pytest.raises(TypeError, match="not a DataFrame"):
        model.predict(frame)
    for name in ("values", "symptoms", "events"):
        with pytest.raises(RefusalError, match=f"`{name}` is a data frame"):
            model.predict(**{name: frame})


def test_the_report_says_when_censoring_follows_risk():
    risks = np.linspace(0, 0.35, 4000)
    assert [_left_sooner(risks, mean) for mean in (0.14, 0.17, 0.21)] == ["higher", None, "lower"]


def test_a_listed_finding_divides_subgroups_into_yes_and_no():
    cohort = read(followed(symptoms=["cough", "rash"] * 200), **FOLLOWED)
    levels = levels_of(group_cells(cohort.table, "cough", ()), cohort.table.patients, "symptom")
    assert {k: rows.sum() for k, rows in levels} == {"yes": 200, "no": 200}


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["1", "3 days", "<1", "n/a"], ["0 to 24 hours", "48 to 96 hours"]),
        (["long", "short", "long", "short"], ["long", "short"]),
    ],
)
def test_a_tables_own_days_in_the_stay_may_hold_units_or_words(cells, levels):
    found = levels_of(np.array(cells, object), np.arange(4), None, "Days in the stay")
    assert [level for level, _ in found] == levels
