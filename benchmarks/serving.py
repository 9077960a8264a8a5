"""The service, with its log on, against MLServer and an empty FastAPI route.

MLServer needs a virtual environment of its own; docs/benchmarks.md has the command.

Example:
  python -m benchmarks.serving DATA/clinical --mlserver /tmp/mlserver/bin/mlserver
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from aminet.model.scorer import ONNX_FILE, Model
from aminet.model.store import load_model
from benchmarks.cohorts import studies
from benchmarks.load import Running, free_port, service, started, write_bodies
from benchmarks.measure import print_table

MODEL = "schizophrenia-relapse"
ROUNDS = 11


def real_patients(data: Path) -> list[dict[str, Any]]:
    table = studies(data)["relapse"].read().table
    return [
        {"model": MODEL, "patient_id": f"P{row}"}
        | {"symptoms": [name for name, _, cell in table.statements_of(row) if cell == "1"]}
        for row in range(len(table))
    ]


def _as_tensors(model: Model, patient: dict[str, Any]) -> dict[str, Any]:
    tokens, fractions, *_ = zip(*model.encoder.encode(patient).instances, strict=True)
    inputs = (("tokens", "INT64", tokens), ("fractions", "FP32", fractions))
    return {
        "inputs": [
            {"name": name, "datatype": kind, "shape": [1, len(data)], "data": data}
            for name, kind, data in inputs
        ]
    }


@contextmanager
def _mlserver(program: Path, model: Model, folder: Path) -> Iterator[Running]:
    """In its fastest setting for a small model: no worker pool, batching or access log."""
    ports = {name: free_port() for name in ("http_port", "grpc_port", "metrics_port")}
    server = {"host": "127.0.0.1", "debug": False, "parallel_workers": 0, **ports}
    runtime = {"name": "net", "implementation": "benchmarks.peers.mlserver_model.OnnxModel"}
    parameters = {"uri": str((model.folder / ONNX_FILE).resolve())}
    (folder / "settings.json").write_text(json.dumps(server))
    (folder / "model-settings.json").write_text(json.dumps(runtime | {"parameters": parameters}))
    command = [program.resolve(), "start", folder]
    with started(command, ports["http_port"], "/v2/models/net/ready", folder, {}) as running:
        yield running


@contextmanager
def _empty_route(folder: Path) -> Iterator[Running]:
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "benchmarks.peers.empty_route:app"]
    with started(
        [*command, "--port", port, "--no-access-log"], port, "/docs", folder, {}
    ) as running:
        yield running


def _compare(targets: dict[str, tuple[Running, str, Path]], seconds: int) -> dict[str, Any]:
    """Servers take turns, so that a slow minute on the machine falls on all of them."""
    busy: dict[str, list[Any]] = {name: [] for name in targets}
    alone: dict[str, list[Any]] = {name: [] for name in targets}
    for _ in range(ROUNDS):
        for name, (running, route, bodies) in targets.items():
            alone[name].append(running.load(route, bodies, connections=1, seconds=1).median_ms)
            busy[name].append(running.load(route, bodies, connections=32, seconds=seconds).rate)
    return {n: (statistics.median(busy[n]), statistics.median(alone[n])) for n in targets}


def _gain_of_batches(running: Running, singles: Path, hundreds: Path, seconds: int) -> float:
    return statistics.median(
        100
        * running.load("/predict/batch", hundreds, connections=4, seconds=seconds).rate
        / running.load("/predict", singles, connections=32, seconds=seconds).rate
        for _ in range(ROUNDS)
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="The folder of clinical cohorts.")
    parser.add_argument("--mlserver", type=Path, required=True, help="The mlserver program.")
    parser.add_argument("--postgres", metavar="URL", help="A scratch database, on this machine.")
    parser.add_argument("--seconds", type=int, default=2, help="Of each load, in each round.")
    arguments = parser.parse_args()
    model, patients, seconds = load_model(MODEL), real_patients(arguments.data), arguments.seconds
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as servers:
        folder, start = Path(scratch), servers.enter_context
        singles = write_bodies(folder / "singles", patients)
        tensors = write_bodies(folder / "tensors", (_as_tensors(model, p) for p in patients))
        hundreds, thousands = (
            write_bodies(
                folder / str(n), ({"patients": patients[i : i + n]} for i in range(0, 3000, n))
            )
            for n in (100, 1000)
        )
        databases = {"SQLite": f"sqlite:///{folder}/aminet.db", "PostgreSQL": arguments.postgres}
        ours = {
            f"aminet, {name}, {label}": start(service(folder, url, workers=workers))
            for name, url in databases.items()
            for workers, label in ((1, "one worker"), (2, "two workers"))
            if url
        }
        peer = start(_mlserver(arguments.mlserver, model, folder))
        targets = {name: (running, "/predict", singles) for name, running in ours.items()} | {
            "MLServer, no log": (peer, "/v2/models/net/infer", tensors),
            "Empty FastAPI route": (start(_empty_route(folder)), "/predict", singles),
        }
        results = _compare(targets, seconds)
        one = ours["aminet, SQLite, one worker"]
        memory = one.peak_megabytes(), peer.peak_megabytes()
        gain = _gain_of_batches(one, singles, hundreds, seconds)
        with ThreadPoolExecutor() as pool:
            large = pool.submit(
                one.load, "/predict/batch", thousands, connections=1, seconds=seconds
            )
            beside = one.load("/predict", singles, connections=1, seconds=seconds)
        batch_ms, batch_memory = large.result().median_ms, one.peak_megabytes()

    rows = [(name, f"{rate:,.0f}", f"{ms:.2f} ms") for name, (rate, ms) in results.items()]
    print_table(("Server", "Requests/s, 32 connections", "Median, one client"), rows)
    (rate, ms), *_, (peer_rate, peer_ms), (ceiling, _) = results.values()
    ratios = [
        ("Requests/s, against MLServer", f"{rate / peer_rate:.2f}×"),
        ("Requests/s, against the empty route", f"{rate / ceiling:.2f}×"),
        ("Median latency, against MLServer", f"{ms / peer_ms:.2f}×"),
        ("Peak memory", "{:.0f} MB (MLServer {:.0f} MB)".format(*memory)),
        ("Patients/s in batches of 100, against singly", f"{gain:.2f}×"),
    ]
    print_table(("One worker, SQLite", "Measured"), ratios)
    print(
        f"\nBeside batches of 1,000 ({batch_ms:.0f} ms each), a single request takes "
        f"{beside.median_ms:.1f} ms, and {beside.p99_ms:.0f} ms at the 99th percentile. "
        f"Memory peaks at {batch_memory:.0f} MB."
    )


if __name__ == "__main__":
    main()
