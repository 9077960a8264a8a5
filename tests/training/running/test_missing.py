"""Missing is never well: what the list shows when an export lacks something."""

from datetime import timedelta

import polars as pl
import pytest

from service.db import runs
from tests.support import cohorts
from tests.support.commands import run_module
from tests.support.server import eventually, query
from tests.training.running.conftest import ILL, MODEL, NOW, PATIENT, SIGNS, TIME, WELL_SIGNS, at


def outcomes(hospital):
    return query(hospital.server.database_url, "SELECT * FROM outcomes")


def test_a_quiet_source_or_result_is_a_fault_and_only_outcomes_wait(hospital):
    hospital.admit("late", -3)
    hospital.chart("late", -2.5, WELL_SIGNS)
    good, (signs, stays) = hospital.run(-5, "--since", at(-20)), (hospital.signs, hospital.stays)
    assert (good["problem"], good["records_until"].keys()) == (None, {"flowsheet.csv", "stays.csv"})
    frozen, before = signs.filter(at(-5) >= TIME), outcomes(hospital)
    faults = [
        (frozen, -5, "flowsheet.csv is stale"),
        (signs, -5, "stays.csv is stale"),
        (signs.filter(at(-1.5) >= TIME), None, "flowsheet.csv is stale"),
        (signs, -5, "lost the ends"),
        (signs.with_columns(Temperature=None), None, "has no Temperature, though"),
        (signs.rename({name: name[:4] for name in SIGNS}), None, "no Heart rate, Oxygen sat"),
        (signs.filter(at(-6) < TIME), None, "cut short"),
        (signs.clear(), None, "flowsheet.csv is empty"),
    ]
    for hospital.signs, stays_until, message in faults:
        hospital.stays = stays
        if stays_until:
            hospital.freeze_stays(stays_until)
        found = hospital.run(0, code=1)
        assert message in found["problem"]
        assert all(row["stale"] for row in found["patients"].values())
        assert found["last_run_at"] == good["last_run_at"]
        assert found["patients"][ILL]["as_of"] > f"{at(-1)}Z", "it still scores"
        assert found["patients"][ILL]["observed_at"], "and never from age and sex alone"
    assert found["patients"][ILL]["flagged"]
    assert (outcomes(hospital), "run_failed" in hospital.checks()) == (before, True)
    hospital.signs = signs
    mended = hospital.run(0)
    assert (mended["problem"], mended["patients"][ILL]["stale"]) == (None, False)
    assert len(outcomes(hospital)) > len(before)


@pytest.mark.parametrize("beds", [99, 4])
def test_nights_and_rounds_are_no_fault_on_a_large_ward_or_a_small_one(hospital, beds):
    """Everyone is charted at once, four times a day, and never between 22:00 and 06:00."""
    hospital.stays = hospital.stays.filter(pl.col("bed").cast(int) <= beds)
    time = TIME.str.to_datetime()
    hour = time.dt.hour().clip(6, 22) // 4 * 4 + 2
    rounds = (time.dt.truncate("1d") + pl.duration(hours=hour)).dt.to_string("%FT%T")
    signs = hospital.signs.with_columns(time=rounds).join(hospital.stays, "patient")
    is_in = (pl.col("admitted") <= TIME) & (pl.col("left").fill_null("9") >= TIME)
    hospital.signs = signs.filter(is_in).select(hospital.signs.columns)
    for hours in (-10.25, -5, -2.25, 1.75):
        assert hospital.run(hours)["problem"] is None
    hospital.signs = hospital.signs.filter(at(1) >= TIME)
    for hours in (7, 47):
        assert "flowsheet.csv is stale" in hospital.run(hours, code=1)["problem"]


def test_a_patient_with_no_new_result_is_stale_and_keeps_their_last_real_risk(hospital):
    first = hospital.run(0)["patients"][ILL]
    assert (first["stale"], first["observed_at"]) == (False, f"{at(-1)}Z")
    found = hospital.run(6)
    assert (found["problem"], found["patients"][ILL]["stale"]) == (None, True)
    found = hospital.run(26)
    assert found["unscored"][ILL]["reason"] == "has no recent result"
    assert found["patients"][ILL]["observed_at"] == first["observed_at"]
    assert found["patients"][ILL]["as_of"] < at(23)


@pytest.mark.parametrize("kept", [pl.int_range(pl.len()) < 90, pl.col("admitted") > at(-24)])
def test_a_missing_row_is_no_discharge_and_withdraws_nothing(hospital, kept):
    good, before = hospital.run(0, "--since", at(-20)), outcomes(hospital)
    hospital.stays = hospital.stays.filter(kept)
    found = hospital.run(0.1, code=1)
    assert found["patients"].keys() >= good["patients"].keys() - found["left"].keys()
    assert (ILL in found["unscored"], found["patients"][ILL]["name"]) == (True, f"Zoë O'{ILL}")
    hospital.run(0.2, "--most-missing", 1, "--stale-hours", 96)
    assert [row for row in outcomes(hospital)[len(before) :] if row.outcome is None] == []


def test_a_charted_patient_whose_stay_is_wrong_is_unscored(hospital):
    stays = {"blank": "", "unreadable": "soon", "next year's": at(365 * 24), "reversed": at(-9)}
    for patient, admitted in stays.items():
        hospital.admit(patient, 0, admitted=admitted, left=at(-50) * (patient == "reversed"))
    for patient in (*stays, "missing"):
        hospital.chart(patient, -7, WELL_SIGNS)
    found = hospital.run(0)
    assert {p for p, row in found["unscored"].items() if "admission" in row["reason"]} == {
        *stays,
        "missing",
    }
    assert (found["problem"], found["unscored"]["blank"]["bed"]) == (None, "99")


def test_only_a_patient_who_has_left_the_export_can_be_taken_off(hospital):
    def take_off(note="Admitted in error."):
        body = {"patient_id": ILL, "note": note}
        return hospital.server.post(f"/models/{MODEL}/worklist/removals", json=body).status_code

    hospital.run(0)
    assert take_off() == 422
    signs, stays = hospital.signs, hospital.stays
    hospital.signs, hospital.stays = signs.remove(PATIENT == ILL), stays.remove(PATIENT == ILL)
    assert hospital.run(1)["unscored"][ILL]["may_take_off"]
    assert "run_unscored" in hospital.checks()
    assert (take_off(" "), take_off(), take_off()) == (422, 200, 404)
    found = hospital.run(2)
    assert ILL not in found["patients"] | found["unscored"]
    assert found["left"][ILL]["reason"] == "Taken off the list: Admitted in error."
    assert "run_unscored" not in hospital.checks()
    hospital.signs, hospital.stays = signs, stays
    assert hospital.run(2.1)["patients"][ILL]["flagged"]


def test_each_export_of_a_model_has_its_own_run(hospital):
    signs, stays = hospital.signs, hospital.stays.unique("patient", keep="last")

    def run(ward, *flags, code=0, hours=0):
        hospital.stays = stays.filter(ward=ward)
        hospital.signs = signs.join(hospital.stays, "patient", "semi").filter(at(hours) >= TIME)
        return hospital.run(0, *flags, code=code)

    north = run("North")["patients"]
    assert "--run-name" in run("South", code=1)["said"]
    run("South", "--run-name", "south", code=1, hours=-5)
    found = run("North")
    assert found["problem"].startswith("south: flowsheet.csv is stale")
    assert (found["wards"], found["patients"][ILL]["stale"]) == (["North", "South"], False)
    assert all(row["stale"] for row in hospital.worklist(0, ward="South")["patients"].values())
    assert hospital.worklist(0, ward="North")["patients"].keys() == north.keys()
    assert "'south'" in hospital.server.command(
        "models", "end-run", MODEL, "--run-name", "x", check=False
    )
    hospital.server.command("models", "end-run", MODEL, "--run-name", "south")
    assert hospital.worklist(0)["problem"] is None


def test_an_export_that_never_shows_the_outcome_reports_none(hospital):
    hospital.stays = hospital.stays.with_columns(deteriorated=None)
    assert "no outcome is reported" in hospital.run(0, "--since", at(-14))["said"]
    assert outcomes(hospital) == []


READMISSION = """
look_back_days = 365
horizon_days = 30
[stay]
start = ["IN"]
end = ["OUT"]
[index]
at = "end"
[outcome]
codes = ["IN"]
until = 2025-03-31
"""


def test_a_readmission_study_needs_its_look_back_and_makes_up_a_gap(hospital, tmp_path):
    """Nobody comes or goes at the weekend. The 1st of April is a Tuesday."""
    rows, hours = [], [h for h in range(-400 * 24, 240, 11) if (h + 32) // 24 % 7 < 5]
    for number, hour in enumerate(hours):
        rows += [(number, at(hour - 7 * 24), "IN", None), (number, at(hour), "OUT", None)]
        rows += [(number, at(hour - weeks * 168), "Sodium", 130 + number % 15) for weeks in (0, 40)]
        if number % 4 == 0:
            rows += [
                (number, at(hour + 168 + late), code, None)
                for late, code in enumerate(["IN", "OUT"])
            ]
    events = pl.DataFrame(rows, ["subject_id", "time", "code", "numeric_value"], orient="row")
    events.filter(at(-24) > TIME).write_csv(tmp_path / "events.csv")
    (tmp_path / "study.toml").write_text(READMISSION)
    fit = ["events.csv", "--config", "study.toml", "--name", "back", "--folds", 0, "--steps", 5]
    assert cohorts.run("fit", *fit, "--models-dir", "models", cwd=tmp_path).returncode == 0
    eventually(lambda: hospital.server.get("/models/back").is_success)

    def run(hours, kept=True):
        events.filter(kept).write_csv(tmp_path / "events.csv")
        flags = ["--url", hospital.server.url, "--models-dir", "models", "--as-of", at(hours)]
        return run_module("training.run", ["back", "events.csv", *flags], tmp_path).stderr

    assert "does not reach back" in run(0, at(-6 * 168) < TIME)
    for hour in (0, 5 * 24 + 15, 9 * 24):
        assert "Error" not in run(hour)
    logged = query(hospital.server.database_url, "SELECT as_of FROM predictions")
    made = [time for (time,) in logged if time > str(NOW + timedelta(seconds=1))]
    assert len(made) == len(events.filter(at(0) < TIME, at(9 * 24) >= TIME, code="OUT"))
    assert "Sodium" in run(9 * 24 + 8, (pl.col("code") != "Sodium") | (at(48) > TIME))


def test_a_cycle_reads_no_more_of_the_log_for_a_long_stay(hospital, monkeypatch):
    hospital.admit("long", -70 * 24)
    hospital.chart("long", -1, WELL_SIGNS)
    old = {"model": MODEL, "origin": "run", "patient_id": "long", "values": {"age": 80}}
    patients = [old | {"as_of": at(-24 * days)} for days in range(9, 69)]
    hospital.server.post("/predict/batch", json={"patients": patients}).raise_for_status()
    read, page = [], runs.page
    monkeypatch.setattr(runs, "page", lambda *a, **k: read.extend(found := page(*a, **k)) or found)
    first = hospital.run(0)
    hospital.run(0)
    assert len(first["patients"]) <= len(read) < 2 * len(first["patients"])
