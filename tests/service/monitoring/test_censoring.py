"""Live figures when patients are lost before their horizon ends."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sksurv.metrics import brier_score, cumulative_dynamic_auc
from sksurv.nonparametric import cumulative_incidence_competing_risks, kaplan_meier_estimator
from sksurv.util import Surv

from aminet.study.labels import Horizon, Observed
from service import load_model
from service.db.logged import Logged
from service.monitoring.performance import performance
from service.outcomes.visits import Labelled, follow_up, visits_of
from tests.support import cohorts
from tests.support.traffic import renamed, send, watched
from training.synthetic import make_followed_cohort

HORIZON, NOW = 730, datetime.now(UTC)
AS_OF = NOW - timedelta(days=HORIZON + 1)
OUTCOME_COLUMNS = ("status", "days", "true_risk")


def simulated(size, seed, death=0.0):
    """True risks, how and when follow-up ended, and who would have been seen to relapse."""
    random = np.random.default_rng(seed)
    hazard = 0.6 * np.exp(random.normal(0, 0.8, size))
    times = HORIZON * random.exponential(size=(3, size))
    times /= np.stack([np.full(size, 1.2), hazard, np.full(size, death + 1e-9)])
    risks = hazard / (hazard + death) * -np.expm1(-hazard - death)
    truth = times[1] < np.minimum(times[2], HORIZON)
    return risks, times.argmin(axis=0), times.min(axis=0), truth


def visits_from(risks, reports):
    rows = [
        Logged(f"{n:06}", AS_OF, "", None, None, "api", risk, None, observed)
        for n, (risk, observed) in enumerate(zip(risks, reports, strict=True))
    ]
    return visits_of(rows, lambda _: Horizon(HORIZON))[0]


def live(model, risks, ends, days, **more):
    reports = [
        Observed(end == 1, AS_OF + timedelta(days=day), end == 2)
        for end, day in zip(ends.tolist(), days.tolist(), strict=True)
    ]
    visits = visits_from(risks, reports)
    return performance(Labelled(NOW, len(visits), 0, len(visits), visits), model.manifest, **more)


def incidence(ends, days):
    if ends.max() == 1:
        times, free = kaplan_meier_estimator(ends == 1, days)
        return 1 - free[times <= HORIZON][-1]
    times, curves = cumulative_incidence_competing_risks(np.asarray(ends), np.asarray(days, float))
    return curves[1][times <= HORIZON][-1]


def test_figures_agree_with_scikit_survival(followed):
    risks, ends, days, _ = simulated(800, 0)
    found, y = live(followed, risks, ends, days), Surv.from_arrays(ends == 1, days)
    y["event"] &= days <= HORIZON  # Its weights fail at the very last event.
    assert found.auc == pytest.approx(cumulative_dynamic_auc(y, y, risks, [HORIZON])[0][0])
    assert found.brier == pytest.approx(brier_score(y, y, 1 - risks, [HORIZON])[1][0])
    assert found.censored == ((ends == 0) & (days < HORIZON)).sum()
    risks, ends, days, _ = simulated(800, 1, death=0.6)
    assert live(followed, risks, ends, days).observed_rate == pytest.approx(incidence(ends, days))


def test_figures_are_those_that_full_follow_up_would_give(followed):
    risks, ends, days, truth = simulated(15_000, 2, death=0.6)
    found, flagged = live(followed, risks, ends, days), risks >= followed.manifest.threshold
    expected = {
        "auc": roc_auc_score(truth, risks),
        "observed_rate": truth.mean(),
        "brier": np.mean((risks - truth) ** 2),
        "sensitivity": flagged[truth].mean(),
        "specificity": 1 - flagged[~truth].mean(),
        "precision": truth[flagged].mean(),
    }
    assert {name: getattr(found, name) for name in expected} == pytest.approx(expected, abs=0.015)
    assert found.calibration_slope == pytest.approx(1, abs=0.08)
    assert all(abs(each.predicted - each.observed) < 0.05 for each in found.calibration)
    assert found.alarms == []
    assert found.events / (found.records - found.censored) > truth.mean() + 0.05


def test_intervals_cover_the_truth(followed):
    risks, *_, truth = simulated(200_000, 1000, death=0.6)
    true = {"auc": roc_auc_score(truth, risks), "observed_rate": truth.mean()}
    found = [live(followed, *simulated(250, seed, 0.6)[:3]).intervals for seed in range(120)]
    for name, value in true.items():
        assert np.mean([each[name][0] <= value <= each[name][1] for each in found]) > 0.9


def test_nothing_is_estimated_if_no_one_was_followed_to_the_horizon(followed):
    risks, ends, days, _ = simulated(500, 3, death=0.6)
    found = live(followed, risks, np.where(days < 200, ends, 0), np.minimum(days, 200))
    assert (found.status, found.observed_rate) == ("too_little_data", None)


def test_undated_events_are_spread_as_the_dated_ones_are():
    undated = [Observed(True)] * 100
    days = follow_up(visits_from([0.5] * 100, undated), HORIZON).days
    assert np.histogram(days, 4, (0, HORIZON))[0] == pytest.approx([25] * 4, abs=2)
    dated = [Observed(True, AS_OF + timedelta(days=day)) for day in range(10, 40)]
    days = follow_up(visits_from([0.5] * 130, undated + dated), HORIZON).days
    assert (days.min(), days.max()) == (10, 39)


@pytest.fixture
def following(serve, followed, models):
    cohorts.copy_model(followed, models)
    return serve(default_model="followed", monitoring_seconds=0.5)


def send_followed(server, rows, as_of):
    """With all that is known by now."""
    findings = [{k: v for k, v in row.items() if k not in OUTCOME_COLUMNS} for row in rows]
    reports = []
    for answer, row in zip(send(server, findings, as_of=as_of), rows, strict=True):
        end = as_of + timedelta(days=int(row["days"]))
        status = row["status"] if end <= NOW else "censored"
        report = {"outcome": status == "relapse", "competing": status == "death"}
        reports.append({"id": answer["id"], "observed_at": min(end, NOW).isoformat(), **report})
    results = server.post("/outcomes/batch", json={"outcomes": reports}).json()["results"]
    assert all("counts_as" in result for result in results)


def ends_and_days(rows):
    ends = [("censored", "relapse", "death").index(row["status"]) for row in rows]
    return np.array(ends), np.array([int(row["days"]) for row in rows])


def test_predict_report_watch_export_and_retrain(following, followed, models, tmp_path, page):
    server, rows = following, make_followed_cohort(900, 5)
    ends, days = ends_and_days(rows)
    events, censored = (
        ((ends == 1) & (days <= HORIZON)).sum(),
        ((ends == 0) & (days < HORIZON)).sum(),
    )
    version = cohorts.train(
        followed.folder.parents[2] / "followed.csv", models, name="followed", **cohorts.FOLLOW_UP
    ).name
    server.command("models", "shadow", "followed", version)
    send_followed(server, rows, AS_OF)
    early = [row for row in rows if row["status"] == "relapse" and int(row["days"]) < 100]
    send_followed(server, renamed(early, "recent"), NOW - timedelta(days=100))

    report = watched(server, "followed")
    found = report["performance"]
    counts = [found[name] for name in ("records", "events", "censored", "waiting")]
    assert counts == [900, events, censored, len(early)]
    assert found["observed_rate"] == pytest.approx(incidence(ends, days))
    assert (found["status"], report["drift"]["checks"]["event_rate"]) == ("ok", "stable")
    assert report["shadow"]["active"] == pytest.approx(found["auc"])
    page.goto(f"{server.url}/#health")
    said = f"Waiting for their horizon: {len(early)}. Censored, and allowed for: {censored}."
    page.get_by_text(said).wait_for()

    assert "Wrote 900" in server.command("export", "followed", "--out", "out.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert sum(line["outcome"] is None for line in lines) == censored
    options = ("--from", "followed", "--dry-run")
    said = cohorts.run("fit", "out.jsonl", *options, cwd=tmp_path).stdout
    assert f"{events} events within 730 days, a risk of {incidence(ends, days):.1%}" in said
    assert f"{censored} censored before then" in said


def test_a_yes_or_no_model_counts_the_censored_when_it_retrains(serve, models, tmp_path):
    cohorts.train(
        cohorts.write_csv(tmp_path / "first.csv", cohorts.trial(300)),
        models,
        name="trial",
        id="patient",
        horizon_days=HORIZON,
        promote=True,
    )
    server = serve()
    rows = [row for row in make_followed_cohort(900, 6) if row["status"] != "death"]
    ends, days = ends_and_days(rows)
    events, known = ((ends == 1) & (days <= HORIZON)).sum(), ((ends == 1) | (days >= HORIZON)).sum()
    send_followed(server, rows, AS_OF)
    risk = incidence(ends, days)
    assert events / known > 1.3 * risk, "skipping them would overstate it"
    server.command("export", "trial", "--out", "out.jsonl")

    def retrained(*files):
        flags = "--from", "trial", "--steps", 30, "--folds", 2, "--promote"
        result = cohorts.run("fit", *files, *flags, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return load_model("trial", models_dir=models)

    model = retrained("out.jsonl")
    assert model.manifest.target.base_rates == [pytest.approx(risk)]
    answers = [model.predict(values=row, unknown="ignore") for row in rows]
    assert np.mean([each["probability"] for each in answers]) == pytest.approx(risk, abs=0.04)
    assert answers[0]["risks"] is None
    assert retrained("first.csv", "out.jsonl").manifest.profile.records == 300 + len(rows)


def test_a_replay_of_follow_up_gives_the_tables_own_figures(following, tmp_path):
    rows = make_followed_cohort(300, 7)
    cohorts.write_csv(tmp_path / "live.csv", rows)
    flags = "--id patient --drop true_risk --label status --positive relapse --follow-up days"
    flags += f" --competing death --rate 1000 --url {following.url}"
    result = cohorts.run("replay", "followed", "live.csv", *flags.split(), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    found, (ends, days) = watched(following, "followed")["performance"], ends_and_days(rows)
    assert (found["replayed"], found["waiting"]) == (len(rows), 0)
    assert found["censored"] == ((ends == 0) & (days < HORIZON)).sum()
    assert found["observed_rate"] == pytest.approx(incidence(ends, days))


@pytest.mark.parametrize(("slope", "status"), [(1, "ok"), (2, "degraded"), (0.4, "degraded")])
def test_risks_that_are_too_timid_or_too_extreme_are_an_alarm(followed, slope, status):
    random = np.random.default_rng(0)
    logits = random.normal(0, 1.5, 1500)
    events = random.random(1500) < expit(logits)
    found = live(followed, expit(logits / slope), events * 1, np.where(events, 9.0, HORIZON + 0.5))
    assert found.status == status
    assert all("calibration slope" in alarm.message for alarm in found.alarms)


@pytest.mark.parametrize(("shift", "is_said"), [(1, True), (-1, False)])
def test_fewer_events_after_going_live_may_be_the_alerts_doing(followed, shift, is_said):
    random = np.random.default_rng(0)
    logits = random.normal(0, 1.5, 1500)
    events = random.random(1500) < expit(logits - shift)
    days = np.where(events, 9.0, HORIZON + 0.5)
    found = live(followed, expit(logits), events * 1, days, went_live_at=AS_OF)
    (alarm,), (month,) = found.alarms, found.periods
    assert (f"went live on {AS_OF:%Y-%m-%d}" in alarm.message) == is_said
    assert (month.month, month.is_live, month.auc) == (f"{AS_OF:%Y-%m}", True, found.auc)
