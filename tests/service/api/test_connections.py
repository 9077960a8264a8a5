"""What HTTP can do wrong below the level of a request's fields."""

import gzip
import json
import mimetypes
import socket
import zlib
from contextlib import ExitStack, closing, suppress
from http.client import HTTPResponse

import pytest

from service.api import connections
from service.api.page import FILES
from tests.support.cohorts import PATIENT
from tests.support.server import eventually, query

BODY = json.dumps(PATIENT).encode()


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=40)


def head(length, route=b"/predict"):
    return b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (route, length)


def until_closed(connection):
    parts = []
    with suppress(ConnectionResetError):
        while part := connection.recv(2**20):
            parts.append(part)
    return b"".join(parts)


CHUNKED = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    "sent",
    [head(len(BODY) + 50) + BODY, CHUNKED + b"%x\r\n%s\r\n" % (len(BODY), BODY)],
    ids=["short of its length", "without its last chunk"],
)
def test_an_upload_that_ends_early_is_refused_though_its_json_is_whole(serve, sent):
    server = serve()
    with connect(server) as connection:
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        answer = until_closed(connection)
    assert answer.startswith(b"HTTP/1.1 400")
    assert b"The upload ended" in answer
    eventually(lambda: server.metric("aminet_http_errors_total", code="body_incomplete") == 1)
    assert server.logged_ids() == set()


@pytest.mark.parametrize(
    ("body", "encoding"),
    [(gzip.compress(BODY), "gzip"), (gzip.compress(BODY), None), (zlib.compress(BODY), "deflate")],
    ids=["gzip", "unmarked gzip", "deflate"],
)
def test_a_compressed_body_is_called_that(server, body, encoding):
    headers = {"content-encoding": encoding} if encoding else {}
    for route in ("/predict", "/predict/batch", "/fhir/Patient/$predict"):
        response = server.post(route, content=body, headers=headers)
        assert response.status_code == 422
        assert "Send it uncompressed" in response.text


@pytest.mark.parametrize("charset", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_body_is_read_as_utf_8_or_refused_by_that_name(server, charset):
    headers = {"content-type": f"application/json; charset={charset.removesuffix('-sig')}"}
    response = server.post("/predict", content=BODY.decode().encode(charset), headers=headers)
    if charset.startswith("utf-8"):
        assert response.json()["probability"] == server.predict().json()["probability"]
    else:
        assert "it is not UTF-8" in response.json()["detail"]


def test_pipelined_answers_arrive_whole_and_in_order(server):
    closing = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    with connect(server) as connection:
        connection.sendall(
            head(len(BODY)) + BODY + head(1) + b"{" + head(len(BODY)) + BODY + closing
        )
        answers = [each.split(b"\r\n\r\n") for each in until_closed(connection).split(b"HTTP/1.1 ")]
    assert [start[:3] for start, _ in answers[1:]] == [b"200", b"422", b"200", b"200"]
    first, refusal, second, _ = (json.loads(body) for _, body in answers[1:])
    assert refusal["code"] == "invalid_json"
    assert first["probability"] == second["probability"]


@pytest.mark.parametrize(
    ("sent", "answers"),
    [
        (head(len(BODY)) + BODY, 1),
        ((head(len(BODY)) + BODY) * 3, 3),
        (head(len(BODY)).replace(b"HTTP/1.1", b"HTTP/1.0") + BODY, 1),
        (CHUNKED + b"%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY), 1),
        (b"", 0),
    ],
    ids=["one", "pipelined", "HTTP/1.0", "chunked", "nothing"],
)
def test_a_caller_who_half_closes_gets_every_answer(server, monkeypatch, sent, answers):
    monkeypatch.setattr(connections, "PROBE_SECONDS", 0)
    before = server.logged_ids()
    with connect(server) as connection:
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        nothing, *received = until_closed(connection).split(b"HTTP/1.1 200 OK\r\n")
    assert (nothing, len(received)) == (b"", answers)
    ids = {json.loads(each.split(b"\r\n\r\n")[1])["id"] for each in received}
    assert ids == server.logged_ids() - before


def test_head_gives_the_headers_of_get_and_no_body(server):
    logged = f"/predictions/{server.predict().json()['id']}"
    paths = server.get("/openapi.json").json()["paths"]
    routes = [path.replace("{name}", "trial") for path, each in paths.items() if "get" in each]
    for route in (*routes, logged, "/", "/static/app.js", "/predict", "/nowhere"):
        got, headed = server.get(route), server.client.head(route)
        assert headed.status_code == got.status_code, route
        assert headed.headers["content-type"] == got.headers["content-type"]
    with connect(server) as connection:
        connection.sendall(b"HEAD /health/ready HTTP/1.0\r\n\r\n")
        start, body = until_closed(connection).split(b"\r\n\r\n")
    assert start.startswith(b"HTTP/1.1 200")
    assert b"content-length: %d\r\n" % len(server.get("/health/ready").content) in start
    assert body == b""
    assert server.metric("aminet_http_requests_total", method="HEAD", route="/health/ready") == 2


def test_head_needs_the_key_of_get_and_is_audited_as_its_length_tells_of_a_patient(serve):
    server = serve()
    route = f"/predictions/{server.predict().json()['id']}"
    key = server.key("reader", "read")
    eventually(lambda: server.get("/models").status_code == 401)
    assert server.client.head(route).status_code == 401
    assert server.client.head(route, headers=key).status_code == 200
    assert query(server.database_url, "SELECT caller FROM audit") == [("reader",)]


def test_a_caller_who_speaks_only_http_2_is_told_to_use_http_1(server):
    with connect(server) as connection:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0")
        goaway = until_closed(connection)[9:]  # After an empty SETTINGS frame.
    assert (goaway[3], int.from_bytes(goaway[-4:])) == (7, 13)


def test_a_caller_who_waits_for_leave_to_upload_is_answered(server):
    waiting = head(len(BODY))[:-2] + b"Expect: 100-continue\r\nConnection: close\r\n\r\n"
    with connect(server) as connection:
        connection.sendall(waiting)
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        start, body = until_closed(connection).split(b"\r\n\r\n")
    assert start.startswith(b"HTTP/1.1 200")
    assert 0 < json.loads(body)["probability"] < 1


@pytest.mark.parametrize("split_at", [None, 60, -len(BODY)], ids=["whole", "in head", "at body"])
def test_an_offer_to_upgrade_to_http_2_is_ignored(server, split_at):
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    request = head(len(BODY))[:-2] + offer + b"\r\n" + BODY
    with connect(server) as connection:
        for _ in range(2):  # Java's client offers again with each request.
            connection.sendall(request[:split_at])
            if split_at:
                assert server.ready  # By now the first part has been read.
                connection.sendall(request[split_at:])
            with closing(HTTPResponse(connection)) as response:
                response.begin()
                assert response.status == 200
                assert 0 < json.load(response)["probability"] < 1


def test_a_trailing_slash_keeps_the_callers_scheme_and_host(server):
    assert server.get("/models/trial/?version=1").headers["location"] == "/models/trial?version=1"
    followed = server.post("/predict/", json=PATIENT, follow_redirects=True)
    assert followed.status_code == 200
    assert followed.history[0].headers["location"] == "/predict"


def test_scripts_have_their_type_whatever_the_system_says(serve, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    assert mimetypes.guess_type("a.js")[0] == "text/plain"
    server, script = serve(), next((FILES / "static").glob("*.js")).name
    assert server.get(f"/static/{script}").headers["content-type"].startswith("text/javascript")


@pytest.mark.parametrize("sent", [b"", b"GET /health/live HTTP/1.1\r\nHost: loc"])
def test_a_connection_that_sends_no_request_is_closed(serve, monkeypatch, sent):
    server = serve()
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.2)
    with connect(server) as connection:
        connection.sendall(sent)
        assert until_closed(connection) == b""


def test_a_pooled_connection_outlasts_one_that_never_asked(serve, monkeypatch):
    server = serve()
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.2)
    with connect(server) as pooled:
        for _ in range(2):
            pooled.sendall(head(len(BODY)) + BODY)
            with closing(HTTPResponse(pooled)) as response:
                response.begin()
                assert 0 < json.load(response)["probability"] < 1
            for _ in range(2):
                with connect(server) as silent:
                    assert until_closed(silent) == b""
        pooled.sendall(b"\r\n")  # No request, but it stops uvicorn's own timer.
        monkeypatch.setattr(connections, "KEEP_ALIVE_SECONDS", 0)
        assert until_closed(pooled) == b""


def test_idle_connections_past_the_limit_make_room_for_a_health_check(serve, monkeypatch):
    monkeypatch.setattr(connections, "most_connections", lambda: 5)
    monkeypatch.setattr(connections, "IDLE_SECONDS", 600)
    server = serve()
    with ExitStack() as stack:
        idle = [stack.enter_context(connect(server)) for _ in range(20)]
        assert [until_closed(each) for each in idle[:15]] == [b""] * 15
        assert server.ready
        idle[-1].sendall(head(len(BODY)) + BODY)
        assert idle[-1].recv(12) == b"HTTP/1.1 200"


def test_headers_without_end_are_refused(server):
    with connect(server) as connection:
        connection.sendall(
            b"GET / HTTP/1.1\r\nX-Long: ".ljust(connections.MOST_HEAD_BYTES + 1, b"a")
        )
        assert b"headers are too long" in until_closed(connection)
    assert server.ready


def test_an_answer_that_nobody_reads_gives_way_to_the_next(serve, monkeypatch):
    monkeypatch.setattr(connections, "MOST_UNREAD_BYTES", 0)
    monkeypatch.setattr(connections, "UNREAD_SECONDS", 600)
    names = ["cough", *(f"{n:0250}" for n in range(4900))]
    body = json.dumps({"patients": [{"symptoms": names}] * 6}).encode()
    server = serve()
    with connect(server) as unread:
        unread.sendall(head(len(body), b"/predict/batch") + body)
        assert unread.recv(12) == b"HTTP/1.1 200"
        whole = server.post("/predict/batch", content=body)
        assert len(whole.json()["results"]) == 6
        assert len(until_closed(unread)) < len(whole.content)
