"""Heavy requests. Their time and memory are measured by benchmarks/heavy.py."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from threading import current_thread

import pytest

from aminet.errors import RefusalError
from aminet.model import network
from service.api import body as body_reader
from service.db import database
from service.serving import jobs, scheduler
from tests.support.cohorts import PATIENT
from tests.support.server import eventually

WITH_EFFECTS = PATIENT | {"effects": True}


def batch(server, patients):
    return server.post("/predict/batch", json={"patients": patients})


def refusal(response):
    return response.status_code, response.json().get("code")


def unknown(count, start=0):
    return {"symptoms": ["cough", *(f"u{n}" for n in range(start, start + count))]}


@pytest.fixture
def endless_effects(monkeypatch):
    """Effects are heavy work, which does not end until `finish` is set."""
    started, finish = threading.Event(), threading.Event()
    real = network.Predictor.effects

    def effects(*arguments):
        started.set()
        finish.wait()
        return real(*arguments)

    monkeypatch.setattr(network.Predictor, "effects", effects)
    real_job = jobs.ScoringJob.of

    def job(model, bag, effects, asking):
        made = real_job(model, bag, effects, asking)
        return (
            made._replace(work=scheduler.MOST_WORK, cost=scheduler.MOST_WORK) if effects else made
        )

    monkeypatch.setattr(jobs.ScoringJob, "of", job)
    yield started, finish
    finish.set()


def test_work_on_a_thread_gives_the_same_answers(server, monkeypatch):
    patients = [WITH_EFFECTS, unknown(30), {"symptoms": ["gout"]}, 7, {"model": "x"}, PATIENT] * 3

    def answers():
        results = batch(server, patients).json()["results"]
        numbers = [r.get("probability", 0) for r in results]
        numbers += [f.get("effect", 0) for r in results for f in r.get("findings", ())]
        return [(r.get("code"), r.get("unknown")) for r in results], numbers

    words, numbers = answers()
    for module, name in [
        (scheduler, "LIGHT_COST"),
        (network, "STEP_CELLS"),
        (jobs, "SMALL_VOCABULARY"),
    ]:
        monkeypatch.setattr(module, name, 0)
    assert answers() == (words, pytest.approx(numbers, abs=1e-5))


def test_others_are_answered_while_heavy_work_goes_on(serve, endless_effects):
    server, (started, finish) = serve(), endless_effects
    with ThreadPoolExecutor() as pool:
        heavy = pool.submit(server.predict, effects=True)
        assert started.wait(40)
        others = [server.predict(), batch(server, [PATIENT] * 100), batch(server, [unknown(4000)])]
        assert not heavy.done()
        finish.set()
    assert [r.status_code for r in (*others, heavy.result())] == [200] * 4


def test_heavy_work_stops_with_its_caller_and_is_not_logged(serve, endless_effects):
    server, (started, _) = serve(), endless_effects
    body = json.dumps(WITH_EFFECTS).encode()
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body)
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(head + body)
        assert started.wait(40)
    eventually(lambda: server.metric("aminet_http_errors_total", code="caller_left") == 1)
    eventually(lambda: server.metric("aminet_predictions_waiting") == 0)
    assert server.logged_ids() == set()


def test_heavy_work_goes_on_for_a_caller_who_half_closes(serve, endless_effects):
    server, (_, finish) = serve(), endless_effects
    body = json.dumps(WITH_EFFECTS).encode()
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body)
    with socket.create_connection(("127.0.0.1", server.port), timeout=40) as connection:
        connection.sendall(head + body)
        connection.shutdown(socket.SHUT_WR)
        probe = connection.recv(100)
        finish.set()
        with connection.makefile("rb") as rest:
            start, answer = (probe + rest.read()).split(b"\r\n\r\n")
    assert start.startswith(b"HTTP/1.1 200")
    assert server.logged_ids() == {json.loads(answer)["id"]}


def test_a_worker_holds_only_so_much_heavy_work(serve, endless_effects):
    server, (_, finish) = serve(), endless_effects
    with ThreadPoolExecutor(5) as pool:
        five = [pool.submit(server.predict, effects=True) for _ in range(5)]
        shed, light = next(as_completed(five, 40)).result(), server.predict()
        finish.set()
    assert (refusal(shed), light.status_code) == ((503, "overloaded"), 200)
    assert sorted(each.result().status_code for each in five) == [200] * 4 + [503]
    assert server.predict(effects=True).status_code == 200


def test_misspellings_count_as_work_once_each(serve, trial, monkeypatch):
    monkeypatch.setattr(jobs, "SMALL_VOCABULARY", 0)
    monkeypatch.setattr(scheduler, "MOST_WORK", 50 * trial.known_findings * jobs.COMPARISON_WORK)
    server = serve()
    refused = batch(server, [unknown(20, start) for start in (0, 20, 40)])
    assert refusal(refused) == (413, "too_much_work")
    assert "unknown names" in refused.json()["detail"]
    assert server.logged_ids() == set()
    assert batch(server, [unknown(20)] * 3).status_code == 200


def test_long_unknown_names_are_read_off_the_event_loop(server, monkeypatch):
    threads, encode = [], jobs._encode
    monkeypatch.setattr(
        jobs, "_encode", lambda *asked: threads.append(current_thread().name) or encode(*asked)
    )
    for length in (10, 200):
        server.predict(symptoms=["insomnia", *(f"no {n} ".ljust(length, "x") for n in range(5))])
    assert [name.startswith("ThreadPoolExecutor") for name in threads] == [False, True]


def test_huge_lists_of_unknown_names_are_refused_and_not_logged(serve):
    server = serve()
    refused = batch(server, [unknown(4900)] * 41)
    assert refusal(refused) == (413, "too_much_work")
    assert "200,000" in refused.json()["detail"]
    assert server.logged_ids() == set()
    assert len(server.post("/predict", json=unknown(4900)).json()["unknown"]) == 4900


def test_an_answer_has_a_greatest_size(serve, monkeypatch):
    monkeypatch.setattr(scheduler, "MOST_ANSWER_BYTES", 20_000)
    server = serve()
    assert refusal(batch(server, [PATIENT] * 100)) == (413, "too_much_work")
    assert server.logged_ids() == set()
    assert batch(server, [PATIENT] * 5).status_code == 200
    assert batch(serve(max_batch=20_000), [PATIENT] * 100).status_code == 200


@pytest.mark.parametrize(("item", "count"), [("0", 1_100_000), ("[]", 350_000), ("{}", 350_000)])
def test_a_body_of_tiny_values_is_refused_unparsed(server, item, count):
    body = f'{{"patients": [[{",".join([item] * count)}]]}}'
    assert refusal(server.post("/predict/batch", content=body)) == (413, "too_much_work")


def test_work_that_is_queued_when_its_caller_leaves_never_starts():
    ran, finish = [], threading.Event()

    async def main():
        shared, left = scheduler.Scheduler(), asyncio.Event()
        first = asyncio.create_task(shared.run(finish.wait, scheduler.MOST_WORK))
        await asyncio.sleep(0)
        scheduler.disconnection.set(left.wait)
        left.set()
        with pytest.raises(RefusalError, match="caller left"):
            await shared.run(lambda: ran.append("queued"), scheduler.MOST_WORK)
        await asyncio.sleep(0)
        finish.set()
        await first
        left.clear()
        await shared.run(lambda: ran.append("next"), scheduler.MOST_WORK)
        shared.close()

    asyncio.run(main())
    assert ran == ["next"]


def test_huge_records_are_each_answered_after_one_is_refused(server):
    bodies = [text.ljust(body_reader.ALONE_BYTES + 1) for text in ("{", "{}", "[]")]
    with ThreadPoolExecutor() as pool:
        sent = pool.map(lambda body: server.post("/fhir/Patient/$predict", content=body), bodies)
        assert [response.status_code for response in sent] == [422] * 3


def test_running_out_of_memory_is_a_503(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(network.Predictor, "score", lambda *_: bytearray(2**62))
        assert refusal(server.predict()) == (503, "overloaded")
    assert server.predict().status_code == 200


def test_large_answers_share_a_commit_only_up_to_a_size(serve, monkeypatch):
    monkeypatch.setattr(database, "COMMIT_BYTES", 0)
    server = serve()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: server.post("/predict", json=unknown(500)), range(8)))
    assert {answer.json()["id"] for answer in answers} == server.logged_ids()
    assert server.metric("aminet_database_write_seconds_count") == 8
