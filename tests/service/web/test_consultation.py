"""A consultation: nothing is lost, and nothing is added unchosen."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.page import AXE, add, assert_accessible, needs_axe, reveal, shows


def rows(page):
    """Each symptom with its state, as the form shows them."""
    return page.locator("#symptoms li").evaluate_all(
        """all => all.map(row => [
            row.querySelector(".name").firstChild.data,
            (row.querySelector("label:has(:checked)") ?? row.children[1]).textContent,
        ].join(": "))"""
    )


def change_answers(page, path, **fields):
    """For what a demo does not give. All else in the answer is the service's own."""
    page.route(path, lambda route: route.fulfill(json=route.fetch().json() | fields))


def test_questions_are_answered_by_keyboard_and_not_asked_again(page, visit, server):
    visit(server)
    add(page, "cough")
    request = {"symptoms": ["cough"], "absent": [], "values": {}, "skip": [], "questions": 3}
    for reply in ("Not known", "No", "Yes"):
        asked = shows(page, server, **request)["questions"]
        names = [each["name"] for each in asked]
        expect(page.locator(".question h3")).to_contain_text(names)
        question = next(each for each in asked if each["kind"] == "symptom")
        group = page.locator("#questions").get_by_role("group", name=question["name"])
        button = group.get_by_role("button", name=reply).first
        if reply == "Yes":
            expect(button).to_contain_text(f"{question['answers'][0]['probability']:.1%}")
        button.press("Enter")
        expect(page.locator("#questions:not([inert]) :is(input, button)").first).to_be_focused()
        part = {"Not known": "skip", "No": "absent", "Yes": "symptoms"}[reply]
        request[part].append(question["name"])
    shows(page, server, **request)
    assert [row.split(": ")[1] for row in rows(page)] == [
        "Present",
        "Absent",
        "Present",
        "Not known",
    ]


def test_the_first_screen_leads_to_a_consultation_whose_differential_follows(page, visit, demos):
    visit(demos)
    page.get_by_role("link", name="Try a consultation").click()
    expect(page.locator("#purpose")).to_contain_text("diagnoses against each other")
    request = {"model": "everyday-diagnoses", "symptoms": []}
    for name in ("Cough", "Wheezing"):
        add(page, name)
        request["symptoms"].append(name)
        differential = shows(page, demos, **request)["differential"]
        expect(page.locator("#differential b")).to_have_text(", ".join(differential))
    expect(page.locator("#invitation")).to_be_empty()


def test_a_number_and_a_category_are_answered_and_an_interval_is_explained(page, visit, demos):
    lead = {"chance": 0.5, "probability": 0.25, "target": "diabetes"}
    questions = [
        {"name": "Age", "kind": "number", "answers": [lead | {"answer": 40}]},
        {"name": "Gender", "kind": "category", "answers": [lead | {"answer": "Male"}]},
    ]
    change_answers(page, "**/predict", questions=questions, interval=[0.2, 0.4])
    visit(demos)
    add(page, "itching")
    asked = page.locator("#questions:not([inert])")
    asked.get_by_role("textbox").fill("58")
    page.get_by_role("heading", name="Findings").click()
    shows(page, demos, symptoms=["itching"], values={"age": 58})
    asked.get_by_role("button", name="Male risk 25.0%").click()
    shows(page, demos, symptoms=["itching"], values={"age": 58, "gender": "male"})
    expect(page.locator("#interval")).to_contain_text("20.0% to 40.0%")
    expect(page.locator("#interval")).to_contain_text("not allow for another hospital")

    change_answers(page, "**/predict", questions=None, interval=None, differential=None)
    add(page, "polyuria")
    expect(asked).to_contain_text("suggests no questions")
    expect(page.locator("#interval")).to_have_count(0)


def test_an_entry_survives_and_the_address_names_the_model(page, visit, demos):
    visit(demos)
    add(page, "no itching")
    page.locator("#values").get_by_label("Age").fill("58")
    page.locator("#search").fill("thi")
    model = page.get_by_label("Model", exact=True)

    def is_kept():
        page.locator("#search").focus()
        page.locator("#search").blur()
        reveal(page)
        shows(page, demos, absent=["itching"], values={"age": 58})
        expect(model).to_have_value("diabetes")
        expect(page.locator("#search")).to_have_value("thi")
        assert "model=diabetes" in page.url

    for come_back in (page.go_back, lambda: model.select_option("diabetes")):
        model.select_option("breast-relapse")
        expect(page).to_have_title("breast-relapse · aminet")
        assert (rows(page), "model=breast-relapse" in page.url) == ([], True)
        come_back()
        is_kept()
    page.reload()
    is_kept()
    with page.expect_event("dialog") as asked:
        page.once("dialog", lambda dialog: dialog.dismiss())
        page.get_by_role("button", name="Load an example").click()
    assert "Replace" in asked.value.message
    page.get_by_role("button", name="Clear").click()
    page.get_by_role("button", name="Undo").click()
    is_kept()
    visit(demos, "?model=retired")
    expect(page.locator("#trouble")).to_contain_text("No model named “retired”")


def test_only_what_was_chosen_is_added(page, visit, demos):
    visit(demos)
    add(page, "no polydipsia")
    for part in ("HR", "thirst"):
        add(page, part)
        expect(page.locator("#popup")).to_contain_text("Nothing was added")
    assert rows(page) == ["Polydipsia: Absent"]
    page.keyboard.press("Tab")
    for place in ("#said", "#result"):
        expect(page.locator(place)).to_contain_text("“thirst” is not added")
    page.locator("#search").press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#said")).to_have_text("Polydipsia changed from absent to present.")

    page.locator("#search").fill("no itchng")  # Only the service can match this.
    page.get_by_role("option", name="Itching: absent").click()
    add(page, "denies polyurya")
    page.get_by_role("button", name="Use Polyuria (absent)").click()
    assert rows(page) == ["Polydipsia: Present", "Itching: Absent", "Polyuria: Absent"]
    shows(page, demos, symptoms=["polydipsia"], absent=["itching", "polyuria"])


def test_a_lack_is_not_offered_as_denied_and_the_synonyms_are_credited(page, visit, demos):
    lack = {"name": "sudden weight loss", "state": "present"}
    change_answers(page, "**/suggestions", suggestions=[lack], credit="Synonyms: <b>an ontology")
    visit(demos)
    page.locator("#search").fill("no weight")
    expect(page.get_by_text("Synonyms: <b>an ontology")).to_be_visible()
    expect(page.locator("#options li span")).to_have_text(["sudden weight loss: present"])


def test_a_double_click_is_one_change(page, visit, demos):
    visit(demos)
    for name in ("itching", "obesity", "weakness"):
        add(page, name)
    page.get_by_role("button", name="Remove Itching").dblclick()
    assert rows(page) == ["Obesity: Present", "weakness: Present"]
    page.locator("#search").fill("poly")
    beneath = page.get_by_role("radio", name="Absent").first.bounding_box()
    page.mouse.dblclick(beneath["x"] + 10, beneath["y"] + beneath["height"] / 2)
    assert [row.split(": ")[1] for row in rows(page)] == ["Present"] * 3


def test_a_doubtful_or_old_result_is_plain_on_a_phone(page, visit, demos):
    page.set_viewport_size({"width": 360, "height": 640})
    visit(demos)
    expect(page.locator("#purpose")).to_contain_text("A flag is a reason to look closer")
    age = page.locator("#values").get_by_label("Age")
    age.fill("580")
    expect(page.locator("#values").get_by_text("is impossible in years")).to_be_in_viewport()
    expect(page.locator("#glance")).to_contain_text("No prediction")
    page.locator("#values").get_by_label("Gender").select_option("Male")
    age.fill("108")
    expect(age).to_have_attribute("aria-invalid", "true")
    expect(page.get_by_text("Check this value.")).to_be_in_viewport()
    expect(page.locator("#glance")).to_contain_text("Check Age first")
    expect(page.locator(".headline")).not_to_contain_text("threshold")
    held = []
    page.route("**/predict", lambda route: held.append(route))
    with page.expect_request("**/predict"):
        age.fill("58")
    expect(page.get_by_text("Out of date.")).to_be_visible()
    expect(page.locator("#glance")).to_have_text("Scoring…")
    assert "blur" in page.locator(".headline").evaluate("each => getComputedStyle(each).filter")


def test_an_extreme_value_keeps_its_flag_on_the_screen_and_on_paper(page, visit, demos):
    visit(demos, "?model=ward-deterioration")
    for name, value in {
        "Respiratory rate": "30",
        "Oxygen saturation": "89",
        "Heart rate": "130",
    }.items():
        page.locator("#results").get_by_label(f"{name} (").fill(value)
    page.locator("#results").get_by_label("Temperature (").fill("38.4")
    expect(page.locator("#result[aria-busy=false]")).to_contain_text("outside the training range")
    for part in (".headline", "#glance", "#record-sheet"):
        expect(page.locator(part)).to_contain_text("Flagged")
        expect(page.locator(part)).not_to_contain_text("Check")


def test_a_misspelt_denial_that_would_change_the_result_withholds_it(page, visit, demos):
    entry = {"symptoms": [["Sore throat", "present"], ["Runny nse", "absent"]]}
    page.add_init_script(
        f"sessionStorage.setItem('aminet-entry:everyday-diagnoses', {json.dumps(entry)!r})"
    )
    visit(demos, "?model=everyday-diagnoses")
    expect(page.get_by_role("heading", name="No verdict")).to_be_visible()
    page.get_by_role("button", name="Use Runny nose (absent)").click()
    shows(page, demos, model="everyday-diagnoses", symptoms=["Sore throat"], absent=["Runny nose"])


def test_the_list_holds_every_finding(page, visit, demos):
    visit(demos, "?model=schizophrenia-relapse")
    expect(page.locator("#search")).to_be_visible()
    page.locator("#search").press("ArrowDown")
    findings = demos.get("/models/schizophrenia-relapse/vocabulary").json()["findings"]
    assert len(findings) > 50
    expect(page.locator("#options li")).to_have_count(len(findings))


def test_health_gives_a_next_step_renews_itself_and_can_be_retried(page, visit, demos):
    page.clock.install()
    visit(demos, "?model=breast-relapse#health")
    health = page.locator("#health")
    expect(health).to_contain_text("training.replay breast-relapse")
    page.route("**/monitoring", lambda route: route.abort(), times=1)
    page.clock.fast_forward(31_000)
    expect(health).to_contain_text("The service did not answer.")
    report = demos.get("/models/breast-relapse/monitoring").json()
    alarms = [{"message": f"Alarm {number}"} for number in range(20)]
    fever = {"name": "fever", "kind": "symptom", "training": 0.1, "live": 0.17}
    fever |= {"training_denied": 0.3, "live_denied": 0.38}
    drift = {"status": "stable", "alarms": alarms, "patients": 100, "findings": [fever]}
    change_answers(
        page,
        "**/monitoring",
        traffic=report["traffic"] | {"status": "refusing", "alarms": alarms[:1]},
        drift=report["drift"] | drift,
        service={"status": "ok", "alarms": []},  # Whatever other tests have had refused.
    )
    health.get_by_role("button", name="Try again").click()
    expect(health.locator(".notice.error")).to_have_count(2)
    expect(health.locator(".state.bad")).to_have_text("Refused")
    expect(health.locator(".state.good")).to_have_count(1)  # The service as a whole.
    expect(health.get_by_role("row", name="fever present")).to_contain_text("17%")
    expect(health.get_by_role("row", name="fever denied")).to_contain_text("38%")


def test_a_link_to_a_report_asks_for_the_key_and_it_can_be_kept(page, visit, serve):
    server = serve(models_dir=None, default_model=None)
    report = server.get("/models/diabetes/report").text
    key = server.key("ward", "predict")
    assert server.get("/models", headers=key).is_success
    assert server.get("/models/diabetes/report").json()["code"] == "unauthorized"
    visit(server, "models/diabetes/report")
    page.get_by_label("API key").fill(key["Authorization"].removeprefix("Bearer"))
    page.keyboard.press("Enter")
    with page.expect_download() as saved:
        page.get_by_role("link", name="Save").click()
    assert saved.value.path().read_text("utf-8") == report
    title = page.frame_locator("iframe").locator("h1").inner_text()
    page.evaluate("() => { frames[0].print = () => (window.printed = true); }")
    page.get_by_role("button", name="Print").click()
    assert page.evaluate("window.printed")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Open in a new tab").click()
    expect(opened.value.locator("h1")).to_have_text(title)


@pytest.mark.parametrize("width", [360, 1200])
@needs_axe
def test_axe_finds_nothing_serious(page, visit, demos, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.add_init_script(path=AXE)
    visit(demos)
    add(page, "no such thing")
    add(page, "polyuria")
    page.locator("#values").get_by_label("Age").fill("108")
    expect(page.get_by_text("Check this value.")).to_be_visible()
    page.locator("#search").press("ArrowDown")
    assert_accessible(page, width)
    page.get_by_role("link", name="Try a consultation").click()
    page.get_by_role("button", name="Load an example").click()
    expect(page.locator("#questions:not([inert]) .question").first).to_be_visible()
    assert_accessible(page, width)
    page.get_by_role("link", name="Report and health").click()
    expect(page.locator(".tiles")).to_be_visible()
    assert_accessible(page, width)
