"""Starts servers on loopback, and loads them with wrk."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

ROOT = Path(__file__).parents[1]
SCRIPT = Path(__file__).with_name("post.lua")


class Load(NamedTuple):
    rate: float
    median_ms: float
    p99_ms: float
    failures: int


class Running(NamedTuple):
    url: str
    pid: int
    authorization: str = "none"

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024

    def load(self, route: str, bodies: Path, *, connections: int, seconds: int) -> Load:
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "10s"]
        command += ["-s", str(SCRIPT), self.url + route, "--", str(bodies), self.authorization]
        load = Load(**json.loads(subprocess.check_output(command).splitlines()[-1]))
        if load.failures:
            sys.exit(f"{load.failures} requests to {route} failed, so the figures would be false.")
        return load


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def source_at(commit: str, folder: Path) -> Path:
    """That commit's files, to run in place of today's by way of PYTHONPATH."""
    (source := folder / commit).mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
    return source


def write_bodies(path: Path, bodies: Iterable[object]) -> Path:
    path.write_text("".join(json.dumps(body) + "\n" for body in bodies))
    return path


@contextmanager
def started(
    command: Sequence[object], port: int, ready: str, folder: Path, settings: Mapping[str, str]
) -> Iterator[Running]:
    url = f"http://127.0.0.1:{port}"
    with (folder / "server.log").open("ab") as log:
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=environment(settings), stdout=log, stderr=log
        )
    try:
        for _ in range(600):
            if process.poll() is not None:
                sys.exit(f"{command[0]} stopped:\n{(folder / 'server.log').read_text()[-2000:]}")
            with suppress(httpx.TransportError):
                if httpx.get(url + ready, trust_env=False).is_success:
                    break
            time.sleep(0.1)
        yield Running(url, process.pid)
    finally:
        process.terminate()
        process.wait()


def environment(settings: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if "AMINET_" not in name}
    return inherited | {"PYTHONPATH": str(ROOT)} | dict(settings)


@contextmanager
def service(
    folder: Path,
    database_url: str,
    *,
    workers: int = 1,
    source: Path = ROOT,
    models: Path | None = None,
    more_settings: Mapping[str, str] | None = None,
) -> Iterator[Running]:
    """As a hospital runs it: with an API key, and a log line for each request."""
    port, settings = free_port(), {"AMINET_DATABASE_URL": database_url, "PYTHONPATH": str(source)}
    settings |= {"AMINET_MODELS_DIR": str(models)} if models else {}
    settings |= more_settings or {}
    aminet = [sys.executable, "-m", "service"]
    add_key = ["keys", "add", f"load-{time.time_ns()}", "--scope", "predict", "read", "outcomes"]
    key = subprocess.run(
        [*aminet, *add_key, "--rate", "1000000"],
        cwd=folder,
        env=environment(settings),
        capture_output=True,
        text=True,
        check=True,
    ).stdout.strip()
    command = [*aminet, "--port", port, "--workers", workers]
    with started(command, port, "/health/ready", folder, settings) as running:
        time.sleep(2 * (workers - 1))  # The other workers may be a moment behind.
        yield running._replace(authorization=f"Bearer {key}")
