"""`training.run` against a real service, with the ward demo."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import httpx
import polars as pl
import pytest

from tests.support.commands import run_module, run_process
from tests.support.server import ServerThread, eventually
from tests.training.running.conftest import SIGNS
from training.cli.client import ServiceError, ask

MODEL = "ward-deterioration"
START = datetime(2025, 3, 1, tzinfo=UTC)
# In hours from the start: admitted, left, deteriorated.
STAYS = {
    "PT-well": (0, None, None),
    "PT-also": (2.5, 70, None),
    "PT-home": (1, 20.5, None),
    "PT-worse": (3, 40, 24.5),
    "PT-new": (29.5, None, None),
}


def at(hours):
    return "" if hours is None else (START + timedelta(hours=hours)).isoformat()


class Ward:
    def __init__(self, folder):
        self.folder, self.export, self.models = folder, folder / "export", folder / "models"
        shutil.copytree(Path(__file__).parents[3] / "models" / MODEL, self.models / MODEL)
        self.export.mkdir()
        self.write(STAYS)
        self.server = ServerThread(folder, models_dir=self.models, poll_seconds=0.1, max_batch=60)

    def write(self, stays):
        rows = ["patient,age,sex,admitted,left,deteriorated"]
        rows += [f"{name},71,male,{','.join(map(at, times))}" for name, times in stays.items()]
        (self.export / "stays.csv").write_text("\n".join(rows) + "\n")
        rows = [",".join(["patient", "time", *SIGNS])]
        for name in stays:
            first, last, _ = STAYS[name]
            for step in range(int(((last or 72) - first) / 2)):
                time = at(first + 0.25 + 2 * step)
                rows.append(f"{name},{time},{70 + 3 * step},{14 + step % 7},125,97,37.{step % 9}")
        (self.export / "flowsheet.csv").write_text("\n".join(rows) + "\n")

    def arguments(self, as_of, *flags):
        own = ["--url", self.server.url, "--models-dir", self.models, "--as-of", at(as_of)]
        return [MODEL, self.export, *own, *flags]

    def run(self, as_of, *flags, code=0):
        result = run_module("training.run", self.arguments(as_of, *flags), self.folder)
        assert result.returncode == code, result.stderr
        assert "PT-" not in result.stdout + result.stderr
        return result.stdout + result.stderr

    def logged(self):
        """By patient and hour."""
        rows = self.server.get("/predictions?limit=500").json()["predictions"]
        rows = [row for row in rows if not row["interim"]]
        found = {(row["request"]["patient_id"], hour_of(row["as_of"])): row for row in rows}
        assert len(found) == len(rows)
        return found

    def outcomes(self):
        return {key: row["outcome"] for key, row in self.logged().items()}

    def worklist(self, as_of):
        return self.server.get(f"/models/{MODEL}/worklist", params={"as_of": at(as_of)}).json()

    def listed(self, as_of):
        return {each["patient_id"] for each in self.worklist(as_of)["patients"]}


def hour_of(text):
    return (datetime.fromisoformat(text) - START) / timedelta(hours=1)


@pytest.fixture
def ward(tmp_path):
    made = Ward(tmp_path)
    made.server.wait()
    yield made
    made.server.close()


def test_risks_and_outcomes_are_those_of_score(ward):
    ward.run(30, "--since", at(0))
    early = ward.outcomes()
    assert max(hour for _, hour in early) == 30
    assert (early["PT-well", 18], early["PT-well", 19]) == (False, None)
    assert early["PT-also", 29.5] is None, "it leaves later, so its stay is open"
    assert ward.listed(30) == {"PT-well", "PT-also", "PT-new"}
    assert ward.server.metric("aminet_traffic_alarm", check="run_unscored") == 0, "none is due"

    ward.run(70.25, "--since", at(0))
    flags = [MODEL, ward.export, "--models-dir", ward.models, "--out", "scores.csv"]
    assert run_module("training.score", flags, ward.folder).returncode == 0
    scores = pl.read_csv(ward.folder / "scores.csv")
    scores = scores["subject_id", "prediction_time", "probability", "boolean_value"].rows()
    expected = {(name, hour_of(time)): rest for name, time, *rest in scores}
    logged = ward.logged()
    assert logged.keys() == {key for key in expected if key[1] <= 70.25}
    for key, row in logged.items():
        assert row["probability"] == pytest.approx(expected[key][0], abs=1e-6)
        assert row["outcome"] == expected[key][1]
    assert logged["PT-well", 24]["request"]["encounter_id"] == "2025-03-01T00:00:00Z"
    # With its events, a stay's log would grow with the square of its length.
    assert not any("events" in row["request"] for row in logged.values())

    assert "Sent 0 predictions and 0 outcomes" in ward.run(70.25, "--since", at(0))
    assert "Sent 0 predictions and 0 outcomes" in ward.run(30, "--since", at(0))


def test_by_default_only_each_current_patients_latest_is_made(ward):
    assert "3 current patients, 0 with no risk" in ward.run(30)
    assert ward.logged().keys() == {("PT-well", 30), ("PT-also", 29.5)}
    ward.run(60)
    assert ward.outcomes()["PT-well", 30] is False


def test_a_corrected_record_corrects_or_withdraws_its_outcomes(ward):
    ward.run(30, "--since", at(0))
    hours = (12, 13, 20, 24)
    assert [ward.outcomes()["PT-worse", hour] for hour in hours] == [False, True, True, True]
    ward.write(STAYS | {"PT-worse": (3, 40, 19.5)})
    ward.run(30)
    assert [ward.outcomes()["PT-worse", hour] for hour in hours] == [True, True, None, None]
    assert "PT-worse" not in ward.listed(30)
    ward.write(STAYS | {"PT-worse": (3.1, 40, None), "PT-home": (1, 20.5, 20.5)})
    ward.run(30)
    assert [ward.outcomes()["PT-worse", hour] for hour in hours] == [False, False, None, None]
    assert "PT-worse" in ward.listed(30)


def test_beyond_the_stay_death_competes_and_discharge_settles_nothing(ward):
    (ward.export / "deaths.csv").write_text(f"subject_id,time,code\nPT-also,{at(25)},MEDS_DEATH\n")
    study = '[index]\ncodes = "ADMITTED"\nafter_hours = 15\n[outcome]\ncodes = "DETERIORATED"\n'
    (ward.folder / "study.toml").write_text(study)

    def reported(as_of):
        ward.run(as_of, "--since", at(0), "--config", "study.toml")
        return {
            name: (last["outcome"], hour_of(last["observed_at"]) // 0.5 / 2, "competing" in last)
            for (name, _), row in ward.logged().items()
            for last in row["outcome_history"][-1:]
        }

    early = {"PT-worse": (True, 24.5, False), "PT-also": (False, 25, True)}
    assert reported(26) == early
    late = {name: each[:2] for name, each in reported(40).items() if name not in early}
    assert late == {"PT-well": (False, 27), "PT-home": (False, 28)}


def test_a_faulty_export_is_named_and_changes_no_outcome(ward):
    ward.run(30, "--since", at(20))
    before, flowsheet = ward.outcomes(), ward.export / "flowsheet.csv"
    lines = flowsheet.read_text().splitlines(keepends=True)
    faults = [
        ("".join(lines)[:-12], 45, "flowsheet.csv is half written"),
        (lines[0], 45, "flowsheet.csv is empty"),
        ("", 45, "flowsheet.csv"),
        ("".join(lines[:5]), 45, "flowsheet.csv is stale"),
        ("".join(lines), 200, "is stale"),
        ("".join([lines[0], *["x,PT-well,1,2,3,4,5\n"] * 9]), 45, "flowsheet.csv, line 2"),
    ]
    for text, as_of, message in faults:
        flowsheet.write_text(text)
        assert message in ward.run(as_of, code=1)
        assert message in ward.worklist(as_of)["problem"]
    assert {key: outcome for key, outcome in ward.outcomes().items() if key in before} == before
    assert ward.listed(45) >= {"PT-well", "PT-also"}


def test_a_patient_who_drops_out_of_the_export_is_not_discharged(ward):
    ward.run(30, "--since", at(0))
    ward.write({name: STAYS[name] for name in STAYS.keys() - {"PT-also", "PT-worse"}})
    ward.run(45)
    assert "PT-also" in ward.listed(45)
    (unscored,) = ward.worklist(45)["unscored"]
    assert (unscored["patient_id"], unscored["reason"]) == ("PT-also", "missing from the export")
    assert ward.outcomes()["PT-worse", 24] is True


def test_an_erased_patient_does_not_come_back(ward):
    ward.run(30)
    ward.server.command("erase", "PT-well")
    assert "Refused, erased" in ward.run(31, "--since", at(0))
    assert "PT-well" not in {name for name, _ in ward.logged()}
    assert "PT-well" not in json.dumps(ward.worklist(31))


def test_two_at_once_log_nothing_twice_and_need_no_torch(ward):
    def run(_):
        arguments, environment = ward.arguments(30, "--since", at(0)), {"PYTHONVERBOSE": "1"}
        return run_process("training.run", arguments, ward.folder, environment)

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(run, range(2)))
    assert [each.returncode for each in results] == [0, 0]
    assert "import 'polars'" in results[0].stderr
    assert "import 'torch'" not in results[0].stderr
    assert len(ward.logged()) == 30 + 27 + 19 + 21
    assert "Sent 0 predictions and 0 outcomes" in ward.run(30, "--since", at(0))


def test_it_goes_on_after_a_fault_and_follows_a_promotion(ward, monkeypatch):
    old = max(each for each in (ward.models / MODEL).iterdir() if each.is_dir())
    new = shutil.copytree(old, old.with_name("20300101-000000-abcdef"))
    manifest = new / "manifest.json"
    manifest.write_text(manifest.read_text().replace(old.name, new.name))
    (ward.export / "stays.csv").unlink()

    def mend():
        ward.write(STAYS)
        ward.server.command("models", "promote", MODEL, new.name)
        eventually(lambda: ward.server.get(f"/models/{MODEL}").json()["version"] == new.name)

    def stop():
        raise KeyboardInterrupt

    steps = iter([mend, stop])
    clock = type("Clock", (), {"monotonic": lambda: 0, "sleep": lambda _: next(steps)()})
    with monkeypatch.context() as patch:
        patch.setattr("training.run.time", clock)
        patch.setattr("sys.argv", ["run", *map(str, ward.arguments(30, "--every", 120))])
        from training.run import main

        with pytest.raises(KeyboardInterrupt):
            main()
    assert {row["version"] for row in ward.logged().values()} == {new.name}
    assert ward.worklist(30)["run_overdue_seconds"] == 3 * 3600


def test_429_and_503_are_waited_out(monkeypatch):
    pauses, statuses = [], iter([429, 503, 200, 503])
    monkeypatch.setattr("time.sleep", pauses.append)

    def answer(_):
        return httpx.Response(next(statuses), json={"detail": "x"}, headers={"Retry-After": "3"})

    with httpx.Client(base_url="http://127.0.0.1", transport=httpx.MockTransport(answer)) as client:
        assert ask(client, "GET", "/") == {"detail": "x"}
        assert pauses == [3, 3]
        with pytest.raises(ServiceError, match="503"):
            ask(client, "GET", "/", patience=0)


def in_fahrenheit(ward, is_wrong):
    path = ward.export / "flowsheet.csv"
    wrong = (pl.col("Temperature") * 1.8 + 32).round(1)
    column = pl.when(is_wrong).then(wrong).otherwise("Temperature").alias("Temperature")
    pl.read_csv(path).with_columns(column).write_csv(path)


def test_one_impossible_result_is_left_out_and_its_predictions_say_so(ward):
    in_fahrenheit(ward, (pl.col("patient") == "PT-well") & (pl.col("time") == at(2.25)))
    ward.run(30, "--since", at(0))
    flags = [MODEL, ward.export, "--models-dir", ward.models, "--out", "scores.csv"]
    assert run_module("training.score", flags, ward.folder).returncode == 0
    rows = pl.read_csv(ward.folder / "scores.csv").rows(named=True)
    scores = {(row["subject_id"], hour_of(row["prediction_time"])): row for row in rows}
    warned = set()
    for key, row in ward.logged().items():
        assert row["probability"] == pytest.approx(scores[key]["probability"], abs=1e-5)
        assert all(f.get("value", 0) < 40 for f in row["findings"] if "Temp" in f["name"])
        is_warned = "unusable_event" in str(row["warnings"])
        assert is_warned == ("unusable_event: Temperature" in scores[key]["warnings"])
        warned |= {key} if is_warned else set()
    assert warned == {("PT-well", hour) for hour in range(3, 27)}


def test_a_source_in_another_unit_is_a_fault(ward):
    in_fahrenheit(ward, pl.lit(True))
    assert "'Temperature' seem to be in °F" in ward.run(30, code=1)
    assert "flowsheet.csv" in ward.worklist(30)["problem"]
    assert ward.logged() == {}
    flags = [MODEL, ward.export, "--models-dir", ward.models, "--out", "scores.csv"]
    assert "seem to be in °F" in run_module("training.score", flags, ward.folder).stderr
    ward.run(30, "--drop", "Temperature")
    assert ward.listed(30) == {"PT-well", "PT-also", "PT-new"}


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Chicago"])
def test_a_live_run_on_bare_times_needs_their_zone(ward, zone):
    def write(written):
        """The same records, moved so that their hour 30 is now."""
        shift = (
            datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
            - START
            - timedelta(hours=30)
        )
        for path, text in originals.items():
            moved = re.sub(
                r"\d{4}-[^,\n]+", lambda t: written(datetime.fromisoformat(t[0]) + shift), text
            )
            path.write_text(moved)

    def live(*flags):
        return run_module("training.run", [*ward.arguments(0)[:-2], *flags], ward.folder)

    def risks():
        listed = ward.server.get(f"/models/{MODEL}/worklist").json()
        return {each["patient_id"]: each["probability"] for each in listed["patients"]}, listed

    originals = {path: path.read_text() for path in ward.export.iterdir()}
    write(lambda time: f"{time.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}")
    assert "--timezone" in live().stderr
    assert (risks()[0], "--timezone" in risks()[1]["problem"]) == ({}, True)
    assert f"{datetime.now(ZoneInfo(zone)):%Z}" in live("--timezone", zone).stdout
    found, listed = risks()
    assert (found.keys() >= {"PT-well", "PT-also"}, listed["problem"]) == (True, None)

    write(datetime.isoformat)
    out = ward.folder / "scores.csv"
    run_module(
        "training.score",
        [MODEL, ward.export, "--models-dir", ward.models, "--out", out],
        ward.folder,
    )
    scores = {
        (who, datetime.fromisoformat(time)): risk
        for who, time, risk in pl.read_csv(out)[
            "subject_id", "prediction_time", "probability"
        ].rows()
    }
    for each in (each for each in listed["patients"] if not each["interim"]):
        expected = scores[each["patient_id"], datetime.fromisoformat(each["as_of"])]
        assert each["probability"] == pytest.approx(expected, abs=1e-6)
