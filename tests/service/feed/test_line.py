"""The listener as a process, with a client that is not ours."""

import asyncio
import sqlite3
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from service.feed import listener
from service.feed.files import blocks_in
from service.feed.reading import Reader
from service.feed.segments import MAX_BYTES
from tests.support.commands import run_module
from tests.support.feed import Line, adt, events_in, message, obx, oru, stamp
from tests.support.postgres import Postgres
from tests.support.server import eventually


def exchange(connection, sent):
    connection.sendall(sent)
    return connection.recv(4096)


def framed(text):
    return b"\x0b" + text.encode() + b"\x1c\r"


def test_every_message_is_answered_and_none_blocks_the_line(serve, public_data, tmp_path):
    server = serve()
    shared = [b for f in sorted((public_data / "hl7").rglob("*.hl7")) for _, b in blocks_in(f)]
    bad = {
        "It does not start with": "SECRET",
        "no PID-3": adt("A01", 0, person={3: "", 5: "SECRET"}),
        "in OBR-7": oru(1, 80).replace(stamp(0), "SECRET"),
        "no PV1": message("ADT^A01", 0),
        "a block of its own": adt("A01", 0) + adt("A01", 1),
        "200,000 parts": oru(1, "~" * 300_000),
        "16 MiB": oru(1, "SECRET" * (MAX_BYTES // 5)),
    }
    with Line(tmp_path, server.database_url, "--timezone", "UTC") as line:
        answers = line.send(*shared)
        assert [each[:2] for each in answers] == [["MSA", "AA"]] * 1026
        assert [each[2] for each in answers] == [b.split(b"|")[9].decode() for b in shared]
        with line.connect() as connection:
            for words, sent in bad.items():
                answer = exchange(connection, framed(sent)).decode()
                control_id = [*sent.split("|")[9:10], ""][0]
                assert (f"MSA|AE|{control_id}|" in answer, words in answer) == (True, True), answer
            report = message(
                "ORU^R01", 1, obx("^^^^" + "A" * 5_000_000, kind="ED"), obx(r"\ZSECRET\1")
            )
            connection.sendall(b"\n" + (block := framed(report))[:9])
            assert b"MSA|AA|" in exchange(connection, block[9:])
    assert (line.process.returncode, "SECRET" in line.log) == (0, False)
    eventually(lambda: server.metric("aminet_feed_messages_total") == 1026 + len(bad) + 1)
    assert server.metric("aminet_feed_messages_total", outcome="unused") == 3
    assert server.metric("aminet_feed_last_timestamp_seconds", stream="results", outcome="kept")
    health = server.get("/monitoring").text
    assert ("results: unreadable time" in health, '"refusing"' in health) == (True, True)


@contextmanager
def away(url, cluster):
    if cluster:
        cluster.stop()
        yield
        cluster.start()
    else:
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as other:
            other.execute("BEGIN IMMEDIATE")
            yield


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_kill_and_an_outage_lose_nothing_that_was_acknowledged(kind, tmp_path):
    waiting, acknowledged = [oru(n, n + 1, taken=n) for n in range(400)], []

    def send():
        for answer in line.send(*waiting):
            assert answer[1] == "AA"
            acknowledged.append(waiting.pop(0))

    def check():
        assert set(events_in(url)["number"]) >= set(range(1, len(acknowledged) + 1))

    with ExitStack() as stack:
        cluster = stack.enter_context(Postgres.running()) if kind == "postgresql" else None
        url = cluster.new_database() if cluster else f"sqlite:///{tmp_path}/aminet.db"
        line = Line(tmp_path, url, "--timezone", "UTC")
        with line:
            acknowledged += [waiting.pop(0) for _ in line.send(*waiting[:50])]
            (sender := threading.Thread(target=send)).start()
            sender.join(0.1)
            line.process.kill()
            sender.join()
        check()
        waiting += [oru(n, n + 1, taken=n) for n in range(400, 420)]
        with line:
            acknowledged += [waiting.pop(0) for _ in line.send(*waiting[:10])]
            with away(url, cluster):
                assert line.send(waiting[0]) == []
            check()
            eventually(lambda: send() or not waiting)
        assert events_in(url)["number"].to_list() == list(range(1, 421))


def test_only_allowed_senders_and_only_so_many(tmp_path):
    url = f"sqlite:///{tmp_path}/aminet.db"
    open_to_all = run_module("service", ["feed", "--host", "0.0.0.0"], tmp_path)
    assert "--allow" in open_to_all.stderr
    with Line(tmp_path, url, "--allow", "127.0.0.2") as line:
        assert line.send(adt("A01", 0)) == []
        assert "not_allowed" in line.log
    with Line(tmp_path, url, "--allow", "127.0.0.0/8") as line, ExitStack() as others:
        for _ in range(listener.MAX_CONNECTIONS):
            assert exchange(others.enter_context(line.connect()), framed(message("SIU^S12", 0)))
        assert line.send(adt("A01", 0)) == []
        others.close()
        eventually(lambda: line.send(adt("A01", 0)))


def test_an_idle_connection_is_closed(monkeypatch):
    monkeypatch.setattr(listener, "IDLE_SECONDS", 0.05)

    async def wait():
        converse = listener.Listener(None, Reader(), [])._converse
        async with await asyncio.start_server(converse, "127.0.0.1", 0) as server:
            stream, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            with closing(writer):
                writer.write(b"\x0bMSH|")
                return await asyncio.wait_for(stream.read(), 30)

    assert asyncio.run(wait()) == b""


def test_tls_with_a_certificate_on_both_sides(tmp_path):
    pem, url = tmp_path / "both.pem", f"sqlite:///{tmp_path}/aminet.db"
    make = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    )
    subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.create_default_context(cafile=pem)

    def answer():
        with (
            suppress(OSError),
            context.wrap_socket(line.connect(), server_hostname="localhost") as it,
        ):
            return exchange(it, framed(adt("A01", 0)))

    with Line(tmp_path, url, "--tls-cert", str(pem), "--tls-ca", str(pem)) as line:
        assert (line.send(adt("A01", 0)), answer() or None) == ([], None)
        context.load_cert_chain(pem)
        assert b"MSA|AA|" in answer()
