"""Real processes, killed and starved, on both databases."""

import asyncio
import json
import resource
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families

from aminet.origins import Origin
from service.db.database import Database
from service.db.engine import migrated, open_engine, writing
from service.metrics import Metrics
from service.serving.predict import PredictionService
from service.serving.registry import Registry
from service.serving.request import Patient, Submission
from service.settings import Settings
from tests.support.cohorts import PATIENT
from tests.support.server import eventually, plain_client, query


def accepted(responses):
    return {r.json()["id"] for r in responses if r is not None and r.status_code == 200}


def test_every_200_survives_kill_9(spawn, database_url):
    server = spawn(database_url=database_url)
    with server.under_load(16) as responses:
        eventually(lambda: len(responses) > 300)
        server.kill()
    assert len(accepted(responses)) >= 300
    assert accepted(responses) <= server.logged_ids()


@contextmanager
def stalled(server, _=None):
    engine = open_engine(server.database_url)
    with writing(engine) as connection:
        if engine.dialect.name == "postgresql":
            connection.exec_driver_sql("LOCK TABLE predictions")
        yield
    engine.dispose()


def test_no_200_before_the_commit_and_sigterm_finishes_it(spawn, database_url):
    server = spawn(database_url=database_url, database_timeout_seconds=30)

    def has_stopped_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) != 0

    with ThreadPoolExecutor(5) as pool:
        with stalled(server):
            pending = [pool.submit(server.predict) for _ in range(5)]
            eventually(lambda: server.metric("aminet_predictions_waiting") == 5)
            server.process.terminate()
            eventually(has_stopped_listening)
            assert not any(future.done() for future in pending)
        responses = [future.result() for future in pending]
    server.process.wait(30)
    assert len(accepted(responses)) == 5
    assert accepted(responses) == server.logged_ids()


@contextmanager
def full(server, _):
    if server.database_url.startswith("sqlite"):
        if sys.platform != "linux":
            pytest.skip("only Linux can limit the file size of another process")
        unlimited = resource.RLIM_INFINITY
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, unlimited))
        yield
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        return
    # PostgreSQL's own error for a full disk, with the row in its message, as drivers' errors have.
    query(
        server.database_url,
        """CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN RAISE disk_full USING MESSAGE = NEW.request; END $$;
           CREATE TRIGGER no_room BEFORE INSERT ON predictions
           FOR EACH ROW EXECUTE FUNCTION no_room()""",
    )
    yield
    query(server.database_url, "DROP TRIGGER no_room ON predictions")


@contextmanager
def stopped(_, request):
    postgres = request.getfixturevalue("postgres")
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


@pytest.mark.parametrize(
    ("database_url", "outage"),
    [(name, outage) for name in ("sqlite", "postgresql") for outage in (stalled, full)]
    + [("postgresql", stopped)],
    indirect=["database_url"],
)
def test_an_outage_is_a_503_and_ends_by_itself(spawn, database_url, outage, request):
    server = spawn(database_url=database_url, database_timeout_seconds=1)
    responses = [server.predict()]
    with outage(server, request):
        with ThreadPoolExecutor(8) as pool:
            refused = list(pool.map(lambda _: server.predict(patient_id="SECRET"), range(8)))
        assert {(r.status_code, r.headers["retry-after"]) for r in refused} == {(503, "2")}
        eventually(lambda: server.metric("aminet_database_up") == 0)
        assert not server.ready
        assert server.metric("aminet_database_errors_total") > 0
        assert server.get("/health/live").status_code == 200
    eventually(lambda: server.ready)
    responses.append(eventually(lambda: (r := server.predict()).status_code == 200 and r))
    assert accepted(responses) <= server.logged_ids()
    assert query(database_url, "SELECT * FROM predictions WHERE model = ''") == []
    assert "SECRET" not in server.log
    assert "insomnia" not in server.log


def test_while_the_database_stalls_the_queue_is_bounded(serve, database_url):
    server = serve(
        database_url=database_url, max_batch=4, max_waiting=4, database_timeout_seconds=30
    )
    with ThreadPoolExecutor(12) as pool:
        with stalled(server):
            pending = [pool.submit(server.predict) for _ in range(12)]
            eventually(lambda: sum(future.done() for future in pending) == 8)
        codes = sorted(future.result().json().get("code", "") for future in pending)
    assert codes == [""] * 4 + ["overloaded"] * 8


def test_counters_never_fall_with_two_workers_that_read_and_write(spawn):
    server = spawn("--workers", "2")
    counts = []
    with server.under_load(6) as responses:
        while len(responses) < 400:
            counts.append(server.metric("aminet_predictions_total"))
            assert server.get("/predictions", headers={"connection": "close"}).status_code == 200
    assert counts == sorted(counts)
    assert len(accepted(responses)) == len(responses) == server.metric("aminet_predictions_total")
    server.close()
    assert spawn("--workers", "2").metric("aminet_predictions_total") == 0


def test_a_caller_who_hangs_up_harms_no_one(spawn):
    server, body = spawn(), json.dumps(PATIENT).encode()
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body)
    for sent in (body[:10], body):
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(head + sent)
    assert server.predict().status_code == 200
    assert '"level":"error"' not in server.log


def test_workers_end_with_a_killed_parent_and_free_the_port(spawn):
    server = spawn("--workers", "2")
    eventually(lambda: server.log.count("Application startup complete") == 2)

    def port_is_free():
        with suppress(OSError), socket.create_server(("127.0.0.1", server.port)):
            return True

    server.process.kill()
    try:
        eventually(port_is_free)
    finally:
        with suppress(ProcessLookupError):
            server.kill()
    assert server.log.count("parent_died") == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process")
def test_more_idle_connections_than_descriptors_leave_it_healthy(spawn):
    server = spawn(wait=False)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (256, 256))
    server.wait()
    with ExitStack() as idle:
        for _ in range(300):
            idle.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        with plain_client(base_url=server.url) as newcomer:
            assert newcomer.get("/health/ready").status_code == 200
            assert newcomer.post("/predict", json=PATIENT).status_code == 200


@pytest.mark.parametrize("workers", ["1", "2"])
def test_counters_start_at_zero(spawn, workers):
    server = spawn("--workers", workers)

    def counters():
        families = text_string_to_metric_families(server.get("/metrics").text)
        samples = [s for family in families for s in family.samples]
        return {
            (s.name, str(s.labels)): s.value
            for s in samples
            if s.name.startswith("aminet_") and s.name.endswith(("_total", "_count"))
        }

    before = counters()
    server.predict(symptoms=["cough", "gout"], values={"age": 580})
    server.predict(symptoms=["gout"], values={})
    server.predict(model="x")
    risen = {key for key, value in counters().items() if value != before.get(key)}
    risen = {key for key in risen if "/metrics" not in key[1]}
    assert len(risen) >= 10
    assert {key: before.get(key) for key in risen} == dict.fromkeys(risen, 0)


def test_the_use_case_scores_and_logs_with_no_web_application(models, tmp_path):
    settings = Settings(database_url=f"sqlite:///{tmp_path}/aminet.db", models_dir=models)
    submission = Submission.of(Patient(model="trial", **PATIENT), PATIENT, Origin.API)

    async def main():
        metrics = Metrics()
        registry, database = Registry(settings, metrics), Database(settings, metrics)
        registry.refresh()
        service = PredictionService(settings, registry, database, metrics)
        with closing(database), closing(service):
            return await service.predict([submission], caller="job", retry=None)

    with migrated(settings.database_url):
        (answer,) = asyncio.run(main())
    logged = query(settings.database_url, "SELECT id, caller, probability FROM predictions")
    assert logged == [(answer.prediction["id"], "job", answer.prediction["probability"])]
