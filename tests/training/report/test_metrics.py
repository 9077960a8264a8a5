import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

from aminet.metrics.figures import (
    Auc,
    CalibrationSlope,
    Mean,
    average_precision,
    calibration_intercept,
)
from aminet.metrics.intervals import estimate


def sample(seed, count=200):
    random = np.random.default_rng(seed)
    risks = random.uniform(0.06, 0.94, count).round(1)  # With ties.
    return risks, random.random(count) < risks, random.integers(0, 4, count).astype(float)


@given(st.integers(0, 10**6))
def test_weighted_statistics_equal_scikit_learns(seed):
    risks, events, weights = sample(seed)
    for ours, theirs in (
        (Auc, roc_auc_score),
        (average_precision, average_precision_score),
    ):
        assert ours(risks, events)(weights) == pytest.approx(
            theirs(events, risks, sample_weight=weights)
        )
    line = LogisticRegression(C=1e9, tol=1e-8).fit(logit(risks)[:, None], events, weights)
    assert CalibrationSlope(risks, events)(weights) == pytest.approx(line.coef_[0, 0], abs=1e-3)


@given(st.integers(0, 10**6), st.floats(-6, 6))
def test_the_intercept_makes_the_risks_right_on_average(seed, shift):
    risks, events, weights = sample(seed)
    shifted = logit(risks) + shift
    intercept = calibration_intercept(expit(shifted), events)(weights)
    assert weights @ expit(shifted + intercept) == pytest.approx(weights @ events)


def test_copies_of_a_patient_do_not_narrow_an_interval():
    risks, events, _ = sample(0)

    def width(copies, groups):
        statistic = Auc(np.tile(risks, copies), np.tile(events, copies))
        found = estimate({"auc": statistic}, groups, seed=0)["auc"]
        return found["high"] - found["low"]

    alone = width(1, np.arange(200))
    assert width(9, np.tile(np.arange(200), 9)) == pytest.approx(alone)
    assert width(9, np.arange(1800)) == pytest.approx(alone / 3, rel=0.25)


def test_a_figure_with_no_meaning_is_none():
    nobody = np.zeros(5, bool)
    found = estimate({"ppv": Mean(nobody, nobody)}, np.arange(5), seed=0)
    assert found == {"ppv": {"value": None, "low": None, "high": None}}
