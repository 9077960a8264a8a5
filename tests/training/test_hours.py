"""Horizons that are not whole days."""

from datetime import UTC, datetime, timedelta

import pytest

from aminet.errors import TableError
from aminet.model.store import load_model
from aminet.model.targets import span, with_horizon
from aminet.study.labels import Observed
from tests.support import cohorts
from tests.support.times import weigh
from training.cli.command import parse
from training.cohort.cohort import read_cohort
from training.cohort.follow_up import curve_days
from training.options import FitOptions

START = datetime(2024, 3, 9, 20, tzinfo=UTC)


@pytest.fixture
def table(tmp_path):
    """Everyone's follow-up ends after 1 to 20 hours, and every second one's with the event."""
    rows = [
        {"pulse": 60 + n % 37, "relapse": n // 20 % 2, "time": 1 + n % 20, "start": START}
        for n in range(200)
    ]
    rows = [row | {"end": START + timedelta(hours=row["time"])} for row in rows]
    return cohorts.write_csv(tmp_path / "ward.csv", rows)


def test_hours_are_said_as_hours():
    assert [span(hours / 24) for hours in (1, 36, 48)] == ["1 hour", "36 hours", "2 days"]
    assert with_horizon("sepsis_12h", 0.5) == "sepsis_12h"
    assert list(map(span, curve_days(1.5)))[2:4] == ["18 hours", "1 day"]


@pytest.mark.parametrize(
    "columns", [{"follow_up": "time", "follow_up_unit": "hours"}, {"follow_up": "end"}]
)
def test_an_event_at_the_horizon_itself_counts(table, columns):
    options = FitOptions(name="m", label="relapse", date="start", horizon_hours=10, **columns)
    assert read_cohort([table], options).labels.values.sum() == 50


def test_a_bare_number_needs_its_unit(table):
    options = FitOptions(name="m", label="relapse", follow_up="time", horizon_hours=10)
    with pytest.raises(TableError, match="hours or days"):
        read_cohort([table], options)


def test_a_curve_in_hours_is_stored_and_served(table, tmp_path):
    timed = {"follow_up": "time", "follow_up_unit": "hours", "horizon_hours": 10}
    cohorts.train(table, tmp_path / "models", name="m", drop=["start", "end"], **timed)
    answer = load_model("m", models_dir=tmp_path / "models").predict(values={"pulse": 70})
    assert [each["days"] for each in answer["risks"]] == [h / 24 for h in (2, 4, 6, 8, 10)]
    assert answer["risks"][-1]["probability"] == answer["probability"]


def test_an_outcome_at_the_next_midnight_is_within_hours():
    midnight = START + timedelta(hours=4)
    assert weigh(Observed(True, midnight), START, 0.5).counts_as == "event"
    assert weigh(Observed(False, midnight), START, 0.5).counts_as == "censored"


def test_a_flag_overrides_the_config_file_in_either_unit(tmp_path, monkeypatch):
    (config := tmp_path / "study.toml").write_text("look_back_hours = 48\nhorizon_hours = 12")
    monkeypatch.setattr("sys.argv", ["fit", "ward", f"--config={config}", "--look-back-days=3"])
    assert parse("fit", None, FitOptions).given == {"look_back_days": "3", "horizon_hours": 12}
