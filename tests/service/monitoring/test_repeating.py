"""A study that predicts every hour: monitoring and the export count as training did."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from aminet.findings.encoder import Encoder
from aminet.metrics.intervals import effective_patients
from aminet.model.store import load_model
from aminet.study.labels import Horizon, Observed
from aminet.time import UTC_CLOCK
from service.db.logged import Logged
from service.monitoring.alerts import alert_figures, timeline_of
from service.monitoring.performance import ScoredVisits, _measured
from service.outcomes.reports import label_of
from service.outcomes.visits import Labelled, moment_of, visits_of
from tests.support import cohorts
from tests.support.server import ServerThread, eventually
from tests.support.traffic import watched

NAME, HOUR = "ward-deterioration", timedelta(hours=1)
DEMOS = Path(__file__).parents[3] / "models"
MIDNIGHT = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - 240 * HOUR
MANIFEST = load_model(NAME, models_dir=DEMOS).manifest


def hours_of(patient):
    """Every fourth patient's signs worsen until their event, and some others have a scare."""
    length, has_event = 6 + patient * 7 % 23, patient % 4 == 0
    start = MIDNIGHT + patient * HOUR
    end = start + (length - 0.5) * HOUR
    for hour in range(length):
        worse = max(0, 1 - (length - hour) / (4 + patient % 9)) * (has_event or patient % 5 == 0)
        request = {
            "model": NAME,
            "origin": "run",
            "version": MANIFEST.version,
            "patient_id": f"P{patient}",
            "encounter_id": start.isoformat(),
            "as_of": (start + hour * HOUR).isoformat(),
            "symptoms": ["Sex: female" if patient % 3 else "Sex: male"],
            "values": {
                "age": 20 + patient,
                "Hours in the stay": hour,
                "Heart rate, last": 75 + 50 * worse + patient % 7,
                "Respiratory rate, last": 15 + 14 * worse,
                "Oxygen saturation, last": 97 - 9 * worse,
                "Systolic pressure, last": 125 - 40 * worse,
            },
        }
        left = length - 0.5 - hour
        yield SimpleNamespace(
            request=request, end=end, left=left, has_event=has_event, truth=has_event and left <= 12
        )


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ward")
    shutil.copytree(DEMOS / NAME, folder / "models" / NAME)
    path = folder / "models" / NAME / MANIFEST.version / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["options"]["subgroups"] = ["age", "sex"]
    path.write_text(json.dumps(manifest))
    settings = {"default_model": NAME, "monitoring_seconds": 0.5}
    server = ServerThread(folder, models_dir=folder / "models", **settings).wait()
    cohorts.another_version(folder / "models", "candidate", NAME)
    server.command("models", "shadow", NAME, "candidate")
    eventually(lambda: server.get(f"/models/{NAME}/monitoring").json()["shadow"])
    stays = [list(hours_of(patient)) for patient in range(72)]
    hours = [hour for stay in stays for hour in stay]
    for start in range(0, len(hours), 500):
        some = hours[start : start + 500]
        sent = server.post("/predict/batch", json={"patients": [each.request for each in some]})
        for hour, result in zip(some, sent.raise_for_status().json()["results"], strict=True):
            hour.id, hour.risk, hour.flagged = (result[k] for k in ("id", "probability", "flagged"))
        reports = [
            {"id": each.id, "outcome": each.has_event, "observed_at": each.end.isoformat()}
            for each in some
        ]
        sent = server.post(f"/models/{NAME}/runs/outcomes", json={"outcomes": reports})
        assert sent.json()["recorded"] == len(some)
    yield SimpleNamespace(server=server, stays=stays, hours=hours, folder=folder)
    server.close()


def alerts_of(stay):
    alerts = []
    for hour in stay:
        last = alerts[-1] if alerts else None
        is_worse = last and hour.risk / (1 - hour.risk) >= 2 * last.risk / (1 - last.risk)
        if hour.flagged and (not last or last.left - hour.left >= 8 or is_worse):
            alerts.append(hour)
    return alerts


def test_every_hour_counts_and_alerts_follow_the_snooze(ward):
    by_stay = list(map(alerts_of, ward.stays))
    alerts = [alert for own in by_stay for alert in own]
    leads = [true[0] for own in by_stay if (true := [each.left for each in own if each.truth])]
    stay = next(stay for stay in ward.stays if alerts_of(stay) and alerts_of(stay)[0].left > 1)
    answered = sum(alert.left - stay[-1].left < 8 for alert in alerts_of(stay))
    review = ward.server.client.put(f"/predictions/{stay[-1].id}/review", json={"status": "seen"})
    review.raise_for_status()
    report = watched(ward.server, NAME)
    live, truth = report["performance"], [hour.truth for hour in ward.hours]
    expected = {
        "records": len(truth),
        "events": 18,
        "censored": 0,
        "auc": roc_auc_score(truth, [hour.risk for hour in ward.hours]),
        "observed_rate": np.mean(truth),
        "alert_rate": 100 * len(alerts) / (len(truth) / 24),
        "events_caught": len(leads) / 18,
        "lead_hours": np.median(leads),
        "alerts_per_true": len(alerts) / sum(each.truth for each in alerts),
        "alerts_reviewed": answered / len(alerts),
    }
    assert {name: live[name] for name in expected} == pytest.approx(expected)
    assert all(low <= live[name] <= high for name, (low, high) in live["intervals"].items())
    assert live["training"]["lead_hours"] == MANIFEST.performance["lead_hours"]
    assert report["drift"]["patients"] == 72
    assert report["shadow"]["records"] == len(truth)
    assert report["shadow"]["shadow"] == pytest.approx(live["auc"], abs=1e-3)


def test_live_figures_by_month_and_by_threshold_are_those_counted_here(ward):
    live = watched(ward.server, NAME)["performance"]
    risks, truth = (np.array([getattr(h, n) for h in ward.hours]) for n in ("risk", "truth"))
    assert sum(month["records"] for month in live["periods"]) == len(truth)
    assert len(live["thresholds"]) > 3
    for row in live["thresholds"]:
        flagged = risks >= row["threshold"]
        expected = {
            "flagged": flagged.mean(),
            "sensitivity": flagged[truth].mean(),
            "false_per_true": (flagged & ~truth).sum() / max((flagged & truth).sum(), 1),
        }
        assert all(row[n] in (None, pytest.approx(x, abs=0.01)) for n, x in expected.items())
    (chosen,) = (row for row in live["thresholds"] if row["is_chosen"])
    assert (chosen["threshold"], chosen["alert_rate"]) == (MANIFEST.threshold, live["alert_rate"])
    assert chosen["flagged"] > 0


@pytest.mark.parametrize("rule", ["sensitivity=0.8", "alerts=40"])
def test_a_threshold_is_set_on_the_log_and_nothing_else_changes(ward, rule):
    said = ward.server.command("models", "threshold", NAME, rule)
    model = load_model(f"{NAME}@{said.split()[-1]}", models_dir=ward.folder / "models")
    new = model.manifest
    assert (new.vocabulary, new.calibration) == (MANIFEST.vocabulary, MANIFEST.calibration)
    assert new.performance["auc"] == MANIFEST.performance["auc"]
    assert "sensitivity" not in new.performance
    assert "are not its own" in (model.folder / "report.html").read_text()
    stays = [
        [SimpleNamespace(**vars(h) | {"flagged": h.risk >= new.threshold}) for h in stay]
        for stay in ward.stays
    ]
    caught = np.mean([hour.flagged for stay in stays for hour in stay if hour.truth])
    rate = 100 * sum(len(alerts_of(stay)) for stay in stays) / (len(ward.hours) / 24)
    found = {"sensitivity": caught, "alerts": rate}[rule.partition("=")[0]]
    assert found == pytest.approx(float(rule.partition("=")[2]), rel=0.08)


def test_subgroups_are_read_from_the_logged_findings(ward):
    rows = watched(ward.server, NAME)["performance"]["subgroups"]
    men = [hour for stay in ward.stays[::3] for hour in stay]
    found = next(row for row in rows if row["level"] == "male")
    assert (found["name"], found["patients"], found["records"]) == ("sex", 24, len(men))
    auc = roc_auc_score([hour.truth for hour in men], [hour.risk for hour in men])
    assert found["auc"] == pytest.approx(auc)
    assert sum(row["records"] for row in rows if row["name"] == "age") == len(ward.hours)


def test_past_the_cap_whole_patients_are_sampled_from_across_the_window(ward, monkeypatch):
    monkeypatch.setattr("service.outcomes.visits.MOST_REPEATED", 400)
    monkeypatch.setattr("service.outcomes.visits.PATIENTS_AT_ONCE", 5)
    seen = []

    def spied(labelled, manifest):
        if manifest.version == MANIFEST.version:  # Other servers in this process report too.
            seen.append(labelled)
        return timeline_of(labelled, manifest)

    monkeypatch.setattr("service.monitoring.performance.timeline_of", spied)
    live = watched(ward.server, NAME)["performance"]
    patients = {int(row.patient_id[1:]) for row, _ in seen[-1].visits}
    assert live["is_sample"]
    assert 400 <= live["records"] == sum(len(ward.stays[each]) for each in patients) < 550
    assert min(patients) < 18 < 54 < max(patients)


def test_retraining_on_the_export_keeps_the_event_rate(ward):
    ward.server.command("export", NAME, "--out", "export.jsonl")
    lines = map(json.loads, (ward.folder / "export.jsonl").read_text().splitlines())
    assert {line["id"]: line["outcome"] for line in lines} == {h.id: h.truth for h in ward.hours}
    flags = "--from", NAME, "--name", "again", "--dry-run", "--models-dir", "models"
    result = cohorts.run("fit", "export.jsonl", *flags, cwd=ward.folder)
    assert result.returncode == 0, result.stderr
    events = [hour.truth for hour in ward.hours]
    assert f"18 events. They follow {sum(events)} records ({np.mean(events):.1%})" in result.stdout
    assert f"{len(ward.hours):,} records" in result.stdout


def test_no_report_or_export_summarises_a_history_again(ward, monkeypatch):
    as_of = MIDNIGHT + 90.5 * HOUR
    events = [
        {"code": "Heart rate", "time": (as_of - n * HOUR).isoformat(), "value": 70 + n}
        for n in range(1, 4)
    ]
    request = {"events": events, "as_of": as_of.isoformat(), "values": {"age": 70, "bed": "4"}}
    expected = Encoder(MANIFEST.vocabulary).without_events(request)["values"]
    key = ward.server.post("/predict", json=request | {"patient_id": "H"}).json()["id"]
    ward.server.client.put(
        f"/predictions/{key}/outcome", json={"outcome": False}
    ).raise_for_status()
    monkeypatch.delattr(Encoder, "event_statements")
    assert watched(ward.server, NAME)["shadow"]["status"] != "faulty"
    ward.server.command("export", NAME, "--out", "again.jsonl")
    ward.server.command("erase", "H")
    lines = map(json.loads, (ward.folder / "again.jsonl").read_text().splitlines())
    assert next(line for line in lines if line["id"] == key)["values"] == expected


def row(patient, hour, observed, risk=0.5):
    as_of = MIDNIGHT + hour * HOUR
    return Logged(f"{patient} {hour:03}", as_of, "", patient, "", "run", risk, None, observed)


@pytest.mark.parametrize(
    ("horizon", "outcome", "hour", "expected"),
    [
        (Horizon(0.5), False, 20, "censored"),
        (Horizon(0.5, in_stay=True), False, 20, "no_event"),
        (Horizon(None, in_stay=True), False, 20, "no_event"),
        (Horizon(None, in_stay=True), True, 200, "event"),
        (Horizon(None, in_stay=True), True, 17, "nothing"),
    ],
)
def test_a_discharge_is_final_if_the_event_counts_only_in_the_stay(
    horizon, outcome, hour, expected
):
    observed = Observed(outcome, UTC_CLOCK.meant(MIDNIGHT + hour * HOUR))
    assert label_of(observed, row("A", 18, observed), horizon).counts_as == expected


@pytest.mark.parametrize(("at", "lead"), [(MIDNIGHT + 5 * HOUR, 3), (None, None)])
def test_a_stays_event_is_one_event_with_no_horizon_or_no_date(at, lead):
    target = MANIFEST.target.model_copy(update={"horizon_days": None})
    rows = [
        row(f"P{patient}", hour, Observed(True, at), risk=0.9 * (hour >= 2 and patient < 6))
        for patient in range(8)
        for hour in range(5)
    ]
    labelled = Labelled(MIDNIGHT, 40, 0, 40, [], watched=rows)
    timeline = timeline_of(labelled, MANIFEST.model_copy(update={"target": target}))
    found = alert_figures(timeline, MANIFEST.threshold)
    assert found["events_caught"][0] == 6 / 8
    assert found.get("lead_hours", [None])[0] == lead
    assert "alerts_per_true" not in found


def test_a_small_cell_and_the_one_beside_it_are_hidden():
    def measured(*cells):
        rows = [
            row(f"{level} {n}", 0, Observed(n < events), risk=n / 100)
            for level, (patients, events) in enumerate(cells)
            for n in range(patients)
        ]
        visits, _ = visits_of(rows, lambda _: Horizon(0.5), moment_of)
        own = np.array([visit.row.patient_id[0] for visit in visits])
        found = _measured("bed", {level: own == level for level in "012"}, visits, MANIFEST)
        return [(each.observed_rate, each.auc is not None) for each in found]

    assert measured((20, 4), (30, 6), (40, 10)) == [(None, False), (None, True), (0.25, True)]
    assert measured((19, 9), (30, 6), (40, 10)) == [(None, True), (0.25, True)]


def test_a_long_stay_is_little_more_evidence_than_one_patient():
    assert effective_patients(np.repeat([0, 1, 2], 50)) == 3
    assert effective_patients(np.repeat([0, 1, 2], [98, 1, 1])) < 1.1


def test_the_mean_risk_is_weighted_for_censoring():
    reports = [Observed(True, MIDNIGHT + HOUR), Observed(False, MIDNIGHT + 2 * HOUR)]
    kinds = list(zip([*reports, Observed(False)], (0.9, 0.6, 0.3), strict=True))
    rows = [row(f"P{n}", 0, *kind) for n, kind in enumerate(kinds * 5)]
    visits, _ = visits_of(rows, lambda _: Horizon(0.5))
    assert ScoredVisits(visits, MANIFEST, 0.5).figures()["mean_probability"].value == pytest.approx(
        (0.9 + 2 * 0.3) / 3
    )
