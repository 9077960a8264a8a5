import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, chi2_contingency
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from aminet.metrics.figures import Auc, CalibrationSlope, Share
from aminet.metrics.intervals import Measured
from service.monitoring.causes import Shift


def measured(figure, *columns):
    return Measured.of(figure(*columns), np.ones(len(columns[0])))


def cohort(size, seed):
    random = np.random.default_rng(seed)
    risks = np.clip(random.beta(2, 4, size).round(2), 0.01, 0.99)  # Rounded, so that some tie.
    return risks, random.random(size) < risks


@given(st.integers(0, 10_000))
def test_figures_agree_with_scikit_learn(seed):
    risks, events = cohort(200, seed)
    assert measured(Auc, risks, events).value == pytest.approx(roc_auc_score(events, risks))
    logits = np.log(risks / (1 - risks))[:, None]
    slope = LogisticRegression(C=1e9, tol=1e-9).fit(logits, events).coef_[0, 0]
    assert measured(CalibrationSlope, risks, events).value == pytest.approx(slope, abs=1e-4)


@pytest.mark.parametrize("hits", [0, 7, 200])
def test_a_share_has_wilsons_interval(hits):
    found = measured(Share, np.arange(200) < hits).interval(np.arange(200))
    assert found == pytest.approx(binomtest(hits, 200).proportion_ci(method="wilson"), abs=2e-4)


@pytest.mark.parametrize("figure", [Auc, CalibrationSlope])
def test_repeating_each_patient_leaves_the_interval_as_wide(figure):
    risks, events = cohort(150, 0)
    once = measured(figure, risks, events).interval(np.arange(150))
    repeated = measured(figure, np.tile(risks, 9), np.tile(events, 9))
    assert repeated.interval(np.tile(np.arange(150), 9)) == pytest.approx(once)
    assert np.ptp(repeated.interval(np.arange(1350))) < np.ptp(once) / 2.5


def test_the_aucs_interval_covers_the_truth_19_times_in_20():
    truth = measured(Auc, *cohort(300_000, 1000)).value
    intervals = (measured(Auc, *cohort(150, seed)).interval(np.arange(150)) for seed in range(600))
    assert 0.925 < np.mean([low <= truth <= high for low, high in intervals]) < 0.975


def test_equal_risks_have_no_slope():
    assert measured(CalibrationSlope, np.full(50, 0.3), np.arange(50) < 20) is None


@given(st.integers(1, 499), st.integers(0, 200))
def test_a_shift_is_judged_as_by_scipys_g_test(before, now):
    table = [[before, 500 - before], [now, 200 - now]]
    expected = chi2_contingency(table, lambda_="log-likelihood").pvalue
    assert Shift(before / 500, 500, now / 200, 200).p_value == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("share", [0, 1])
def test_a_constant_finding_has_not_shifted(share):
    shift = Shift(share, 500, share, 200)
    assert (shift.size, shift.p_value) == (0, 1)
