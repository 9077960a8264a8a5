"""How fast `aminet feed` takes messages, and how long a cycle takes on a month of them.

Example:
  python -m benchmarks.feed --postgres postgresql://me@127.0.0.1/empty
"""

import argparse
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
from hl7.client import MLLPClient

from aminet.model.store import bundled, store_of
from aminet.time import wall_of
from benchmarks.load import ROOT, environment, free_port, service
from benchmarks.measure import cost_of, print_table
from training.address import Address
from training.cli.client import connect
from training.running.cycle import run_cycle
from training.running.due import Period
from training.running.log import RunLog
from training.sources.synthetic import FIRST_DAY, make_ward
from training.sources.synthetic_feed import ward_messages

MODEL, PATIENTS, SENT, CYCLES = "ward-deterioration", 11_500, 10_000, 12
MONTH = timedelta(days=30)
ALIASES = {"ADMISSION//I": "ADMITTED", "DISCHARGE//*": "LEFT"}


def month() -> list[str]:
    """The made-up ward, with every first admission moved into its first month."""
    signs, stays = (pl.DataFrame(rows) for rows in make_ward(PATIENTS, 0))
    first = pl.col("admitted").str.to_datetime().min()
    shifts = stays.group_by("patient").agg(shift=(first - FIRST_DAY).dt.total_days() // 30 * MONTH)

    def moved(rows: pl.DataFrame, *names: str) -> list[dict[str, str]]:
        times = pl.col(*names).str.to_datetime("%FT%T", strict=False) - pl.col("shift")
        return rows.join(shifts, "patient").with_columns(times.dt.to_string("%FT%T")).to_dicts()

    told = ward_messages(moved(signs, "time"), moved(stays, "admitted", "left", "deteriorated"))
    return [each for each in told if each.split("|")[6] < f"{FIRST_DAY + MONTH:%Y%m%d}"]


def megabytes(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


@contextmanager
def listening(url: str, *command: str) -> Iterator[tuple[int, int]]:
    """Its port and its process."""
    port, settings = free_port(), environment({"AMINET_DATABASE_URL": url})
    with subprocess.Popen([sys.executable, "-m", *command, str(port)], env=settings) as process:
        while process.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.1)
        try:
            yield port, process.pid
        finally:
            process.terminate()


def intake(messages: Sequence[str], url: str, *command: str) -> list[str]:
    with listening(url, *command) as (port, pid), MLLPClient("127.0.0.1", port) as client:
        started, memory = time.perf_counter(), []
        for number, message in enumerate(messages, start=1):
            if b"MSA|AA|" not in client.send_message(message):
                sys.exit("A message was not accepted.")
            if number in (len(messages) // 10, len(messages)):
                memory.append(f"{megabytes(pid):.0f} MB")
        return [f"{len(messages) / (time.perf_counter() - started):,.0f}", *memory]


def cycles(url: str, folder: Path) -> list[str]:
    """A quarter of an hour apart, in one process. The first scores every patient."""
    seconds, memory, store = [], [], store_of(MODEL, bundled("models"))
    with service(folder, url) as running:
        os.environ["AMINET_API_KEY"] = running.authorization.removeprefix("Bearer ")
        with connect(running.url) as client:
            for number in range(CYCLES):
                now: datetime = FIRST_DAY + MONTH - timedelta(minutes=15 * (CYCLES - number))
                period, started = Period(None, wall_of(now), True), time.perf_counter()
                log, given = RunLog(client, MODEL, "", 1), {"aliases": ALIASES}
                done = run_cycle(log, store, None, [Address(url)], given, period)
                if done.problem:
                    sys.exit(done.problem)
                seconds.append(time.perf_counter() - started)
                memory.append(megabytes(os.getpid()))
    current = re.findall(r"([\d,]+) current", done.summary)[0]
    return [
        current,
        f"{seconds[0]:.1f} s",
        f"{max(seconds[1:]):.1f} s",
        *(f"{memory[n]:,.0f} MB" for n in (3, -1)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--postgres", metavar="URL", help="An empty database, to measure too.")
    arguments, messages = parser.parse_args(), month()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        urls = {"SQLite": f"sqlite:///{folder}/aminet.db", "PostgreSQL": arguments.postgres}
        urls = {name: url for name, url in urls.items() if url}
        (folder / "month.hl7").write_bytes("".join(messages[:-SENT]).encode())
        last, feed = messages[-SENT:], ("service", "feed", "--timezone", "UTC")
        rates = [
            ["The library's bare listener", *intake(last, "", "benchmarks.peers.bare_listener")]
        ]
        for name, url in urls.items():
            os.environ["AMINET_DATABASE_URL"] = url
            cost = cost_of(*feed, folder / "month.hl7", source=ROOT)
            print(f"{name} loaded {len(messages) - SENT:,} messages in {cost.seconds:.0f} s.")
            rates.append([name, *intake(last, url, *feed, "--port")])
        print_table(["One sender", "Messages a second", "After 1,000", f"After {SENT:,}"], rates)
        del messages
        print_table(
            [
                "A month kept",
                "Current",
                "First cycle",
                "Slowest other",
                "After 4",
                f"After {CYCLES}",
            ],
            ([name, *cycles(url, folder)] for name, url in urls.items()),
        )


if __name__ == "__main__":
    main()
