import json
import signal
import subprocess
import sys

import pytest

from aminet.model import store
from aminet.model.store import load_model
from tests.support import cohorts
from tests.support.cohorts import run, train, write_csv
from tests.support.commands import run_process


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The whole command, with cross-validation, as the README runs it."""
    folder = tmp_path_factory.mktemp("fit")
    run("synthetic", "cohort.csv", "--patients", 500, cwd=folder)
    table = folder / "cohort.csv"
    table.write_text(table.read_text().replace("insomnia", "<script>alert(1)</script>", 1))
    (folder / "fit.toml").write_text(
        'label = "relapse"\nsteps = 5\nthreshold = "sensitivity=80%"\nhorizon-days = 30\n'
        '[units]\nsodium = "mmol/L"\n[aliases]\ntussis = "cough"\n[about]\nsetting = "A ward"\n'
    )
    options = "--name ward --id patient --folds 2 --steps 2 --subgroups sex,age --drop sex"
    arguments = ["cohort.csv", "--config", "fit.toml", *options.split()]
    result = run_process("training.fit", arguments, folder, {"LOKY_MAX_CPU_COUNT": "2"})
    assert result.returncode == 0, result.stderr
    return folder, load_model("ward", models_dir=folder / "models"), result


def test_a_version_is_three_files_with_no_patient_in_them(trained):
    _, model, result = trained
    files = {path.name: path.read_bytes() for path in model.folder.iterdir()}
    assert sorted(files) == ["manifest.json", "model.onnx", "report.html"]
    assert not any(b"P000" in content or b"site-packages" in content for content in files.values())
    assert "fold 2 of 2" in result.stderr


def test_options_come_from_flags_over_the_file_and_are_stored(trained):
    manifest = trained[1].manifest
    assert (manifest.training.steps, manifest.training.threshold) == (2, "sensitivity=0.8")
    assert (manifest.target.name, manifest.target.horizon_days) == ("ward", 30)
    answer = trained[1].predict(symptoms=["Tussis"], values={"sodium": "140 mmol/l", "sex": "male"})
    assert {finding["name"] for finding in answer["findings"]} == {"cough", "sodium"}


def test_the_report_in_a_browser(trained, page):
    model, events = trained[1], []
    page.on("request", lambda request: events.append(request.url))
    page.on("dialog", lambda dialog: events.append(dialog.message))
    page.goto((model.folder / "report.html").as_uri())
    text = page.locator("main").text_content()
    assert events == [page.url]
    for expected in (
        "<script>alert(1)</script>",
        "sex: female",
        "age: up to",
        "A ward",
        "not provided",
    ):
        assert expected in text
    assert f"{model.manifest.performance['auc']:.3f}" in text
    assert "Too few events" in text
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 4


def test_the_first_screen_says_when_a_baseline_did_better(tmp_path, page):
    write_csv(tmp_path / "t.csv", cohorts.trial(400))
    # One step of the published recipe leaves the network all but untrained.
    options = "--label relapse --id patient --name m --folds 2 --recipe paper --steps 1"
    result = run("fit", "t.csv", *options.split(), cwd=tmp_path)
    assert "did better than this model" in result.stdout
    page.goto(next(tmp_path.glob("models/m/*/report.html")).as_uri())
    better = page.get_by_text("did better than this model").first
    assert better.bounding_box()["y"] < page.viewport_size["height"]


def test_from_retrains_the_same_model_and_waits_for_promotion(trained):
    folder, first, _ = trained
    result = run_process("training.fit", ["cohort.csv", "--from", "ward", "--folds", 0], folder)
    assert "aminet models promote ward" in result.stdout
    shelf = store.ModelStore(folder / "models")
    second = shelf.load("ward", shelf.versions("ward")[-1])
    assert shelf.state("ward").active == first.manifest.version != second.manifest.version
    assert second.manifest.onnx_sha256 == first.manifest.onnx_sha256
    assert second.manifest.threshold == first.manifest.threshold
    assert "skipped" in (second.folder / "report.html").read_text()


def test_a_dry_run_says_what_was_understood_and_writes_nothing(tmp_path):
    rows = cohorts.trial(200)
    write_csv(tmp_path / "t.csv", [*rows, rows[0] | {"relapse": ""}])
    said = run("fit", "t.csv", "--label", "Relapse", "--dry-run", cwd=tmp_path).stdout
    events = sum(row["relapse"] == "yes" for row in rows)
    for expected in ("200 patients", f"{events} events", "no label: 1", "identifiers: 'patient'"):
        assert expected in said
    assert "at the time of prediction" in said
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("gone.csv --label relapse --name x", "gone.csv: No such file"),
        ("trial.csv --label relapse", "--name"),
        ("trial.csv --name x", "--label"),
        ("trial.csv --label relapse --name ../x", "cannot name"),
        ("trial.csv --label relapse --name x --folds 1", "--folds: Use 2"),
        ("trial.csv --label relapse --name x --threshold high", "--threshold"),
        ("trial.csv --label relapse --name x --device abacus", "--device"),
        ("trial.csv --from nothing", "No model 'nothing'"),
        ("trial.csv --config trial.csv", "not valid TOML"),
    ],
)
def test_a_mistake_gets_one_plain_line(workshop, arguments, cause):
    result = run("fit", *arguments.split(), cwd=workshop)
    assert result.returncode == 1
    assert cause in result.stderr


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_stopped_leaves_nothing(workshop, tmp_path, stop):
    command = [sys.executable, "-m", "training.fit", workshop / "trial.csv", "--folds", "0"]
    command += ["--label", "relapse", "--name", "x"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert "teacher" in process.stderr.readline()
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert list((tmp_path / "models").iterdir()) == []


def test_an_interruption_while_writing_leaves_no_half_version(tmp_path, monkeypatch):
    write = store.write_synced

    def interrupted(path, content):
        if path.name == "manifest.json":
            raise KeyboardInterrupt
        write(path, content)

    monkeypatch.setattr(store, "write_synced", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(write_csv(tmp_path / "t.csv", cohorts.trial(200)), tmp_path / "models", name="x")
    assert list((tmp_path / "models").iterdir()) == []


def test_real_diagnoses_are_served_as_they_were_trained(clinical, models, serve):
    train(clinical / "muzhi_train.jsonl", models, name="muzhi", label="diagnosis", steps=150)
    server = serve(default_model="muzhi")
    rows = [json.loads(line) for line in (clinical / "muzhi_test.jsonl").read_text().splitlines()]
    whole = server.post("/predict/batch", json={"patients": [{"values": row} for row in rows]})
    results = whole.json()["results"]
    assert sum(r["target"] == row["diagnosis"] for r, row in zip(results, rows, strict=True)) > 85
    listed = server.predict(symptoms=rows[1]["symptoms"][::-1], absent=rows[1]["absent"], values={})
    assert listed.json()["probability"] == pytest.approx(results[1]["probability"], abs=1e-5)
