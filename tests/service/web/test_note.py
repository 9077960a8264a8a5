"""A pasted note, and phrases in the search box."""

import shutil
from pathlib import Path

from playwright.sync_api import expect

from tests.support.page import AXE, add, assert_accessible, needs_axe, shows
from tests.support.server import eventually

EVERYDAY = "everyday-diagnoses"
NOTE = "🙂 Temp 38.5 C and vomiting, no cough or rash.\nMother has diabetes. Purple toenails."


def paste(page, text):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator("#search").click()
    page.evaluate("text => navigator.clipboard.writeText(text)", text)
    page.keyboard.press("Control+V")


def has_no_verdict(page):
    expect(page.get_by_role("heading", name="No verdict")).to_be_visible()


def test_a_pasted_note_is_confirmed_and_what_was_not_read_holds_the_verdict(page, visit, demos):
    posted = []
    page.on("request", lambda request: posted.append((request.url, request.post_data or "")))
    visit(demos, f"?model={EVERYDAY}")
    paste(page, NOTE)
    marked = page.locator("#marked mark")
    expect(marked).to_contain_text(["[Temperature: 38.5", "vomiting [Vom", "cough [Cough: absent]"])
    page.get_by_role("button", name="Confirm: vomiting").press("Enter")
    expect(page.get_by_role("button", name="Confirm: cough")).to_be_focused()
    has_no_verdict(page)
    page.get_by_role("button", name="Confirm all 2").click()
    has_no_verdict(page)
    page.get_by_role("button", name="Set aside: Purple toenails").click()
    request = {"symptoms": ["Vomiting"], "absent": ["Cough"], "values": {"Temperature": 38.5}}
    shows(page, demos, model=EVERYDAY, **request)
    expect(page.locator("#result")).to_contain_text("Purple toenails")
    expect(page.get_by_role("list", name="Not read")).to_contain_text("about a relative")
    page.reload()
    shows(page, demos, model=EVERYDAY, **request)
    assert {url.rpartition("/")[2] for url, body in posted if "toenails" in body} == {"mentions"}

    page.locator("#note-text").fill(NOTE.replace("and vomiting", "and headache"))
    page.get_by_role("button", name="Take it out").click()
    page.get_by_role("radiogroup", name="State of: headache").get_by_label("Absent").check()
    page.get_by_role("button", name="Confirm: headache").click()
    page.get_by_role("button", name="Set aside: Purple toenails").click()
    shows(page, demos, model=EVERYDAY, absent=["Cough", "Headache"], values=request["values"])

    page.locator("#note-text").fill("x " * 10_001)
    expect(page.locator("#note-status")).to_contain_text("has 20,002 characters")
    has_no_verdict(page)


def test_disagreements_are_left_to_the_user_but_two_results_both_count(page, visit, demos):
    visit(demos, f"?model={EVERYDAY}")
    add(page, "Headache")
    paste(page, "Cough.\nNo cough.\nNo headache.\nNausea.")
    page.get_by_role("button", name="Confirm all 1 that are sure").click()
    expect(page.get_by_text("Disagrees with another part of the note")).to_have_count(2)
    page.get_by_role("button", name="Replace: headache").click()
    has_no_verdict(page)
    page.get_by_role("button", name="Confirm: Cough", exact=True).click()
    page.get_by_role("button", name="Reject: cough").click()
    shows(page, demos, model=EVERYDAY, symptoms=["Nausea", "Cough"], absent=["Headache"])
    page.get_by_role("button", name="Undo: headache").click()
    page.get_by_role("button", name="Reject: headache").click()
    shows(page, demos, model=EVERYDAY, symptoms=["Nausea", "Cough", "Headache"])

    visit(demos, "?model=ward-deterioration")
    paste(page, "Heart rate 120, heart rate 90, heart rate 120")
    for _ in range(3):  # Only the user knows which is the latest, so each is a guess.
        page.get_by_role("button", name="Confirm: heart rate").first.click()
    expect(page.locator("#results")).to_contain_text("120 counts as the latest")
    expect(page.locator(".weights tr", has_text="Heart rate, mean")).to_contain_text("110")


def test_the_search_denies_as_the_service_does_and_erases_nothing(page, visit, demos):
    visit(demos, f"?model={EVERYDAY}")
    page.locator("#search").click()
    page.keyboard.type("no fever\nno cough\ncough\ntemp 38.5 C\n")
    values = {"Temperature": 38.5}
    shows(page, demos, model=EVERYDAY, symptoms=["Cough"], absent=["Fever"], values=values)
    options = page.locator("#options li span")
    with page.expect_response("**/suggestions"):
        page.locator("#search").fill("no breathing problems")
    page.wait_for_timeout(100)  # An empty list looks the same before and after it is drawn.
    assert set(options.all_inner_texts()) <= {"Shortness of breath: absent"}
    page.locator("#search").fill("sore throat, strep negative")
    page.get_by_role("option", name="Sore throat: present").click()
    expect(page.locator("#note-text")).to_have_value("sore throat, strep negative")
    expect(page.get_by_role("list", name="Found in the note")).to_contain_text("already entered")

    visit(demos, "?model=schizophrenia-relapse")
    with page.expect_response("**/suggestions"):
        page.locator("#search").fill("olanzapine")
    page.wait_for_timeout(100)
    assert "SEROQUEL" not in page.locator("#popup").inner_text()


def test_a_long_paste_is_offered_whole_and_a_dangerous_complaint_holds(page, visit, demos):
    visit(demos, f"?model={EVERYDAY}")
    paste(page, f"Cough. {'No rash. ' * 30}Crushing chest pain. Temp 38.5 C.")
    page.get_by_role("button", name="Confirm: Cough").click()
    expect(page.locator("#marked")).to_contain_text("[Temperature: 38.5")
    expect(page.get_by_role("list", name="Not read")).to_contain_text("Crushing")
    has_no_verdict(page)


def test_a_second_note_takes_no_finding_or_decision_from_the_first(page, visit, demos):
    visit(demos, f"?model={EVERYDAY}")
    paste(page, "Vomiting and nausea.\nHeadache. Cough.")
    page.get_by_role("radiogroup", name="State of: Cough").get_by_label("Absent").check()
    page.get_by_role("button", name="Confirm all 4").click()
    page.locator("#values").get_by_label("Temperature").fill("40")
    page.locator("#note-text").fill("Wheezing. Cough.")
    page.get_by_role("button", name="Replace: Cough").click()
    page.get_by_role("button", name="Confirm: Wheezing").click()
    expect(page.locator("#result")).to_contain_text("Vomiting, Nausea, Headache, Temperature.")
    expect(page.locator("#probability")).to_have_count(0)
    page.get_by_role("button", name="Keep it").first.click()
    page.get_by_role("button", name="Take all 3 out").click()
    shows(page, demos, model=EVERYDAY, symptoms=["Vomiting", "Wheezing", "Cough"])

    page.locator("#note-text").fill("")
    paste(page, "Wheezing.\nNo rash.")
    expect(page.locator("#result")).to_contain_text("not in the note: Vomiting, Cough.")
    page.get_by_role("button", name="Keep all 2").click()
    shows(page, demos, model=EVERYDAY, symptoms=["Vomiting", "Wheezing", "Cough"])
    paste(page, "Fever.\nHeadache.")
    expect(page.locator("#said")).to_contain_text("For another, press Clear first")


def test_each_result_in_a_note_counts_once_and_a_missing_value_holds(page, visit, serve, models):
    shutil.copytree(
        Path(__file__).parents[3] / "models/ward-deterioration", models / "ward-deterioration"
    )
    server = serve()
    # In that version, the start of a stay is a finding too.
    server.command("models", "promote", "ward-deterioration", "20261229-012717-03268a")
    eventually(lambda: server.get("/models/ward-deterioration").json()["version"].endswith("68a"))
    visit(server, "?model=ward-deterioration")
    paste(page, "Heart rate 120.\nHeart rate 120.")
    page.get_by_role("button", name="Confirm all 2").click()
    page.locator("#note-text").fill("Heart rate 120.")
    page.get_by_role("button", name="Take it out").click()
    page.locator("#note-text").fill("Heart rate 120. Heart rate 120. Admitted.")
    page.get_by_role("button", name="Confirm all 1").click()
    page.get_by_role("button", name="Enter a value").click()
    has_no_verdict(page)
    page.locator("#values").get_by_label("Start of the stay").fill("2026-02-27T08:00")
    expect(page.locator("#result[aria-busy=false] #probability")).to_be_visible()


def test_a_phrase_that_waits_for_the_service_outlives_clear_and_a_reload(page, visit, demos):
    visit(demos, f"?model={EVERYDAY}")
    page.route("**/mentions", lambda route: None)
    add(page, "no fever")
    add(page, "Cough")
    page.get_by_role("button", name="Clear").click()
    page.get_by_role("button", name="Undo").click()
    add(page, "blue lips")
    page.reload()
    expect(page.locator("#note-text")).to_have_value("no fever\n\nCough\n\nblue lips")


@needs_axe
def test_a_note_and_results_are_accessible_on_a_phone(page, visit, demos):
    page.set_viewport_size({"width": 360, "height": 800})
    page.add_init_script(path=AXE)
    visit(demos, "?model=synthea-mortality")
    paste(page, "Systolic 180 mmHg, stroke, diabetes.\nNo diabetes. Purple toenails.")
    page.get_by_role("button", name="Confirm all").click()
    page.get_by_role("button", name="Add a time: Stroke").click()
    page.get_by_role("button", name="Time of result 1 of Systolic").click()
    expect(page.locator("#questions:not([inert]) .question").first).to_be_visible()
    assert_accessible(page, 360)


def test_neither_confirm_all_nor_a_run_of_enters_takes_a_guess(page, visit, demos):
    visit(demos, f"?model={EVERYDAY}")
    paste(page, "Cough. Fever.\nnil PMHx, headache, nausea")
    page.get_by_role("button", name="Confirm: Cough").press("Enter")
    expect(page.get_by_role("button", name="Confirm all 1 that are sure")).to_be_visible()
    for _ in range(4):
        page.keyboard.press("Enter")
    expect(page.locator("#note-status")).to_have_text("2 to confirm.")
    expect(page.get_by_role("button", name="Confirm all")).to_have_count(0)
    has_no_verdict(page)
    page.get_by_role("button", name="Confirm: headache").click()
    page.get_by_role("button", name="Reject: nausea").click()
    shows(page, demos, model=EVERYDAY, symptoms=["Cough", "Fever", "Headache"])


def test_all_that_is_set_aside_is_listed_and_an_unsure_reason_holds_the_verdict(page, visit, demos):
    visit(demos, f"?model={EVERYDAY}")
    paste(page, "Nausea. No rash.\nMother has diarrhea. Jaw ache ECG pending.")
    page.get_by_role("button", name="Confirm all 1").click()
    has_no_verdict(page)
    page.get_by_role("button", name="Set aside: Jaw ache ECG").click()
    shows(page, demos, model=EVERYDAY, symptoms=["Nausea"])
    for place in ("#result", "#record-sheet"):
        for words in ("rash (denied", "diarrhea (about a relative)", "Jaw ache ECG"):
            expect(page.locator(place)).to_contain_text(words)

    page.get_by_role("button", name="Take as Diarrhea: present").click()
    shows(page, demos, model=EVERYDAY, symptoms=["Nausea", "Diarrhea"])
    page.get_by_role("button", name="Undo: diarrhea").click()
    shows(page, demos, model=EVERYDAY, symptoms=["Nausea"])
    page.get_by_role("button", name="It is a complaint: rash").click()
    has_no_verdict(page)


def test_a_consultation_starts_from_nothing_or_from_an_unknown_complaint(page, visit, demos):
    visit(demos, f"?model={EVERYDAY}")
    first = page.locator("#questions:not([inert]) .question").first
    expect(first).to_be_visible()
    add(page, "purple toenails")
    expect(page.locator("#result[aria-busy=false]")).to_contain_text("purple toenails")
    expect(page.locator("#questions")).not_to_contain_text("%")
    page.locator("#questions:not([inert])").get_by_role("button", name="Yes").first.click()
    has_no_verdict(page)
    expect(page.locator("#result")).to_contain_text("purple toenails")
