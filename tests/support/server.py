"""The real service, on loopback."""

import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from unittest import mock

import httpx
import sqlalchemy as sa
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from service.api.connections import Connection
from service.app import create_app
from service.db.engine import migrated, open_engine
from service.settings import load_settings
from tests.support.cohorts import PATIENT
from tests.support.commands import run_module, run_process

# Otherwise each client would load every root certificate.
_NO_ROOTS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
# Each pytest worker's own, below the ephemeral range: nothing takes one while its server starts.
PORTS_EACH = 500
_FIRST_PORT = 20_000 + PORTS_EACH * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
_PORTS = cycle(range(_FIRST_PORT, _FIRST_PORT + PORTS_EACH))


def plain_client(**options):
    return httpx.Client(timeout=60, trust_env=False, verify=_NO_ROOTS, **options)


def free_port():
    for port in islice(_PORTS, PORTS_EACH):
        with socket.socket() as listener, suppress(OSError):
            listener.bind(("127.0.0.1", port))
            return port
    raise OSError("None of this worker's ports is free.")


def eventually(check, seconds=40):
    """The first true result of `check`. The limit only stops a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def query(url, statement):
    engine = open_engine(url)
    try:
        with engine.begin() as connection:
            result = connection.execute(sa.text(statement))
            return result.all() if result.returns_rows else None
    finally:
        engine.dispose()


class Server:
    """What a test does with a running service, however it was started."""

    def __init__(self, folder, environment=None, **settings):
        self.folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        settings = {"database_url": f"sqlite:///{folder}/aminet.db"} | settings
        self.database_url = settings["database_url"]
        own = {f"AMINET_{k.upper()}": str(v) for k, v in settings.items() if v is not None}
        self.environment = own | (environment or {})
        self.client = plain_client(base_url=self.url)
        self.get, self.post = self.client.get, self.client.post

    def wait(self):
        def is_live():
            self.check_running()
            with suppress(httpx.TransportError):
                return self.get("/health/live").is_success

        eventually(is_live)
        return self

    @property
    def ready(self):
        return self.get("/health/ready").status_code == 200

    def predict(self, headers=None, **fields):
        return self.post("/predict", json=PATIENT | fields, headers=headers)

    def metric(self, name, **labels):
        # A new connection each time, so that any worker may answer.
        text = self.get("/metrics", headers={"connection": "close"}).text
        samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def command(self, *arguments, check=True):
        result = self.run(arguments)
        assert (result.returncode == 0) == check, result.stderr
        return (result.stdout if check else result.stderr).strip()

    def run(self, arguments):
        return run_module("service", arguments, self.folder, self.environment)

    def key(self, name, *scopes_and_flags):
        secret = self.command("keys", "add", name, "--scope", *scopes_and_flags)
        return {"Authorization": f"Bearer {secret}"}

    def logged_ids(self):
        return {row[0] for row in query(self.database_url, "SELECT id FROM predictions")}

    @contextmanager
    def under_load(self, clients=8, most=3000, *, keyed=False):
        """Yields the responses as they come, while clients send until the block or server ends."""
        responses, stop = [], threading.Event()

        def send():
            with plain_client(base_url=self.url) as client:
                for _ in range(most):
                    key = {"Idempotency-Key": uuid.uuid4().hex} if keyed else None
                    try:
                        responses.append(client.post("/predict", json=PATIENT, headers=key))
                    except httpx.TransportError:
                        responses.append(None)
                        return
                    if stop.wait(0.002):
                        return

        threads = [threading.Thread(target=send) for _ in range(clients)]
        for thread in threads:
            thread.start()
        try:
            yield responses
        finally:
            stop.set()
            for thread in threads:
                thread.join()


class ServerThread(Server):
    """In the tests' own process, which saves seconds. Its log cannot be read."""

    def __init__(self, folder, **settings):
        super().__init__(folder, log_level="error", **settings)
        with mock.patch.dict(os.environ, self.environment):
            loaded = load_settings()
        with migrated(loaded.database_url):
            config = uvicorn.Config(
                create_app(loaded), port=self.port, http=Connection, ws="none", log_config=None
            )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run)
        self._thread.start()

    def check_running(self):
        assert self._thread.is_alive()

    def close(self):
        self.client.close()
        self._server.should_exit = True
        self._thread.join()


class ServerProcess(Server):
    """As `aminet serve` runs: for signals, workers, logs and packaging."""

    def __init__(self, folder, *arguments, **settings):
        super().__init__(folder, **settings)
        self._log = folder / f"server-{self.port}.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "service", "--port", str(self.port), *arguments],
                cwd=folder,
                env=os.environ | self.environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def log(self):
        return self._log.read_text()

    def check_running(self):
        assert self.process.poll() is None, self.log

    def run(self, arguments):
        if "PYTHONPATH" not in self.environment:
            return super().run(arguments)
        return run_process("service", arguments, self.folder, self.environment)

    def close(self):
        self.client.close()
        if self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
