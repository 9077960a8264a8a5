"""Alerts of a repeating study, and the comparison with the score in use today."""

import datetime as dt
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from aminet.errors import TableError
from aminet.metrics.alerts import Timeline
from aminet.model.store import load_model
from training.cohort import history_findings
from training.cohort.cautions import cautions
from training.cohort.cohort import read_cohort, read_test_cohort
from training.cohort.history_reader import open_reader
from training.options import EvaluateOptions, FitOptions, inherited
from training.pipeline import alerts
from training.pipeline.alerts import check_options
from training.pipeline.cross_validation import plan_folds
from training.pipeline.external import validate
from training.pipeline.train import train
from training.report.against import against
from training.report.alerts import chosen_row
from training.runtime.progress import Progress
from training.validation.held_out import NETWORK, HeldOut, cohort_scores

STUDY = {
    "label": None,
    "look_back_hours": 6,
    "horizon_hours": 6,
    "snooze_hours": 4,
    "stay": {"start": "IN", "end": "OUT"},
    "index": {"every_hours": 1},
    "outcome": {"codes": "ARREST", "first": True, "during_stay": True},
}


def write_ward(path, patients=160):
    """The pulse climbs before an arrest. EWS follows it loosely, and some patients have none."""
    random, rows = np.random.default_rng(0), []
    for patient in range(patients):
        start = dt.datetime(2024, 1, 1, 9, 10) + dt.timedelta(days=patient)
        hours, arrests = int(random.integers(8, 24)), patient % 3 == 0
        events = [(0, "IN", None), (hours + 0.5, "OUT", None)]
        events += [(hours + 0.25, "ARREST", None)] * arrests
        for hour in range(hours):
            pulse = round(random.normal(80, 8) + arrests * max(0, 28 - 3 * (hours - hour)))
            events.append((hour + 0.5, "PULSE", pulse))
            if patient % 10:
                events.append((hour + 0.5, "EWS", max(0, round(random.normal(pulse - 70, 12) / 9))))
        rows.append((f"p{patient}", None, "AGE", 40 + 30 * (patient % 2)))
        rows += [(f"p{patient}", start + dt.timedelta(hours=h), *rest) for h, *rest in events]
    columns = ["subject_id", "time", "code", "numeric_value"]
    pl.DataFrame(rows, columns, orient="row").write_parquet(path)
    return path


def slow_alerts(patients, hours, flagged, snooze, risks=None):
    last, found, odds = {}, [], np.ones(len(hours)) if risks is None else risks / (1 - risks)
    for row in np.flatnonzero(flagged):
        seen = last.get(patients[row])
        if seen is None or hours[row] - hours[seen] >= snooze or odds[row] >= 2 * odds[seen]:
            last[patients[row]] = row
            found.append(row)
    return found


@pytest.mark.parametrize("snooze", [0, 1, 2.5, 8, 1000])
def test_alerts_and_their_threshold_agree_with_a_plain_loop(snooze):
    random = np.random.default_rng(1)
    patients = np.sort(random.integers(40, size=2000))
    hours = np.concatenate([random.integers(1, 4, size).cumsum() for size in np.bincount(patients)])
    risks, none = random.random(2000), np.full(2000, np.nan)
    timeline = Timeline(patients, hours * 3600, none, np.ones(2000, bool), 1 / 24, snooze)
    for cut in (0, 0.5, 0.97, 2):
        for odds in (None, risks):
            raised = replace(timeline, risks=odds).alerts(risks >= cut).tolist()
            assert raised == slow_alerts(patients, hours, risks >= cut, snooze, odds)
    flagged = risks >= timeline.threshold_for(risks, 30.1)
    assert len(slow_alerts(patients, hours, flagged, snooze)) == 25  # In 83.3 patient-days.


def test_the_figures_of_a_ward_counted_by_hand():
    # The first patient has two events, the second one that a snooze hides, and the third leaves.
    nan = np.nan
    timeline = Timeline(
        patients=np.repeat([0, 1, 2], [6, 4, 2]),
        seconds=np.r_[0:6, 0:4, 0:2] * 3600,
        hours_to_event=np.array([1.5, 0.5, nan, nan, 2, 1, nan, nan, 2, 1, nan, nan]),
        is_known=np.arange(12) < 10,
        interval_days=1 / 24,
        snooze_hours=3,
    )
    raised = timeline.alerts(np.isin(np.arange(12), [0, 1, 5, 7, 8, 9, 11]))
    assert raised.tolist() == [0, 5, 7, 11]
    tally, everyone = timeline.tally(raised), np.ones(3)
    assert tally.alert_rate(everyone) == pytest.approx(800)
    assert tally.events_caught(everyone) == pytest.approx(2 / 3)
    assert (tally.lead_hours(everyone), tally.alerts_per_true(everyone)) == (1.25, 1.5)
    second = timeline.tally(raised, timeline.patients == 1).of_those_present()
    assert (second.events_caught(np.ones(1)), second.alert_rate(np.ones(1))) == (0, 600)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"index": {"after_hours": 7}}, "needs a study that repeats"),
        ({"threshold": "alerts=2400"}, "only 2,400 predictions"),
        ({"against": "NEWS"}, "--against: no column or code 'NEWS'"),
        ({"against": "PULSE, mean"}, "Name 'PULSE' itself"),
    ],
)
def test_what_a_study_cannot_give_is_refused_before_training(tmp_path, changes, said):
    options = FitOptions.of(STUDY | {"threshold": "alerts=20"} | changes)
    cohort = read_cohort([write_ward(tmp_path / "w.parquet", 120)], options)
    with pytest.raises(TableError, match=said):
        check_options(cohort, options, cohort.blank.history)


def test_a_sampled_study_counts_alerts_on_every_prediction(tmp_path, monkeypatch):
    monkeypatch.setattr(history_findings, "TRAINED", 600)
    monkeypatch.setattr(history_findings, "EVALUATED", 600)
    path, given = write_ward(tmp_path / "w.parquet", 90), {"models_dir": tmp_path}
    options = {"name": "m", "folds": 2, "steps": 5, "threshold": "alerts=90", "against": "ews"}
    options = FitOptions.of(STUDY | given | options | {"subgroups": "AGE"})
    cohort = read_cohort([path], options)
    assert cohort.is_extra.any()
    draft, out_of_fold = train(cohort, options, [], Progress())
    draft.publish(options.store, promote=True)
    model, report = load_model("m", models_dir=tmp_path), draft.report

    assert not [f for f in model.manifest.vocabulary.findings if "EWS" in f.name]
    assert report["alerts"]["predictions"] == report["cohort"]["records"] == len(cohort.whole)
    assert (report["alerts"]["events"], report["cohort"]["class_counts"][1]) == (30, 30 * 6)
    assert model.manifest.performance["alert_rate"] == pytest.approx(90, abs=2)
    flagged = out_of_fold["probability"] >= model.manifest.threshold
    assert report["metrics"]["flagged"]["value"] == pytest.approx(flagged.mean())
    rate = cohort.whole.y.mean()
    assert report["metrics"]["observed_rate"]["value"] == pytest.approx(rate, abs=0.005)
    assert model.manifest.target.base_rate == pytest.approx(rate, abs=0.005)
    assert report["against"]["missing_share"] == pytest.approx(0.1, abs=0.04)
    assert 0.6 < report["against"]["figures"]["score"]["value"] < 0.95
    assert len(report["alerts"]["against"]) > 3
    assert [row["events"] for row in chosen_row(report["alerts"])["subgroups"]] == [15, 15, 30]

    given |= {"out": tmp_path, "recalibrate": True, "threshold": "alerts=200"}
    own = inherited(model.manifest, EvaluateOptions, given)
    options = EvaluateOptions.of(own | given)
    cohort = read_test_cohort([path], options.inheriting(own), model.manifest)
    renewed = validate(model, cohort, options, Progress()).recalibrated
    renewed.publish(options.store, promote=True)
    # The new version itself gives that rate, on the predictions as a run makes them.
    model = load_model("m", models_dir=tmp_path)
    reader = open_reader(options, model=model.manifest.vocabulary, labelled=False, interim=True)
    table = reader.read([path])
    regular = (~table.records["is_interim"]).sum()
    assert regular == report["alerts"]["predictions"] < len(table)
    risks = model.predictor.probabilities(table.encode(model.encoder).bags)[:, 0]
    hours = table.records["date"].dt.epoch("s").to_numpy() / 3600
    raised = slow_alerts(table.patients, hours, risks >= model.manifest.threshold, 4, risks)
    assert 2400 * len(raised) / regular == pytest.approx(200, abs=2)


def test_each_patient_is_scored_by_a_model_that_did_not_train_on_them(tmp_path, monkeypatch):
    monkeypatch.setattr(history_findings, "TRAINED", 100)
    options = FitOptions.of(STUDY | {"folds": 3})
    cohort = read_cohort([write_ward(tmp_path / "w.parquet", 60)], options)
    folds = plan_folds(cohort, options)
    monkeypatch.setattr(alerts, "by_one_model", lambda number: lambda _: number)
    table = cohort.whole.table
    chosen = alerts.out_of_fold(cohort, folds, range(3), None)(table)
    for number, fold in enumerate(folds):
        trained = set(cohort.table.records["id"].filter(fold.train))
        scored = set(table.records["id"].filter(chosen == number))
        assert scored
        assert not scored & trained


def test_a_tables_score_is_compared_where_it_is_recorded_and_in_its_own_direction(tmp_path):
    random = np.random.default_rng(0)
    ill = random.random(300) < 0.4
    braden = np.where(np.arange(300) < 60, np.nan, random.normal(18 - 3 * ill, 3).round())
    frame = pl.DataFrame({"y": ill, "age": random.normal(60 + 5 * ill, 9), "braden": braden})
    options = FitOptions.of({"label": "y", "against": "Braden"})
    cohort = read_cohort([frame.fill_nan(None)], options)
    assert [finding.name for finding in cohort.vocabulary.findings] == ["age"]
    risks, rows = {NETWORK: frame["age"].to_numpy()[:, None] / 200}, np.arange(300)
    held = HeldOut(rows, 0 * rows, risks, risks, ill, np.full(len(rows), ""), rows[:0], rows[:0])
    found = against("Braden", cohort_scores(cohort, "Braden", None), cohort, held, seed=0)
    assert (found["direction"], found["missing_share"]) == (-1, pytest.approx(0.2))
    for name, values in {"score": -braden, "model": risks[NETWORK][:, 0]}.items():
        assert found["figures"][name]["value"] == pytest.approx(
            roc_auc_score(ill[60:], values[60:])
        )


def test_a_few_onsets_are_a_few_events_however_many_hours_precede_them(tmp_path):
    cohort = read_cohort([write_ward(tmp_path / "ward.parquet", 36)], FitOptions.of(STUDY))
    assert cohort.cases == 12 < cohort.y.sum() / 4
    assert any(re.search(r"\b12 .*event", caution) for caution in cautions(cohort))
    assert "IN" not in [finding.name for finding in cohort.vocabulary.findings]
