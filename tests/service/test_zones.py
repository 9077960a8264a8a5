"""A version with a zone reads requests, outcomes and files by it, and the page shows it."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from aminet.model.store import bundled
from tests.support.server import ServerThread

MODEL = "ward-deterioration"  # Within 12 hours.
RESULT = {"code": "Respiratory rate", "value": 30}


@pytest.fixture(scope="module")
def tokyo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokyo")
    for name, zone in {MODEL: "Asia/Tokyo", "zoneless": None}.items():
        model = shutil.copytree(bundled("models") / MODEL, folder / "models" / name)
        for path in model.glob("*/manifest.json"):
            manifest = json.loads(path.read_text()) | {"name": name}
            manifest["options"]["timezone"] = manifest["vocabulary"]["history"]["timezone"] = zone
            path.write_text(json.dumps(manifest))
    server = ServerThread(folder, models_dir=folder / "models", default_model=MODEL)
    yield server.wait()
    server.close()


def predict(server, as_of, time="2025-03-01T00:30:00Z", **fields):
    events = [RESULT | {"time": time}, {"code": "age", "value": 70}]
    return server.post("/predict", json={"events": events, "as_of": as_of} | fields).json()


@pytest.mark.parametrize(
    ("time", "as_of", "counts", "logged"),
    [
        ("2025-03-01T09:30", "2025-03-01T01:00Z", True, "2025-03-01T01:00:00Z"),
        ("2025-03-01T01:30Z", "2025-03-01T10:00", False, "2025-03-01T01:00:00Z"),
        ("2025-03-01", "2025-03-01T14:59Z", False, "2025-03-01T14:59:00Z"),
        ("2025-03-01", "2025-03-01T15:01Z", True, "2025-03-01T15:01:00Z"),
    ],
)
def test_a_requests_bare_times_and_dates_are_the_hospitals(tokyo, time, as_of, counts, logged):
    answer = predict(tokyo, as_of, time)
    assert any("Respiratory" in each["name"] for each in answer["findings"]) == counts
    assert tokyo.get(f"/predictions/{answer['id']}").json()["as_of"] == logged


@pytest.mark.parametrize(
    ("observed_at", "counts_as"),
    [
        ("2025-03-01T09:00", "nothing"),
        ("2025-03-01T21:00", "event"),
        ("2025-03-01T21:00Z", "no_event"),
        ("2025-03-01", "event"),
        ("2025-02-28", "nothing"),
    ],
)
def test_an_outcome_is_read_by_its_predictions_zone(tokyo, observed_at, counts_as):
    made = predict(tokyo, "2025-03-01T10:00")["id"]
    report = {"outcome": True, "observed_at": observed_at}
    assert (
        tokyo.client.put(f"/predictions/{made}/outcome", json=report).json()["counts_as"]
        == counts_as
    )


@pytest.mark.parametrize(
    ("model", "time", "flags", "said"),
    [
        (MODEL, "2025-03-01 21:00", [], "1 event"),
        (MODEL, "2025-03-01 21:00", ["--timezone", "UTC"], "1 no event"),
        ("zoneless", "2025-03-01 21:00", [], "Give --timezone"),
        ("zoneless", "2025-03-01 21:00", ["--timezone", "Asia/Tokyo"], "1 event"),
        ("zoneless", "2025-03-09 21:00", [], "1 no event"),  # In any zone.
    ],
)
def test_a_file_of_outcomes_needs_a_zone_where_that_decides(tokyo, model, time, flags, said):
    made = predict(tokyo, "2025-03-01T01:00Z", model=model)["id"]
    (tokyo.folder / "outcomes.csv").write_text(f"id,date,outcome\n{made},{time},yes\n")
    done = tokyo.run(["outcomes", "import", model, "outcomes.csv", *flags])
    assert said in done.stdout + done.stderr


def test_the_page_shows_and_takes_the_hospitals_time(tokyo, browser):
    made = predict(tokyo, "2025-03-01T01:00Z")["id"]
    with browser.new_context(timezone_id="America/Chicago", locale="en-GB") as context:
        page = context.new_page()
        page.goto(f"{tokyo.url}/?prediction={made}")
        expect(page.locator("#record-view")).to_contain_text("As of: 1 Mar 2025, 10:00 GMT+9")
        page.goto(f"{tokyo.url}/?model={MODEL}")
        page.get_by_role("button", name="Load an example").click()
        with page.expect_request(lambda sent: "2031-06-01" in (sent.post_data or "")) as asked:
            page.get_by_label("As of").fill("2031-06-01T12:00")
        assert asked.value.post_data_json["as_of"] == "2031-06-01T03:00:00.000Z"
