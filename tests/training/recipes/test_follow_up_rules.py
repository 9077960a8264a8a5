"""Censoring, competing events and thresholds, on cohorts small enough to work out by hand."""

import numpy as np
import pytest
from scipy.special import expit

from aminet.metrics.censoring import FollowUp
from aminet.metrics.thresholds import choose_threshold
from aminet.study.labels import CENSORED, COMPETING, EVENT
from training.cohort.follow_up import FollowUpLabels
from training.recipes.calibration import calibrate, with_curve
from training.recipes.survival import Cox, censoring_weights


def followed(*rows):
    days, ends = zip(*rows, strict=True)
    return FollowUp(np.array(days, float), np.array(ends))


def labels_of(follow_up, horizon):
    return FollowUpLabels(follow_up.had_event(horizon) * 1, [], [], [], [], follow_up, horizon)


def test_follow_up_that_ends_on_a_day_covers_that_day():
    follow_up = followed((5, CENSORED), (10, CENSORED), (10, EVENT), (20, CENSORED))
    assert follow_up.at_risk(10) == 3
    assert follow_up.weights(10) == pytest.approx([0, 4 / 3, 4 / 3, 4 / 3])


def test_those_like_the_censored_take_their_weight_but_the_horizon_censors_no_one():
    follow_up = followed(*[(5, CENSORED)] * 20, *[(10, CENSORED)] * 60)
    logits = np.repeat([1.0, -1.0], 40)
    weights = censoring_weights(follow_up, 10, logits)
    assert weights[20] > 1.5 > 1.2 > weights[-1]
    longer = followed(*[(5, CENSORED)] * 20, *[(11, CENSORED)] * 60)
    assert weights == pytest.approx(censoring_weights(longer, 10, logits))


def test_cox_allows_for_competing_events_and_imputes_from_the_day_of_censoring():
    follow_up = followed((1, EVENT), (2, COMPETING), (3, CENSORED), (4, EVENT), (9, CENSORED))
    features = np.zeros((5, 1))
    cox = Cox(horizon=4, ridge=1).fit(features, follow_up)
    first, rival, last = -np.expm1(-np.array([1 / 5, 1 / 4, 1 / 2]))  # By Nelson-Aalen's hazards.
    risk = first + (1 - first) * (1 - rival) * last
    assert cox.predict_proba(features)[:, 1] == pytest.approx(risk)
    assert cox.completed(features, follow_up, np.array([4]))[:, 0] == pytest.approx(
        [1, 0, last, 1, 0]
    )


def test_calibration_and_its_curve_give_the_incidence_and_not_the_share_of_events():
    rows = (1, CENSORED), (1, CENSORED), (2, EVENT), (4, EVENT), (9, CENSORED), (9, CENSORED)
    labels, logits = labels_of(followed(*rows * 50), 4), np.zeros((300, 1))
    calibration, _ = calibrate(logits, labels, "youden")
    assert expit(calibration.apply(logits)) == pytest.approx(0.5, abs=1e-3)
    offsets = with_curve(labels.target("m", 4), logits, labels).offsets
    assert expit([offsets[day] for day in (2, 3, 4)]) == pytest.approx([0.25, 0.25, 0.5])


def test_the_censored_do_not_count_as_free_of_the_event_for_a_threshold():
    rows = [(9, CENSORED)] * 2 + [(1, CENSORED)] * 2 + [(2, EVENT)] * 2
    logits = np.repeat([-2.0, 1.0, 2.0], 2)[:, None]
    calibration, threshold = calibrate(logits, labels_of(followed(*rows), 4), "specificity=0.9")
    free, _, event = expit(calibration.apply(logits))[::2, 0]
    assert threshold == pytest.approx((free + event) / 2)


@pytest.mark.parametrize(("rule", "expected"), [("sensitivity=0.5", 0.7), ("specificity=0.5", 0.3)])
def test_a_target_that_is_met_exactly_is_met(rule, expected):
    risks, events = np.array([0.2, 0.4, 0.6, 0.8]), np.array([0, 1, 0, 1])
    assert choose_threshold(risks, events, rule) == pytest.approx(expected)
