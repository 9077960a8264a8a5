"""A report's figures under censoring, against scikit-survival and known risks."""

import numpy as np
import pytest
from sksurv.metrics import brier_score, cumulative_dynamic_auc
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

from aminet.metrics.censoring import FollowUp
from tests.support.cohorts import FOLLOW_UP, read, run, write_csv
from training.cohort.follow_up import FollowUpLabels
from training.synthetic import make_followed_cohort
from training.validation.held_out import NETWORK, HeldOut
from training.validation.scorecards import scorecard

HORIZON = 100


def card_of(labels, risks):
    count, shares = len(risks), {NETWORK: risks[:, None]}
    held = HeldOut(
        np.arange(count),
        np.zeros(count, int),
        shares,
        shares,
        risks >= 0.5,
        np.full(count, ""),
        [],
        [],
    )
    card = scorecard(labels, held)
    every = card.statistics() | card.net_benefits()
    return card, {name: statistic(np.ones(count)) for name, statistic in every.items()}


def test_each_measure_is_scikit_survivals():
    random = np.random.default_rng(0)
    hazards = np.exp(random.normal(size=3000)) / 150
    event, lost = random.exponential(1 / hazards), random.exponential(150, 3000)
    days, had, risks = np.minimum(event, lost), event < lost, -np.expm1(-hazards * HORIZON)
    follow_up, y = FollowUp(days, had * 1), Surv.from_arrays(had, days)
    labels = FollowUpLabels(follow_up.had_event(HORIZON) * 1, [], [], [], [], follow_up, HORIZON)
    card, ours = card_of(labels, risks)

    def observed(rows, day=HORIZON):
        times, free = kaplan_meier_estimator(had[rows], days[rows])
        return 1 - np.r_[1, free][np.searchsorted(times, day, side="right")]

    assert ours["auc"] == pytest.approx(cumulative_dynamic_auc(y, y, risks, [HORIZON])[0][0])
    assert ours["brier"] == pytest.approx(brier_score(y, y, 1 - risks, [HORIZON])[1][0])
    expected_rate = np.average(risks, weights=labels.weights)
    assert ours["observed_over_expected"] == pytest.approx(observed(days > 0) / expected_rate)
    assert ours["flagged"] * ours["ppv"] == pytest.approx(
        ours["observed_rate"] * ours["sensitivity"]
    )
    curve, order = card.calibration_curve(), np.argsort(risks)
    assert curve["observed"] == pytest.approx([observed(rows) for rows in np.split(order, 10)])
    for cut in card.net_benefits():  # As Vickers defines it, by Kaplan-Meier among the flagged.
        flagged, odds = risks >= float(cut), float(cut) / (1 - float(cut))
        expected = flagged.mean() * (observed(flagged) - (1 - observed(flagged)) * odds)
        assert ours[cut] == pytest.approx(expected, abs=0.012)
    curves = card.curves()["incidence"]
    for group, rows in zip(curves["groups"], np.split(order, 4), strict=True):
        assert group["at_risk"] == [(days[rows] >= day).sum() for day in curves["days"]]
        expected = [observed(rows, day) for day in curves["days"]]
        assert group["observed"] == pytest.approx(expected, abs=0.0051)


def test_true_risks_are_calibrated_where_deaths_compete(tmp_path):
    rows = make_followed_cohort(8000, 5)
    labels = read(write_csv(tmp_path / "t.csv", rows), **FOLLOW_UP).labels
    _, ours = card_of(labels, np.array([float(row["true_risk"]) for row in rows]))
    assert ours["observed_over_expected"] == pytest.approx(1, abs=0.05)
    assert ours["calibration_slope"] == pytest.approx(1, abs=0.12)
    assert ours["calibration_intercept"] == pytest.approx(0, abs=0.1)


def test_the_report_says_within_what_time(tmp_path, page):
    constants = {f"a column that is the same for everyone, {n}": "x" for n in range(40)}
    write_csv(tmp_path / "t.csv", [row | constants for row in make_followed_cohort(600, 0)])
    flags = (
        "--id patient --drop true_risk --name m --label status --positive relapse --steps 3 "
        "--competing death --follow-up days --horizon-days 730 --folds 2 --subgroups sex"
    )
    done = run("fit", "t.csv", *flags.split(), cwd=tmp_path)
    assert "AUC for the event within 2 years" in done.stdout, done.stderr
    page.goto(next(tmp_path.glob("models/m/*/report.html")).as_uri())
    assert page.locator("h1").inner_text() == "Risk of m within 2 years"
    for name in ("Cox regression", "Observed ÷ expected", "Net benefit", "Brier score"):
        assert page.locator("tr", has_text=name).first.locator(".interval").count()
    assert page.locator("tr", has_text="Group 4").locator("td").nth(1).inner_text() == "150"
    assert page.locator("details tr", has_text="the same for everyone").count() == 40
    assert max(map(len, page.locator("p, dd").all_inner_texts())) < 600
