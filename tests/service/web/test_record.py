"""No verdict while a complaint is unscored, and a record that can be handed over."""

import re
import shutil

from playwright.sync_api import expect

from service.api import fhir
from tests.support.page import AXE, add, assert_accessible, needs_axe, reveal, shows
from tests.support.server import eventually

EVERYDAY = "everyday-diagnoses"
DANGER = "seizure"
FIGURE = re.compile(r"\d%")
ALONE = "For the other findings alone"


def copied(page, button="Copy"):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name=button, exact=True).click()
    expect(page.get_by_text("is copied.").locator("visible=true")).to_be_visible()
    return page.evaluate("(window.realClipboard ?? navigator.clipboard).readText()")


def printed(page):
    page.emulate_media(media="print")
    text = page.locator("body").inner_text()
    page.emulate_media(media="screen")
    return text


@needs_axe
def test_an_unknown_complaint_withholds_the_verdict_everywhere(page, visit, demos):
    page.set_viewport_size({"width": 360, "height": 700})
    page.add_init_script(path=AXE)
    visit(demos, f"?model={EVERYDAY}")
    add(page, "Cough")
    answer = shows(page, demos, model=EVERYDAY, symptoms=["Cough"])
    expect(page.locator(".headline")).to_contain_text("if it is one of these")
    expect(page.locator("#result")).to_contain_text("This rules nothing out")
    assert FIGURE.search(page.locator("#questions").inner_text())

    add(page, DANGER)
    expect(page.locator("#result .notice strong")).to_have_text(DANGER)
    expect(page.locator("#glance")).to_contain_text("No verdict")
    expect(page.locator("#result")).to_contain_text("may be what matters most")
    parts = ("#result", "#glance", "#announcement")
    for text in (*(page.locator(each).inner_text() for each in parts), copied(page), printed(page)):
        assert DANGER in text
        assert answer["target"] not in text
        assert not FIGURE.search(text)
    assert not FIGURE.search(page.locator("#questions").inner_text())
    assert_accessible(page, 360)

    reveal(page)
    shows(page, demos, model=EVERYDAY, symptoms=["Cough"])
    for text in (*(page.locator(each).inner_text() for each in parts), copied(page), printed(page)):
        assert DANGER in text
        assert text.index(ALONE) < text.index(answer["target"])
    assert_accessible(page, 360)
    add(page, "cyanosis")
    expect(page.locator("#glance")).to_contain_text("No verdict")


def test_an_unknown_denial_holds_nothing_back_and_denials_alone_name_no_diagnosis(
    page, visit, demos
):
    def opened(**findings):
        answer = demos.post("/predict", json={"model": EVERYDAY} | findings).json()
        visit(demos, f"?prediction={answer['id']}")
        return page.locator("#record-view")

    record = opened(symptoms=["Cough"], absent=[DANGER])
    expect(record).to_contain_text(f"{DANGER}: absent (not scored)")
    expect(record).to_contain_text("Likeliest of")
    expect(record).not_to_contain_text(ALONE)
    expect(opened(symptoms=["Cough", DANGER])).to_contain_text("No verdict")
    expect(opened(absent=["Cough"])).to_contain_text("No verdict. Only denials")


def test_copy_and_print_give_the_record_and_never_an_old_one(page, visit, demos):
    # As on plain http.
    page.add_init_script(
        "window.realClipboard = navigator.clipboard; delete Navigator.prototype.clipboard"
    )
    visit(demos, "?model=diabetes")
    add(page, "polyuria")
    add(page, "itching")
    page.get_by_role("radiogroup", name="Itching").get_by_role("radio", name="Absent").check()
    answer = shows(page, demos, symptoms=["polyuria"], absent=["itching"])
    text, paper = copied(page), printed(page)
    logged = demos.get(f"/predictions/{re.search(r'Prediction id: (.+)', text)[1]}").json()
    assert logged["request"]["absent"] == ["Itching"]
    for each in (text, paper):
        for line in (
            "Polyuria: present",
            "Itching: absent",
            "Not for clinical use",
            f"{answer['probability']:.1%} (95% interval {answer['interval'][0]:.1%} to",
            f"Threshold: {answer['threshold']:.1%}",
            f"diabetes, version {answer['version']}",
            logged["id"],
            *(warning["message"] for warning in answer["warnings"]),
        ):
            assert line in each
        assert re.search(r"As of: \d+ \w+ \d{4}, \d\d:\d\d GMT", each)
    assert "Absent" not in paper

    page.evaluate("() => { window.fetch = () => new Promise(() => {}); }")
    add(page, "obesity")
    assert printed(page).startswith("No record")
    assert page.locator("#result").evaluate("each => each.inert")
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#probability")).to_have_count(0)
    assert printed(page).startswith("No record: no finding")


def test_a_link_is_no_more_complete_than_the_page_that_it_came_from(page, visit, demos):
    visit(demos, "?model=diabetes")
    add(page, "polyuria")
    risk = f"{shows(page, demos, symptoms=['polyuria'])['probability']:.1%}"
    whole = copied(page, "Copy link")
    page.locator("#search").fill("foot ulcer")
    page.locator("#search").blur()
    expect(page.locator("#result")).to_contain_text("No verdict")
    partial, before = copied(page, "Copy link"), demos.logged_ids()
    assert "ulcer" not in partial

    record = page.locator("#record-view")
    page.goto(whole)
    expect(record).to_contain_text(risk)
    expect(record).not_to_contain_text("Not weighed")
    for link, why in (
        (partial, "1 piece of text went unscored"),
        (partial.partition("&unscored")[0], "A complaint may be missing"),
    ):
        page.goto(link)
        expect(record).to_contain_text(why)
        expect(record).not_to_contain_text(risk)
        reveal(page)
        expect(record).to_contain_text(f"{ALONE}. Risk of diabetes: {risk}")
    assert demos.logged_ids() == before
    page.get_by_role("link", name="Patient").click()
    expect(record).to_be_hidden()
    expect(page.locator("#search")).to_be_visible()


def test_a_history_is_recorded_with_its_times_and_a_curve_counts_from_the_as_of_time(
    page, visit, demos
):
    events = [{"code": "Heart rate", "value": 125, "time": "2026-03-01T09:30:00+01:00"}]
    request = {"model": "ward-deterioration", "events": events, "as_of": "2026-03-01T10:00:00Z"}
    visit(demos, f"?prediction={demos.post('/predict', json=request).json()['id']}")
    record = page.locator("#record-view")
    expect(record).to_contain_text(re.compile(r"Heart rate: 125[^,]*, 1 Mar 2026, \d\d:\d\d GMT"))
    expect(record).to_contain_text("Heart rate, last: 125")
    expect(record).to_contain_text("As of: 1 Mar 2026")
    visit(demos, "?model=breast-relapse")
    page.get_by_role("button", name="Load an example").click()
    expect(page.locator("#result .plot")).to_contain_text("Time from the as-of time")


def test_a_prediction_from_a_fhir_record_opens(page, visit, demos):
    bundle = fhir.EXAMPLE | {"entry": [{"resource": fhir.PERSON}, {"resource": fhir.CONDITION}]}
    made = demos.post("/fhir/Patient/$predict", json=bundle).raise_for_status().json()
    visit(demos, f"?prediction={made['id']}")
    for line in ("Polydipsia: present", "from a FHIR record", "Risk of diabetes: "):
        expect(page.locator("#record-view")).to_contain_text(line)


def test_a_link_outlives_its_model_and_says_why_it_cannot_be_opened(page, visit, serve, models):
    server, record = serve(), page.locator("#record-view")
    request = {"model": "diagnosis", "symptoms": ["腹痛"], "patient_id": "A-1"}
    answer = server.post("/predict", json=request).json()
    place = f"?prediction={answer['id']}"
    shutil.rmtree(models / "diagnosis")
    eventually(lambda: server.get("/models/diagnosis").status_code == 404)
    visit(server, place)
    expect(record).to_contain_text(f"{answer['target']}, {answer['probability']:.1%}")
    for line in ("Patient: A-1", answer["version"], "This model is not served now."):
        expect(record).to_contain_text(line)

    visit(server, place[:-3])
    expect(record).to_contain_text("No prediction has this id. Check that it is whole")
    old = server.predict().json()["id"]
    server.command("erase", "A-1")
    visit(server, place)
    expect(record).to_contain_text("This prediction was erased")
    server.command("purge", "--older-than-days", "0")
    assert "purged" in server.get(f"/predictions/{old}").json()["detail"]

    server.command("models", "silence", "trial")
    eventually(lambda: server.get("/models/trial").json()["silent"])
    visit(server, f"?prediction={server.predict().json()['id']}")
    expect(record).to_contain_text("in a silent trial")

    key = server.key("nurse", "worklist")
    server.get("/models", headers=key).raise_for_status()  # The key is now in force.
    visit(server, place)
    page.get_by_label("API key").fill(key["Authorization"].removeprefix("Bearer"))
    page.keyboard.press("Enter")
    expect(record).to_contain_text("that needs the scope read")
