import numpy as np
import pytest

from aminet.metrics.intervals import paired_difference
from benchmarks.alarms import Case, trials


def test_equal_learners_seldom_raise_the_alarm_where_resampling_alone_would():
    alarms, by_resampling_alone, _ = trials(Case(), patients=400, cohorts=30)
    assert alarms < 0.025 < by_resampling_alone  # The interval's lower tail is 2.5%.


def test_a_baseline_that_is_truly_better_raises_it():
    alarms, _, true_lead = trials(Case(ours_lacks="missed doses"), patients=2000, cohorts=3)
    assert true_lead < -0.05
    assert alarms == 1


@pytest.mark.parametrize(
    ("folds", "comparisons", "wider"), [(5, 1, 1.5), (2, 1, 1.732), (1, 1, 1.414), (5, 3, 1.832)]
)
def test_a_lead_allows_for_training_and_for_other_comparisons(folds, comparisons, wider):
    ours = np.r_[0.3, np.linspace(0.2, 0.4, 201)]
    found = paired_difference(ours, ours * 0, folds=folds, comparisons=comparisons)
    expected = {"value": 0.3, "low": 0.3 - 0.095 * wider, "high": 0.3 + 0.095 * wider}
    assert found == pytest.approx(expected, abs=1e-4)
