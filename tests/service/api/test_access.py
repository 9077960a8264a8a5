import json

import pytest

from tests.support.server import eventually, query

OPEN_ROUTES = [
    "/",
    "/fhir/metadata",
    "/health/live",
    "/health/ready",
    "/metrics",
    "/docs",
    "/openapi.json",
]


def test_keys_scopes_callers_and_revocation(spawn, serve, database_url):
    server = spawn(database_url=database_url)
    ward, auditor = server.key("ward", "predict"), server.key("auditor", "read", "outcomes")
    eventually(lambda: server.predict().status_code == 401)
    assert server.predict().headers["www-authenticate"] == "Bearer"
    wrong = server.predict({"Authorization": "Bearer amk_wrong"})
    assert (wrong.status_code, "is not known" in wrong.text) == (401, True)
    narrow = server.predict(auditor)
    assert narrow.status_code == 403
    assert "lacks the scope `predict`. It has `outcomes`, `read`" in narrow.text
    sent = server.predict(ward, patient_id="A-1").json()
    assert server.get("/predictions", headers=ward).status_code == 403
    assert server.get("/models", headers=auditor).status_code == 200
    read = server.get(f"/predictions/{sent['id']}", headers=auditor)
    assert read.json()["caller"] == "ward"
    server.get("/predictions", headers=auditor)

    trail = [
        json.loads(line) for line in server.command("audit", "--patient-id", "A-1").splitlines()
    ]
    assert [(e["caller"], e["action"]) for e in trail] == [("auditor", "read"), ("auditor", "list")]
    assert trail[0]["request_id"] == read.headers["x-request-id"]
    secret = ward["Authorization"].split()[1]
    assert secret not in str(query(database_url, "SELECT * FROM api_keys")) + server.log

    server.command("keys", "revoke", "ward")
    server.command("keys", "revoke", "auditor")
    eventually(lambda: server.predict(ward).status_code == 401)
    assert "was revoked on" in server.predict(ward).text
    assert server.command("keys", "list").count("revoked") == 2
    assert serve(database_url=database_url).predict().status_code == 401


def test_every_route_but_the_open_ones_needs_a_key(serve):
    server = serve()
    server.key("any", "predict")
    eventually(lambda: server.predict().status_code == 401)
    for path, methods in server.get("/openapi.json").json()["paths"].items():
        for method in methods:
            status = server.client.request(method, path.format(id="x", name="trial")).status_code
            assert status == (200 if path in OPEN_ROUTES else 401), path


def test_idempotency_keys_are_each_callers_own(serve):
    server = serve()
    callers = [server.key(name, "predict") | {"Idempotency-Key": "1"} for name in ("a", "b")]
    assert len({server.predict(headers).json()["id"] for headers in callers}) == 2


def test_a_key_has_its_own_rate(serve):
    server = serve()
    slow, other = server.key("slow", "predict", "--rate", "1"), server.key("other", "predict")
    refused = eventually(lambda: (r := server.predict(slow)).status_code == 429 and r)
    assert refused.headers["retry-after"] == "1"
    assert server.predict(other).status_code == 200
    eventually(lambda: server.predict(slow).status_code == 200)


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "clinic.example"}, "host_not_allowed"),
        ({"Host": "localhost.example"}, "host_not_allowed"),
        ({"Origin": "https://clinic.example"}, "host_not_allowed"),
        ({"Origin": "null"}, "host_not_allowed"),
        # A proxy on this machine that passes on someone else's request.
        ({"X-Forwarded-For": "192.0.2.1"}, "loopback_only"),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, None),
        ({"Host": "[::1]:8000"}, None),
    ],
)
def test_with_no_key_only_this_machine_is_served(server, headers, code):
    assert server.predict(headers).json().get("code") == code
    assert all(server.get(route, headers=headers).status_code == 200 for route in OPEN_ROUTES)


def test_with_no_key_it_will_not_listen_elsewhere(spawn):
    refused = spawn("--host", "0.0.0.0", wait=False)
    assert refused.process.wait(60) == 1
    assert "aminet keys add" in refused.log


def test_the_setting_lets_others_in_but_still_checks_the_host(serve):
    server = serve(allow_no_key=True, allowed_hosts="aminet.clinic.example")
    elsewhere = {"X-Forwarded-For": "192.0.2.1"}
    assert server.predict(elsewhere | {"Host": "aminet.clinic.example"}).status_code == 200
    assert server.predict(elsewhere | {"Host": "other.example"}).status_code == 403
