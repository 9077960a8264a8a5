"""Results of a history, and answers by pointer and by keyboard."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.support.page import add, shows

SYNTHEA, WARD, EVERYDAY = "synthea-mortality", "ward-deterioration", "everyday-diagnoses"
PRESSURE = "http://loinc.org|8480-6"


@pytest.fixture
def page(browser):
    """Its times are two hours ahead of UTC."""
    size = {"width": 1280, "height": 800}
    with browser.new_context(viewport=size, timezone_id="Africa/Johannesburg") as context:
        yield context.new_page()


def values_of(answer):
    return {each["name"]: each.get("value") for each in answer["findings"]}


def test_one_pressure_gives_what_its_event_gives_and_nothing_gives_no_verdict(page, visit, demos):
    visit(demos, f"?model={SYNTHEA}")
    pressure = page.locator("#results").get_by_label("Systolic Blood Pressure (")
    pressure.fill("180 mmHg")
    event = {"code": PRESSURE, "value": 180, "time": datetime.now(UTC).isoformat()}
    shows(page, demos, model=SYNTHEA, events=[event])
    expect(page.locator("#patient-view").get_by_label("highest")).to_have_count(0)

    page.get_by_role("button", name="Add another: Systolic").click()
    page.keyboard.type("120")
    page.locator("#values").get_by_label("Sex").select_option("male")
    page.locator("#values").get_by_label("Age").fill("1950-03-21")
    add(page, "stroke")
    later = event | {"value": 120, "time": datetime.now(UTC).isoformat()}
    others = [{"code": "GENDER//M"}, {"code": "MEDS_BIRTH", "time": "1950-03-21"}]
    answer = shows(page, demos, model=SYNTHEA, events=[event, later, *others, {"code": "Stroke"}])
    assert values_of(answer)["Systolic Blood Pressure, last"] == 120
    page.get_by_role("radio", name="Absent").check()
    shows(page, demos, model=SYNTHEA, events=[event, later, *others])

    page.get_by_role("button", name="Clear").click()
    page.get_by_role("button", name="Undo").click()
    shows(page, demos, model=SYNTHEA, events=[event, later, *others])
    for label in ("Age", "Sex"):
        field = page.locator("#values").get_by_label(label)
        field.fill("") if label == "Age" else field.select_option("")
    for _ in range(2):
        page.get_by_role("button", name="Remove result 1 of Systolic").click()
        expect(pressure).to_be_focused()
    expect(page.locator("#result")).to_contain_text("Add a finding")


def test_a_result_outside_the_period_or_half_entered_is_not_scored(page, visit, demos):
    visit(demos, f"?model={WARD}")
    page.get_by_role("button", name="Load an example").click()
    shows(page, demos, **demos.get(f"/models/{WARD}").json()["events_example"])
    page.get_by_role("button", name="Clear").click()
    page.get_by_label("As of").fill("2026-03-02T12:00")
    page.locator("#values").get_by_label("Start of the stay").fill("2026-02-27T08:00")
    results = {"2026-03-01T11:59": "150", "2026-03-01T12:00": "88", "2026-03-02T12:01": "160"}
    for number, (time, value) in enumerate(results.items(), 1):
        page.get_by_role("button", name=f"Time of result {number} of Heart rate").click()
        page.get_by_label(f"Time of result {number} of Heart rate").fill(time)
        expect(page.locator("#results")).to_contain_text("It has a time and no value")
        page.locator(".results", has_text="Heart rate").locator(".result > input").last.fill(value)
        page.get_by_role("button", name="Add another: Heart rate").click()
    events = [
        {"code": "ADMITTED", "time": "2026-02-27T06:00:00Z"},
        {"code": "Heart rate", "value": 88, "time": "2026-03-01T10:00:00Z"},
    ]
    answer = shows(page, demos, model=WARD, events=events, as_of="2026-03-02T10:00:00Z")
    assert values_of(answer)["Heart rate, mean"] == 88
    for why in ("before the look-back", "after the as-of time"):
        expect(page.locator("#results")).to_contain_text(f"Not scored. It is {why}.")
    expect(page.locator("#result")).to_contain_text("Heart rate 160")

    page.locator("#results").get_by_label("Temperature (").fill("38 mmHg")
    expect(page.locator("#results")).to_contain_text("cannot be converted")
    expect(page.get_by_role("heading", name="No verdict")).to_be_visible()
    page.locator("#results").get_by_label("Temperature (").fill("101 F")
    expect(page.locator(".weights tr", has_text="Temperature, last")).to_contain_text("38.33")


def test_a_history_is_asked_for_each_concept_once(page, visit, demos):
    visit(demos, f"?model={WARD}")
    page.locator("#results").get_by_label("Heart rate (").fill("90")
    panel, asked = page.locator("#questions:not([inert])"), []
    for _ in range(7):
        first = panel.locator(".question").first
        asked.append(first.locator("h3").inner_text().partition(" (")[0])
        first.get_by_role("button", name="female" if asked[-1] == "Sex" else "Not known").click()
    expect(panel).to_contain_text("nothing more to ask")
    vitals = ["Oxygen saturation", "Respiratory rate", "Systolic pressure", "Temperature"]
    assert sorted(asked) == sorted([*vitals, "Sex", "Start of the stay", "age"])


def test_a_press_outranks_a_typed_number_and_loses_none(page, visit, demos):
    visit(demos, f"?model={WARD}")
    page.locator("#results").get_by_label("Heart rate (").fill("90")
    numbers = page.locator("#questions:not([inert]) .question:has(input:not([type]))")
    name = numbers.first.locator("h3").inner_text()
    numbers.first.get_by_role("textbox").fill("37")
    numbers.first.get_by_role("button", name="Not known").click(delay=50)
    expect(page.locator("#symptoms li")).to_have_text([f"{name.partition(' (')[0]}Not known✕"])
    expect(page.locator("#values, #results").get_by_label(name)).to_have_value("")

    name = numbers.first.locator("h3").inner_text()
    numbers.first.get_by_role("textbox").fill("37")
    page.locator("#symptoms").get_by_role("button").click(delay=50)
    expect(page.locator("#symptoms li")).to_have_count(0)
    expect(page.locator("#values, #results").get_by_label(name)).to_have_value("37")


def test_the_focus_moves_on_and_a_repeated_key_answers_nothing(page, visit, demos):
    visit(demos, f"?model={EVERYDAY}")
    for name in ("Headache", "Nausea"):
        add(page, name)
    asked, rows = page.locator("#questions:not([inert])"), page.locator("#symptoms li")
    asked.get_by_role("button", name="Yes").first.focus()
    for _ in range(12):
        page.keyboard.down("Enter")
        page.keyboard.up("Enter")
        page.keyboard.down("Space")
        page.wait_for_timeout(50)
    expect(asked.locator("input, button").first).to_be_focused()
    page.keyboard.down("Space")  # It is still held.
    page.keyboard.up("Space")
    expect(rows).to_have_count(3)
    page.get_by_role("button", name="Remove Headache").press("Enter")
    expect(rows.first.get_by_role("radio", name="Present")).to_be_focused()
    for _ in range(2):
        rows.last.get_by_role("button").press("Enter")
    expect(page.locator("#search")).to_be_focused()
    expect(page.locator("#result")).to_contain_text("Add a finding")
    page.locator("#values").get_by_label("Temperature").fill("n/a")
    expect(page.locator("#result[aria-busy=false]")).to_be_visible()
    expect(page.locator("#probability")).to_have_count(0)
