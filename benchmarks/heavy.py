"""What the heaviest requests cost another caller, in one worker with 1 GiB of address space.

For Linux. It fails if any answer is a 500, or if the other caller is refused or waits a second.

Example:
  python -m benchmarks.heavy
"""

import argparse
import json
import random
import re
import resource
import socket
import ssl
import string
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from aminet.consultation.notes import MOST_NOTE_CHARACTERS
from aminet.findings.encoder import MAX_BAG
from benchmarks.load import Running, service
from benchmarks.measure import cost_of, print_table
from service.api.fhir import CONDITION, EXAMPLE, PERSON

MEMORY_CAP = 2**30
MOST_DELAY_SECONDS = 1
NO_ROOTS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
RANDOM = random.Random(0)


def _word(letters: int) -> str:
    return "".join(RANDOM.choices(string.ascii_lowercase, k=letters))


KNOWN = [f"{_word(7)} {_word(9)}" for _ in range(2000)]


class Heavy(NamedTuple):
    name: str
    body: Callable[[], object]
    route: str = "/predict/batch"
    is_read: bool = True
    crowd: int = 1  # Times the usual number of callers.


def _batch(patients: int, names: Callable[[], list[str]], **more: Any) -> Callable[[], object]:
    return lambda: {
        "patients": [{"model": "wide", "symptoms": names(), **more} for _ in range(patients)]
    }


def _known(count: int) -> Callable[[], list[str]]:
    return lambda: RANDOM.sample(KNOWN, count)


def _misspelt(words: int) -> Callable[[], list[str]]:
    return lambda: [
        KNOWN[0],
        *(" ".join(RANDOM.sample(KNOWN, words))[:-2] + _word(2) for _ in range(20)),
    ]


def _unknown(count: int, letters: int = 3) -> Callable[[], list[str]]:
    triples = islice(product(string.ascii_lowercase, repeat=3), count)
    names = ["".join(triple).ljust(letters, "x") for triple in triples]
    return lambda: [KNOWN[0], *names]


def _note() -> object:
    items = (f"no {RANDOM.choice(KNOWN)[:-1]}, {_word(6)} {n} mg" for n in range(1000))
    return {"text": " or ".join(items)[:MOST_NOTE_CHARACTERS]}


def _record() -> object:
    conditions = [{"resource": CONDITION | {"id": str(n)}} for n in range(40_000)]
    return EXAMPLE | {"entry": [{"resource": PERSON}, *conditions]}


LOADS = [
    Heavy("2 patients of 512 findings, with effects", _batch(2, _known(MAX_BAG), effects=True)),
    Heavy("1,000 patients of 66 findings, with effects", _batch(1000, _known(66), effects=True)),
    Heavy("400 patients of 512 findings", _batch(400, _known(MAX_BAG))),
    Heavy("200 patients of 20 misspelt names", _batch(200, _misspelt(1))),
    Heavy("50 patients of 20 long misspelt names", _batch(50, _misspelt(4))),
    Heavy("40 patients of 4,900 unknown names", _batch(40, _unknown(4900))),
    Heavy("The same, never read", _batch(40, _unknown(4900)), is_read=False),
    Heavy("One patient of 4,900, from a crowd", _batch(1, _unknown(4900)), crowd=100),
    Heavy("6 patients of 4,900 long names, from a crowd", _batch(6, _unknown(4900, 250)), crowd=5),
    Heavy("280 patients of 4,900 unknown names", _batch(280, _unknown(4900))),
    Heavy(
        "1,000 patients of 800 wrong fields",
        lambda: {"patients": [dict.fromkeys(map(str, range(800)), 0)] * 1000},
    ),
    Heavy("A list of 2.7 million empty lists", lambda: {"patients": [[[]] * 2_700_000]}),
    Heavy("A note of 20,000 characters, from a crowd", _note, "/models/wide/mentions", crowd=10),
    Heavy("A FHIR record of 40,000 resources", _record, "/fhir/Patient/$predict?model=diabetes"),
]


def _train_wide_model(folder: Path) -> None:
    """The usual network. What it has learnt does not change what it costs."""
    rows = ({"symptoms": RANDOM.sample(KNOWN, 100), "event": n % 2} for n in range(600))
    (table := folder / "wide.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    options = ["--label", "event", "--name", "wide", "--folds", 0, "--steps", 5]
    cost_of("training.fit", table, *options, "--models-dir", folder / "models")


def _client(running: Running) -> httpx.Client:
    headers = {"Authorization": running.authorization}
    # No TLS is spoken, and loading the root certificates would take each caller a while.
    return httpx.Client(
        base_url=running.url, headers=headers, timeout=900, trust_env=False, verify=NO_ROOTS
    )


def _send(running: Running, route: str, body: bytes) -> Iterator[str]:
    with _client(running) as client:
        yield str(client.post(route, content=body).status_code)


def _send_and_never_read(running: Running, route: str, body: bytes) -> Iterator[str]:
    url = httpx.URL(running.url)
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    head += f"Authorization: {running.authorization}\r\n\r\n"
    with ExitStack() as kept_open:
        for _ in range(12):
            connection = kept_open.enter_context(socket.create_connection((url.host, url.port)))
            connection.sendall(head.encode() + body)
            yield connection.recv(12).decode()[-3:]


def _send_at_once(running: Running, route: str, is_read: bool, bodies: list[bytes]) -> Counter[str]:
    send = _send if is_read else _send_and_never_read
    with ThreadPoolExecutor(len(bodies)) as pool:
        return sum(pool.map(Counter, (send(running, route, body) for body in bodies)), Counter())


def _measure(
    running: Running, load: Heavy, callers: int
) -> tuple[Counter[str], float, float, float]:
    """The heavy callers' statuses and seconds, and the other caller's two longest waits."""
    bodies = [json.dumps(load.body(), separators=(",", ":")).encode() for _ in range(callers)]
    patient = {"model": "wide", "symptoms": [*KNOWN[:10], "a misspelt name"]}
    predict = live = 0.0
    # They have their own process, so that the other caller waits only for the service.
    with _client(running) as other, ProcessPoolExecutor(1) as pool:
        start = time.perf_counter()
        sent = pool.submit(_send_at_once, running, load.route, load.is_read, bodies)
        while not sent.done():
            answer = other.post("/predict", json=patient).raise_for_status()
            predict = max(predict, answer.elapsed.total_seconds())
            live = max(live, other.get("/health/live").raise_for_status().elapsed.total_seconds())
            time.sleep(0.02)
        return sent.result(), time.perf_counter() - start, predict, live


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--callers", type=int, default=4, help="Who send each request at once.")
    parser.add_argument("--only", default="", help="A pattern for the requests' names.")
    parser.add_argument("--folder", type=Path, help="Keeps the trained model for another run.")
    arguments, failed = parser.parse_args(), []

    def rows(running: Running) -> Iterator[list[str]]:
        for load in (each for each in LOADS if re.search(arguments.only, each.name)):
            statuses, seconds, *waits = _measure(running, load, arguments.callers * load.crowd)
            if "500" in statuses or max(waits) >= MOST_DELAY_SECONDS:
                failed.append(load.name)
            answers = ", ".join(f"{n} × {status}" for status, n in sorted(statuses.items()))
            yield [
                load.name,
                answers,
                f"{seconds:.1f} s",
                *(f"{1000 * wait:.0f} ms" for wait in waits),
                f"{running.peak_megabytes():.0f} MB",
            ]

    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.folder or Path(scratch)).mkdir(exist_ok=True)
        if not (folder / "models").exists():
            _train_wide_model(folder)
        with service(folder, f"sqlite:///{scratch}/aminet.db") as running:
            resource.prlimit(running.pid, resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
            header = ("Request", "Answers", "All done", "Slowest /predict", "Slowest /health/live")
            print_table((*header, "Peak memory so far"), rows(running))
    if failed:
        sys.exit(f"A 500, or a wait of a second, beside: {'; '.join(failed)}.")


if __name__ == "__main__":
    main()
