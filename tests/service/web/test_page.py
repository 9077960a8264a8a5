"""The page, in Chromium, against a real service."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import cohorts, traffic
from tests.support.page import add, reveal, shows
from tests.support.server import eventually, query


def test_a_patient_is_entered_by_keyboard_and_scored_as_predict_scores(page, visit, server):
    visit(server)
    search, keys = page.get_by_role("combobox", name="Add a symptom"), page.keyboard
    search.focus()
    keys.type("mis")
    expect(page.get_by_role("listbox").get_by_role("option").first).to_have_text("missed doses")
    keys.press("ArrowDown")
    keys.press("Enter")
    keys.type("insomnia\nage\n58")
    request = {"symptoms": ["missed doses", "insomnia"], "values": {"age": 58}}
    answer = shows(page, server, **request)
    expect(page.locator(".gauge")).to_contain_text(f"Threshold {answer['threshold']:.1%}")
    expect(page.locator(".gauge")).to_contain_text(f"Cohort's rate {answer['base_rate']:.1%}")
    expect(page.locator(".notice", has_text="'sex'")).to_be_visible()
    for finding in answer["findings"]:
        row = page.locator(".weights tbody tr", has_text=finding["name"])
        expect(row).to_contain_text(f"{finding['attention']:.0%}")
        expect(row.locator(".bar.up")).to_have_count(int(finding["contribution"] > 0))
        track, bar = (row.locator(part).first.bounding_box() for part in (".track", ".bar"))
        assert bar["width"] / track["width"] == pytest.approx(finding["attention"], abs=0.01)

    search.focus()
    for key in ("Tab", "Tab", "ArrowRight"):
        keys.press(key)
    shows(page, server, symptoms=["insomnia"], absent=["missed doses"], values={"age": 58})
    for key in ("Tab", "Tab", "Tab", "Enter"):
        keys.press(key)
    shows(page, server, values={"age": 58})
    expect(search).to_be_focused()


def test_the_demo_notice_the_example_synonyms_and_a_misspelling(page, visit, demos):
    visit(demos)
    expect(page.get_by_text("A demonstration model. Not for clinical use.")).to_be_visible()
    page.get_by_role("button", name="Load an example").click()
    shows(page, demos, **demos.get("/models/diabetes").json()["example"])
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#probability")).to_have_count(0)
    add(page, "hair loss")
    add(page, "polydypsia")
    expect(page.locator(".notice", has_text="polydypsia")).to_contain_text("was not scored")
    reveal(page)
    shows(page, demos, symptoms=["alopecia"])
    page.get_by_role("button", name="Use Polydipsia").click()
    shows(page, demos, symptoms=["alopecia", "polydipsia"])


def test_names_stay_text_and_a_narrow_screen_needs_no_sideways_scroll(page, visit, server):
    page.set_viewport_size({"width": 340, "height": 700})
    visit(server)
    page.get_by_label("Model", exact=True).select_option("diagnosis")
    expect(page).to_have_title("diagnosis · aminet")
    hostile = "<img src=x onerror=alert(1)>" + "x" * 100
    for name in ("<script>bloating", "腹痛", hostile):
        add(page, name)
    reveal(page)
    answer = shows(page, server, model="diagnosis", symptoms=["<script>bloating", "腹痛"])
    expect(page.locator(".weights")).to_contain_text("<script>bloating")
    expect(page.locator(".notice strong")).to_have_text(hostile)
    expect(page.locator("#glance")).to_contain_text("胃炎")
    expect(page.locator("#purpose")).to_contain_text(
        "3 diagnoses against each other, and no others"
    )
    if differential := answer["differential"]:
        expect(page.locator("#differential b")).to_have_text(", ".join(differential))
    expect(page.locator("#glance")).to_be_in_viewport()
    assert page.locator("main script, main img").count() == 0
    assert page.locator("html").evaluate("each => each.scrollWidth") == 340
    page.get_by_role("link", name="Report and health").click()
    expect(page.locator(".tiles")).to_be_visible()
    assert page.locator("html").evaluate("each => each.scrollWidth") == 340


def test_the_curve_is_drawn_and_read_out_under_its_own_horizon(
    page, visit, serve, models, followed
):
    cohorts.copy_model(followed, models)
    server, event = serve(default_model="followed"), followed.manifest.target.name
    page.set_viewport_size({"width": 360, "height": 700})
    visit(server)
    add(page, "missed doses")
    answer = shows(page, server, symptoms=["missed doses"])
    risks = [point["probability"] for point in answer["risks"]]
    expect(page.get_by_role("heading", name=f"Risk of {event} within 2 years")).to_be_visible()
    expect(page.locator("#glance")).to_contain_text(f"within 2 years: {risks[-1]:.1%}")
    expect(page.locator(".over-time td")).to_have_text([f"{risk:.1%}" for risk in risks])
    expect(page.get_by_role("row", name=f"1 year {risks[3]:.1%}")).to_be_visible()
    plot = page.get_by_role("img", name=f"Risk over time: {risks[0]:.1%} within 3 months")
    labels = plot.locator("text").evaluate_all("all => all.map(each => each.textContent)")
    grid = plot.locator("line.grid")
    left, right, zero = (float(grid.first.get_attribute(each)) for each in ("x1", "x2", "y1"))
    whole = (zero - float(grid.last.get_attribute("y1"))) * 100 / float(labels[4].rstrip("%"))
    for circle, point in zip(plot.locator("circle").all(), answer["risks"], strict=True):
        across, down = (float(circle.get_attribute(each)) for each in ("cx", "cy"))
        assert (across - left) / (right - left) == pytest.approx(point["days"] / 730)
        assert (zero - down) / whole == pytest.approx(point["probability"], abs=1e-5)
    assert page.locator("html").evaluate("each => each.scrollWidth") == 360

    cohorts.another_horizon(models, "followed", "v2", 90)
    eventually(lambda: server.get("/models/followed").json()["version"] == "v2")
    add(page, "insomnia")
    expect(page.get_by_role("heading", name=f"Risk of {event} within 90 days")).to_be_visible()
    expect(page.locator(".over-time tbody th")).to_have_text(["30 days", "90 days"])


def test_an_old_number_never_stands_for_new_findings(page, visit, serve):
    server = serve()
    visit(server)
    held = []
    page.route("**/predict", lambda route: held.append(route), times=1)
    with page.expect_request("**/predict"):
        add(page, "cough")
    add(page, "missed doses")
    shows(page, server, symptoms=["cough", "missed doses"])
    with page.expect_request_finished():
        held[0].continue_()
    shows(page, server, symptoms=["cough", "missed doses"])

    page.get_by_label("age").first.fill("old")
    expect(page.locator("#result")).to_contain_text("'age' takes a number")
    expect(page.locator("#probability")).to_have_count(0)
    page.get_by_label("age").first.fill("40")
    shows(page, server, symptoms=["cough", "missed doses"], values={"age": 40})
    server.close()
    add(page, "insomnia")
    expect(page.locator("#result")).to_contain_text("The service did not answer.")
    expect(page.locator("#probability")).to_have_count(0)


def test_it_asks_for_a_key_and_its_trials_count_nowhere(page, visit, serve):
    server = serve()
    key = server.key("ward", "predict")
    assert server.predict(headers=key).json()["id"]  # The key is now in force.
    visit(server)
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("That key was not accepted.")).to_be_visible()
    page.get_by_label("API key").fill(key["Authorization"].removeprefix("Bearer"))
    page.keyboard.press("Enter")
    add(page, "cough")
    expect(page.locator("#probability")).to_be_visible()
    logged = query(server.database_url, "SELECT origin, caller FROM predictions ORDER BY id")
    assert logged == [("api", "ward"), ("page", "ward")]
    assert server.metric("aminet_predictions_total") == 1
    page.get_by_role("link", name="Report and health").click()
    expect(page.locator("#health")).to_contain_text("lacks the scope `read`")
    page.get_by_role("button", name="Forget key").click()
    expect(page.get_by_role("dialog")).to_be_visible()


def test_the_second_view_plots_live_health_and_shows_the_report(page, visit, serve):
    server = serve(monitoring_seconds=0.2)
    rows = [
        {"<b>sleep" if name == "insomnia" else name: cell for name, cell in row.items()}
        for row in cohorts.trial(600, seed=5)
    ]
    traffic.send_with_outcomes(server, [row | {"age": 60 + n % 9} for n, row in enumerate(rows)])
    report = traffic.watched(server)
    visit(server, "#health")
    expect(page.locator(".tiles")).to_contain_text(f"AUC {report['performance']['auc']:.2f}")
    expect(page.locator("#health .notice.error")).to_contain_text("renamed to '<b>sleep'")
    calibration = page.get_by_role("img", name=re.compile("^Calibration"))
    expect(calibration.locator("circle")).to_have_count(len(report["performance"]["calibration"]))
    scores = page.get_by_role("img", name=re.compile("^Probability"))
    expect(scores.locator("rect.live")).to_have_count(len(report["drift"]["scores"]["live"]))
    age = next(f["moved_most"] for f in report["drift"]["findings"] if f["name"] == "age")
    assert abs(age["live"] - age["training"]) > 0.1
    expect(page.get_by_role("row", name=age["what"])).to_contain_text("% in training")
    widths = page.locator("#health .track").evaluate_all("all => all.map((it) => it.offsetWidth)")
    assert len(set(widths)) == 1
    expect(page.frame_locator("iframe").locator("body")).to_contain_text(report["version"])


def test_a_history_models_results_are_typed_with_its_look_back_said(
    page, visit, serve, models, dated
):
    cohorts.copy_model(dated, models)
    server = serve(default_model="dated")
    visit(server)
    expect(page.locator("#look-back")).to_contain_text("in the last 365 days")
    page.get_by_role("button", name="Load an example").click()
    shows(page, server, **server.get("/models/dated").json()["events_example"])
    page.get_by_role("button", name="Clear").click()
    add(page, "84114007")
    page.locator("#results").get_by_label("Creatinine (mg/dL)").fill("1.4")
    events = [{"code": "Heart failure"}, {"code": "Creatinine", "value": 1.4}]
    shows(page, server, events=events)
    page.get_by_label("Model", exact=True).select_option("trial")
    expect(page.locator("#values").get_by_label("admissions")).to_be_visible()
    expect(page.locator("#look-back")).to_be_hidden()


def test_health_follows_a_promotion_and_says_who_gets_no_risk(
    page, visit, serve, models, monkeypatch
):
    server = serve(max_batch=2)
    server.predict()
    page.clock.install()
    visit(server, "#health")
    health, saved = page.locator("#health"), page.get_by_role("link", name="Save")
    expect(saved).to_be_visible()
    cohorts.another_version(models, "newer", promote=True)
    eventually(lambda: server.get("/models/trial").json()["version"] == "newer")
    server.post("/predict/batch", json={"patients": [cohorts.PATIENT] * 3})
    server.post("/predict", content="{")
    page.clock.fast_forward(31_000)
    expect(saved).to_have_attribute("download", "trial-newer-report.html")
    expect(health.locator(".notice.error")).to_contain_text("The batch was too large: 3 refused")
    expect(health.get_by_role("row", name="not JSON")).to_contain_text("model not known")

    monkeypatch.setattr("service.auth.access.KEYS_TRUSTED_SECONDS", 0)
    page.clock.fast_forward(31_000)
    expect(health).to_contain_text("Nobody is being scored")
    expect(health.locator(".state")).to_have_count(0)


def test_a_model_that_cannot_be_loaded_is_offered_and_says_so(page, visit, serve, models):
    for file in models.glob("diagnosis/*/model.onnx"):
        file.write_bytes(b"damaged")
    visit(serve(), "#health")
    page.get_by_label("Model", exact=True).select_option(label="diagnosis (not loaded)")
    expect(page.locator("#trouble")).to_contain_text("it is scoring nobody")
