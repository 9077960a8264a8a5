import subprocess
import sys

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance"
)


def test_schemathesis_finds_no_failure(serve, tmp_path, models):
    models.rename(tmp_path / "unused")
    server = serve(models_dir=None, default_model=None)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += ["--checks", CHECKS, "--max-examples", "8", "--seed", "1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
    assert server.logged_ids()
    assert server.metric("aminet_http_requests_total", status="500") == 0


def test_the_docs_work_offline_and_their_examples_run(demos, page):
    server, elsewhere = demos, []
    before, logged = server.metric("aminet_predictions_total"), len(server.logged_ids())

    def only_the_service(route):
        if route.request.url.startswith(server.url):
            route.continue_()
        else:
            elsewhere.append(route.request.url)
            route.abort()

    page.route("**/*", only_the_service)
    page.goto(f"{server.url}/docs")
    scoring = ("/predict", "/predict/batch", "/fhir/Patient/$predict", "/cds-services/{id}")
    for path in (*scoring, "/models/{name}/vocabulary"):
        block = page.locator(f'.opblock:has([data-path="{path}"])')
        block.locator(".opblock-summary-control").click()
        with page.expect_response(lambda response: "/docs" not in response.url) as answered:
            block.get_by_role("button", name="Execute").click()
        assert answered.value.status == 200
        assert '"code":"invalid' not in answered.value.text()
    assert server.metric("aminet_predictions_total") == before
    assert len(server.logged_ids()) == logged + 5
    assert elsewhere == []


def test_the_examples_that_need_an_id_run_with_a_trials_id(demos):
    paths = demos.get("/openapi.json").json()["paths"]

    def example(path, method="post"):
        return paths[path][method]["requestBody"]["content"]["application/json"]["example"]

    cards = demos.post("/cds-services/diabetes", json=example("/cds-services/{id}")).json()
    made = cards["cards"][0]["uuid"]
    (reaction,) = example("/cds-services/{id}/feedback")["feedback"]
    demos.post("/cds-services/diabetes/feedback", json={"feedback": [reaction | {"card": made}]})
    outcome = example("/predictions/{id}/outcome", "put")
    assert demos.client.put(f"/predictions/{made}/outcome", json=outcome).is_success
    logged = demos.get(f"/predictions/{made}").json()
    assert (logged["origin"], len(logged["feedback"])) == ("page", 1)


def test_an_example_that_needs_an_id_or_a_demo_says_what_to_paste(demos):
    for path, methods in demos.get("/openapi.json").json()["paths"].items():
        for operation in methods.values():
            for each in operation.get("parameters", []):
                if each["in"] == "path" or "diabetes" in str(each):
                    assert "Paste" in each["description"], path
            body = operation.get("requestBody", {})
            if any(mark in str(body.get("content")) for mark in ("diabetes", "PASTE", "Patient/")):
                assert "paste" in body["description"].lower(), path


def test_no_example_changes_a_list_or_an_alarm(demos):
    model, paths = "/models/ward-deterioration", demos.get("/openapi.json").json()["paths"]
    for path in (path for path in paths if "post" in paths[path] and "/models/" in path):
        example = paths[path]["post"]["requestBody"]["content"]["application/json"]["example"]
        page = {"sec-fetch-site": "same-origin"}
        sent = demos.post(path.replace("/models/{name}", model), json=example, headers=page)
        assert sent.status_code in (200, 404), path
    assert demos.get(f"{model}/worklist").json()["problem"] is None
    assert demos.get(f"{model}/monitoring").json()["traffic"]["alarms"] == []
