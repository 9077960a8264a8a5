"""What a version hands on to the next one, and what it must not keep."""

import json
from datetime import date, datetime, timedelta

import pytest

from aminet.model.store import bundled
from service import load_model
from tests.support import cohorts
from tests.support.cohorts import run, write_csv
from training.synthetic import write_ward

QUICK = ("--steps", 5, "--folds", 0, "--promote")


def fitted(folder, *arguments):
    result = run("fit", *arguments, *QUICK, cwd=folder)
    assert result.returncode == 0, result.stderr
    return load_model("m", models_dir=folder / "models").manifest


def test_no_period_is_inherited(tmp_path):
    first = date(2024, 1, 1)
    rows = [row | {"seen": first + timedelta(n)} for n, row in enumerate(cohorts.trial(700))]
    write_csv(tmp_path / "t.csv", rows)
    flags = "--label relapse --date seen --since 2024-01-11 --until 2024-12-31 --name m"
    assert fitted(tmp_path, "t.csv", *flags.split()).profile.records == 356
    assert fitted(tmp_path, "t.csv", "--from", "m").profile.records == 700


@pytest.mark.parametrize("roles", [("--id", "patient"), (), ("--drop", "patient")])
def test_an_excluded_patient_is_not_stored_and_a_general_rule_is(tmp_path, roles):
    rows = [row | {"site": "AB"[n % 9 == 0]} for n, row in enumerate(cohorts.trial(400))]
    write_csv(tmp_path / "t.csv", rows)
    who = [rows[1]["patient"], rows[2]["patient"]]
    rules = "--exclude", f"patient={','.join(who)}", "--exclude", "site=B"
    manifest = fitted(tmp_path, "t.csv", "--label", "relapse", "--name", "m", *roles, *rules)
    assert (manifest.profile.records, manifest.options["exclude"]) == (353, ["site=B"])
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("models/m/*/*"))
    assert not any(each.encode() in stored for each in who)


def test_a_rate_of_alerts_is_set_on_an_export_alone(serve, tmp_path, models):
    write_ward(tmp_path / "ward", 120, 0)
    config = bundled("models") / "ward-deterioration.toml"
    (tmp_path / "m.toml").write_text(
        config.read_text().replace("every_hours = 1", "every_hours = 6")
    )
    fitted(tmp_path, "ward", "--config", "m.toml", "--name", "m")
    server = serve(default_model=None)
    period = "--since", "2025-01-01", "--as-of", "2025-08-01", "--stale-hours", 2000
    assert run("run", "m", "ward", "--url", server.url, *period, cwd=tmp_path).returncode == 0
    server.command("export", "m", "--out", "export.jsonl")

    manifest = fitted(tmp_path, "export.jsonl", "--from", "m", "--demo")
    assert manifest.options["threshold"] == "alerts=20"
    assert run("score", "m", "export.jsonl", "--out", "s.csv", cwd=tmp_path).returncode == 0
    lines = list(map(json.loads, (tmp_path / "export.jsonl").read_text().splitlines()))
    scores, alerts, last = cohorts.read_csv(tmp_path / "s.csv"), 0, {}
    flagged = [
        (datetime.fromisoformat(line["as_of"]), line["patient_id"], float(row["probability"]))
        for line, row in zip(lines, scores, strict=True)
        if row["flagged"] == "true"
    ]
    for at, who, risk in sorted(flagged):
        odds = risk / (1 - risk)
        if who not in last or at - last[who][0] >= timedelta(hours=8) or odds >= 2 * last[who][1]:
            alerts, last[who] = alerts + 1, (at, odds)
    assert 100 * alerts / (len(scores) / 4) == pytest.approx(20, abs=1)
