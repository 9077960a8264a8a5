"""Against scikit-survival's estimators."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import cumulative_incidence_competing_risks, kaplan_meier_estimator
from sksurv.util import Surv

from aminet.metrics.censoring import FollowUp
from aminet.model.targets import FollowUpTarget
from aminet.study.labels import EVENT
from training.cohort.follow_up import curve_days
from training.recipes.survival import Cox


def followed(seed, causes=2):
    """With many ties."""
    random = np.random.default_rng(seed)
    return FollowUp(random.integers(1, 30, 200) * 1.0, random.integers(causes + 1, size=200))


@given(st.integers(0, 10**6), st.integers(2, 25))
def test_incidence_is_aalen_johansens_and_kaplan_meiers(seed, day):
    rivals, alone = followed(seed), followed(seed, causes=1)
    days, curves = cumulative_incidence_competing_risks(rivals.ends, rivals.days)
    assert rivals.incidence(day) == pytest.approx(curves[EVENT][days <= day][-1])
    days, free = kaplan_meier_estimator(alone.ends == EVENT, alone.days)
    assert alone.incidence(day) == pytest.approx(1 - free[days <= day][-1])
    assert rivals.weights(day).sum() == pytest.approx(200)


@given(st.integers(0, 10**6))
def test_counts_stand_for_repeated_rows(seed):
    follow_up, counts = followed(seed), np.random.default_rng(seed).poisson(1, 200)
    repeated = follow_up[np.repeat(np.arange(200), counts)]
    assert follow_up.incidence(15, counts) == pytest.approx(repeated.incidence(15))


def test_cox_gives_scikit_survivals_risks():
    random = np.random.default_rng(0)
    features = random.normal(size=(400, 3))
    days = np.ceil(random.exponential(20 * np.exp(features @ [0.8, -0.4, 0]))).clip(1, 40)
    events = random.random(400) < 0.7
    theirs = CoxPHSurvivalAnalysis(alpha=2).fit(features, Surv.from_arrays(events, days))
    ours = Cox(horizon=20, ridge=2, until=40).fit(features, FollowUp(days, events * 1))
    expected = [1 - free(20) for free in theirs.predict_survival_function(features)]
    assert ours.predict_proba(features)[:, 1] == pytest.approx(expected, abs=1e-3)


@given(st.floats(0, 1), st.integers(1, 20_000))
def test_a_curve_never_falls_and_ends_with_the_probability(probability, horizon):
    days = curve_days(horizon)
    assert days == sorted(set(days))
    assert min(horizon, 4) <= len(days) <= 12
    offsets = dict(zip(days, np.linspace(0, -3, len(days))[::-1], strict=True))
    target = FollowUpTarget(name="x", base_rates=[0.1], horizon_days=horizon, offsets=offsets)
    risks = target.risks(probability)
    assert risks[-1] == {"days": horizon, "probability": probability}
    assert (np.diff([each["probability"] for each in risks]) >= 0).all()


def test_five_years_are_given_year_by_year():
    assert curve_days(1826) == [365, 730, 1096, 1461, 1826]
