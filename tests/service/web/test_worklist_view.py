"""The worklist, in Chromium, against a real service."""

import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from aminet.model.store import bundled
from tests.support.page import AXE, assert_accessible, needs_axe
from tests.support.server import eventually, query

MODEL = "ward-deterioration"
WELL = {"Heart rate, last": 72, "Respiratory rate, last": 15, "Respiratory rate, change": 0}
ILL = {"Heart rate, last": 125, "Respiratory rate, last": 27, "Respiratory rate, change": 9}
MARKUP = "<img src=x onerror=alert(1)>"
SHOWN = {
    "N1": {"name": "Zoë O'Example", "ward": "North", "bed": "4"},
    "N2": {"name": MARKUP, "ward": "North", "bed": "5"},
    "S1": {"name": "Sam Example", "ward": "South", "bed": "1"},
}


class Ward:
    """A service, and what a run would send it."""

    def __init__(self, server):
        self.server, self.now = server, datetime.now(UTC)
        self.version = server.get(f"/models/{MODEL}").json()["version"]

    def before(self, hours):
        return (self.now - timedelta(hours=hours)).isoformat()

    def post(self, path, **body):
        return self.server.post(path, json=body).raise_for_status()

    def score(self, *predictions):
        common = {"model": MODEL, "version": self.version, "origin": "run", "encounter_id": "stay"}
        patients = [
            common | {"patient_id": patient, "as_of": self.before(hours), "values": values}
            for patient, hours, values in predictions
        ]
        return self.post("/predict/batch", patients=patients).json()["results"]

    def finish(self, staying=(), *, left=(), problem=None, unscored=(), missing=()):
        ends = dict.fromkeys(staying) | dict.fromkeys(left, self.before(0))
        stays = [
            {"patient_id": patient, "encounter_id": "stay", "open": not end, "ended_at": end}
            for patient, end in ends.items()
        ]
        unscored = [{"patient_id": patient, "reason": MARKUP} for patient in unscored]
        cycle = {"as_of": self.before(0), "problem": problem}
        shown = [{"patient_id": p} | SHOWN[p] for p in staying if p in SHOWN]
        stays += [{"patient_id": p, "open": True, "is_missing": True} for p in missing]
        self.post(f"/models/{MODEL}/runs", **cycle, stays=stays, unscored=unscored, patients=shown)

    def fill(self):
        self.score(("A1", 2.5, WELL), ("A1", 0.5, ILL), ("B2", 0.5, WELL), (MARKUP, 5, WELL))
        self.finish(["A1", "B2", MARKUP], unscored=["D4"])

    def listed(self):
        patients = self.server.get(f"/models/{MODEL}/worklist").json()["patients"]
        return {each["patient_id"]: each for each in patients}


@pytest.fixture
def models(tmp_path):
    return shutil.copytree(bundled("models") / MODEL, tmp_path / "models" / MODEL).parent


@pytest.fixture
def ward(serve):
    return Ward(serve(default_model=MODEL))


def row(page, patient):
    return page.locator("#worklist > tbody", has=page.get_by_role("button", name=patient))


def give_key(page, key):
    page.get_by_label("API key").fill(key["Authorization"].removeprefix("Bearer"))
    page.keyboard.press("Enter")


@needs_axe
def test_a_nurse_reviews_by_keyboard_with_a_worklist_key_and_prints(page, visit, ward):
    ward.fill()
    listed, keys = ward.listed(), page.keyboard
    key = ward.server.key("nurse", "worklist")
    ward.server.get("/models", headers=key).raise_for_status()  # The key is now in force.
    page.add_init_script(path=AXE)
    visit(ward.server)
    give_key(page, key)
    expect(page.locator(".summary th")).to_have_text(list(listed))
    expect(page.locator("#worklist-count")).to_contain_text("1 flagged, of 3 patients, and 1 not")
    first, before = row(page, "A1"), listed["A1"]["trend"][0]["probability"]
    expect(first.locator(".risk")).to_have_text(f"{listed['A1']['probability']:.1%} Flagged")
    expect(first.locator(".trend")).to_have_text(f"{before:.1%}, 2 h before")
    expect(first.locator(".leading")).to_contain_text(listed["A1"]["reasons"][0]["text"])
    expect(first.locator(".age")).to_contain_text("30 min ago")
    expect(row(page, MARKUP).locator(".age")).to_contain_text("5 h ago Stale")
    expect(page.locator("#worklist-gaps p")).to_have_count(1)
    expect(page.locator("#worklist-gaps")).to_contain_text("1 patient with a stale risk")
    expect(page.locator("#unscored li")).to_contain_text(f"D4: {MARKUP}")

    page.get_by_label("Find a patient").focus()
    for each in ("Tab", "Tab", "Enter", "Tab"):
        keys.press(each)
    keys.type(MARKUP)
    for each in ("Tab", "Tab", "Enter"):
        keys.press(each)
    expect(first.locator(".review")).to_contain_text(re.compile("Acted on at .*%. nurse, "))
    expect(first.locator(".note")).to_have_text(MARKUP)
    expect(first.get_by_role("button", name="Acted on")).to_be_focused()
    expect(first.get_by_role("textbox")).to_have_value("")
    expect(first.get_by_role("link")).to_have_count(0)  # The record needs the scope `read`.
    assert page.locator("main img").count() == 0
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert_accessible(page, width)

    page.emulate_media(media="print")
    expect(page.locator("#worklist tfoot")).to_be_visible()
    expect(page.locator("#worklist tfoot")).to_contain_text(f"{MODEL}@{ward.version}, as of ")
    for part in ("#demo", "#worklist-gaps", "#unscored", ".note"):
        expect(page.locator(part)).to_be_visible()
    expect(first.locator(".detail")).to_be_hidden()


def test_a_note_outlasts_renewals_a_discharge_and_an_outage(page, visit, ward):
    ward.fill()
    page.clock.install()
    visit(ward.server, "#worklist")
    page.get_by_role("button", name="B2").click()
    note = page.get_by_label("Note on B2")
    note.press_sequentially("Doctor ")
    ward.score(("B2", 0.1, ILL), ("A1", 0.1, WELL))
    page.clock.fast_forward(30_000)
    expect(page.locator(".summary th").first).to_have_text("B2")
    page.keyboard.type("called")
    expect(note).to_have_value("Doctor called")

    ward.finish(["A1", MARKUP], left=["B2"])
    page.clock.fast_forward(30_000)
    expect(row(page, "B2").locator(".summary")).to_have_text("B2No longer in this list")
    expect(note).to_be_focused()

    ward.server.close()
    page.clock.fast_forward("02:00:00")
    expect(page.locator("#worklist-gaps")).to_contain_text("This list is out of date.")
    expect(row(page, "A1").locator(".age")).to_contain_text("2 h 6 min ago")
    page.get_by_role("button", name="Seen").click()
    expect(row(page, "B2")).to_contain_text("Not saved. The service did not answer.")
    expect(note).to_have_value("Doctor called")


def test_an_empty_or_short_list_says_why(page, visit, ward):
    visit(ward.server, "#worklist")
    gaps = page.locator("#worklist-gaps")
    expect(gaps).to_contain_text("not checked against the hospital")
    expect(gaps).to_contain_text("That does not mean that all are well.")

    patients = [f"P{number}" for number in range(102)]
    ward.score(*((patient, 3, ILL) for patient in patients))
    ward.finish(patients)
    query(ward.server.database_url, "UPDATE runs SET succeeded_at = datetime('now', '-61 minutes')")
    page.get_by_role("button", name="Refresh").click()
    expect(gaps).to_contain_text("has not been updated since")
    ward.finish(problem="stays.csv is empty.")
    ward.server.post("/predict/batch", json={"patients": [{"model": MODEL}] * 1001})
    page.get_by_role("button", name="Refresh").click()
    expect(gaps).to_contain_text("records are not coming through as usual")
    expect(gaps).to_contain_text("Some patients could not be given a risk")
    expect(page.locator("#worklist-view")).not_to_contain_text(re.compile("csv|batch|log-odds"))
    expect(gaps).to_contain_text("2 more patients not shown. Some may be flagged")
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".summary")).to_have_count(102)
    expect(gaps).not_to_contain_text("not shown")


def test_a_model_that_is_silenced_takes_its_list_away_and_says_why(page, visit, ward):
    ward.fill()
    key = ward.server.key("nurse", "worklist", "predict")
    ward.server.get("/models", headers=key).raise_for_status()
    visit(ward.server, "#worklist")
    give_key(page, key)
    expect(page.locator(".summary")).to_have_count(3)
    expect(page.locator("#silent")).to_be_hidden()

    ward.server.command("models", "silence", MODEL)
    eventually(lambda: ward.server.get(f"/models/{MODEL}", headers=key).json()["silent"])
    page.get_by_role("button", name="Refresh").click()
    expect(page.locator("#worklist-gaps")).to_contain_text("silent trial, so its list needs")
    expect(page.locator("#silent")).to_be_visible()
    expect(page.locator(".summary")).to_have_count(0)
    page.get_by_role("link", name="Patient").click()
    page.get_by_role("button", name="Load an example").click()
    expect(page.locator("#result")).to_contain_text("silent trial")


@needs_axe
def test_the_health_view_has_live_alerts_and_subgroups(page, visit, serve):
    ward = Ward(serve(default_model=MODEL, monitoring_seconds=0.5))
    patients = [
        (f"P{n}", 20, (ILL if n % 2 else WELL) | {"age": 40 if n < 80 else 80}) for n in range(110)
    ]
    outcomes = [
        {"id": answer["id"], "outcome": n < 80 and n % 4 > 0, "observed_at": ward.before(14)}
        for n, answer in enumerate(ward.score(*patients))
    ]
    ward.post(f"/models/{MODEL}/runs/outcomes", outcomes=outcomes)

    def measured():
        live = ward.server.get(f"/models/{MODEL}/monitoring").json()["performance"]
        return live["subgroups"] and live

    live = eventually(measured)
    page.set_viewport_size({"width": 360, "height": 800})
    page.add_init_script(path=AXE)
    visit(ward.server, "#health")
    caught = page.get_by_role("row", name="Events with an alert before them").get_by_role("cell")
    expect(caught).to_contain_text(
        [f"{each['events_caught']:.0%}" for each in (live, live["training"])]
    )
    younger = page.get_by_role("row", name="age: 40").get_by_role("cell")
    expect(younger).to_contain_text(["80", f"{live['subgroups'][0]['auc']:.2f}"])
    expect(page.get_by_role("row", name="age: 80").get_by_role("cell").nth(1)).to_have_text("–")
    assert_accessible(page, 360)
    ward.server.post("/predict/batch", json={"patients": [{"model": MODEL}] * 1001})
    page.reload()
    for name in ("Causes", "Subgroups"):
        region = page.get_by_role("region", name=name)
        assert region.evaluate("each => each.scrollWidth <= each.clientWidth")


def test_a_row_opens_the_record_of_its_prediction(page, visit, ward):
    ward.fill()
    listed = ward.listed()["A1"]
    visit(ward.server, "#worklist")
    page.get_by_role("button", name="A1").click()
    page.get_by_role("link", name="Open this prediction's record").click()
    for line in (
        "Patient: A1",
        f"{listed['probability']:.1%}",
        "Flagged",
        "by a run",
        listed["id"],
    ):
        expect(page.locator("#record-view")).to_contain_text(line)
    page.go_back()
    expect(row(page, "A1")).to_be_visible()


@needs_axe
def test_a_nurse_keeps_to_a_ward_hears_of_a_jump_and_hands_over_on_a_phone(page, visit, ward):
    ward.score(*((patient, 0.5, WELL) for patient in SHOWN))
    ward.finish(SHOWN, missing=["gone"], unscored=["gone"])
    page.set_viewport_size({"width": 360, "height": 800})
    page.add_init_script(path=AXE)
    page.clock.install()
    visit(ward.server, "#worklist")
    keys, zoe = page.keyboard, row(page, "Zoë")
    expect(zoe.locator("th")).to_contain_text("North, bed 4 · N1")
    page.get_by_label("Ward").press("n")
    page.reload()
    expect(page.locator(".summary")).to_have_count(2)
    page.get_by_label("Find a patient").fill("oexample, zoe")
    expect(page.locator(".summary")).to_have_count(1)
    page.get_by_label("Find a patient").clear()

    zoe.get_by_role("button").press("Enter")
    zoe.get_by_role("textbox").fill("Looks well.")
    zoe.get_by_role("button", name="Dismissed").dblclick()
    expect(zoe.locator(".review .pill")).to_have_text("Dismissed")
    assert len(query(ward.server.database_url, "SELECT * FROM reviews")) == 1

    ward.score(("N1", 0.1, ILL))
    page.clock.fast_forward(30_000)
    expect(page.locator("#worklist-news[role=alert]")).to_contain_text(
        "Zoë O'Example, North, bed 4"
    )
    expect(page).to_have_title(re.compile(r"^\(1 new, 1 to review\)"))
    expect(zoe.locator(".risk")).to_contain_text("New")
    expect(zoe.locator(".review")).to_contain_text(re.compile("Needs review.*Looks well."))
    assert_accessible(page, 360)
    # This click was meant for the risk that she had open.
    zoe.get_by_role("button", name="Seen").press("Enter")
    expect(zoe).to_contain_text("so review them again")
    assert ward.listed()["N1"]["needs_review"]
    keys.press("Enter")
    expect(page.locator("#worklist-news")).to_be_empty()

    page.get_by_role("button", name="Take gone off the list").press("Enter")
    for step in (*"Merged", "Tab", "Enter"):
        keys.press(step)
    expect(page.locator("#unscored")).to_be_empty()
    page.get_by_label("Ward").select_option("")
    page.emulate_media(media="print")
    expect(page.locator("#left")).to_contain_text("gone: Taken off the list: Merged")
    expect(zoe.locator(".note")).to_be_visible()
    assert page.locator("main img").count() == 0


def test_a_member_who_may_only_read_is_offered_no_review(page, visit, ward):
    ward.fill()
    key = ward.server.key("member", "read")
    ward.server.get("/models", headers=key).raise_for_status()
    visit(ward.server, "#worklist")
    give_key(page, key)
    page.get_by_role("button", name="A1").click()
    expect(page.get_by_role("link", name="Open this prediction's record")).to_be_visible()
    expect(page.get_by_role("button", name=re.compile("Seen|off the list"))).to_have_count(0)
