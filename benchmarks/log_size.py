"""Writing, reading and monitoring, with a hundred thousand and a million logged predictions.

Example:
  python -m benchmarks.log_size DATA/clinical
"""

import argparse
import random
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path

import httpx
import sqlalchemy as sa

from aminet.model.scorer import ONNX_FILE, REPORT_FILE
from aminet.model.store import ModelStore, load_model
from benchmarks.load import Running, service, write_bodies
from benchmarks.measure import print_table
from benchmarks.serving import MODEL, ROUNDS, real_patients
from service.db import ids
from service.db.engine import open_engine, writing
from service.db.tables import predictions
from service.settings import Settings

COPIED = 1000


def _grow(engine: sa.Engine, originals: list[str], size: int) -> list[str]:
    """Copy real rows under earlier ids and other patients, and a fifth with a made-up outcome.

    Returns a sample of the new ids.
    """
    columns, sample = predictions.c, []
    with writing(engine) as connection:
        count = connection.execute(sa.select(sa.func.count(columns.id))).scalar_one()
        for block in range(count // COPIED, size // COPIED):
            prefix = ids.bound(ids.now() - timedelta(hours=2000 - block))
            changed = {
                "as_of": sa.literal(ids.now() - timedelta(days=200), columns.as_of.type),
                "outcome": sa.literal({0: "true", 5: "false"}.get(block % 10), sa.Text),
                "id": sa.literal(prefix) + sa.func.substr(columns.id, len(prefix) + 1),
                "patient_id": columns.patient_id + f"-{block % 100}",
            }
            copies = sa.select(*(changed.get(column.name, column) for column in columns))
            copies = copies.where(columns.id.between(min(originals), max(originals)))
            connection.execute(predictions.insert().from_select(columns.keys(), copies))
            sample.append(prefix + random.choice(originals)[len(prefix) :])
    return sample


def _median_ms(client: httpx.Client, paths: Iterable[str]) -> str:
    times = []
    for path in paths:
        start = time.perf_counter()
        client.get(path).raise_for_status()
        times.append(time.perf_counter() - start)
    return f"{1000 * statistics.median(times):.1f} ms"


def _measure(running: Running, client: httpx.Client, sample: list[str], bodies: Path) -> list[str]:
    some = random.choices(sample, k=200)
    return [
        _median_ms(client, (f"/predictions/{each}" for each in some)),
        _median_ms(client, (f"/predictions?cursor={each}" for each in some)),
        _median_ms(client, (f"/predictions?patient_id=P{n}-7&limit=1" for n in range(200))),
        _median_ms(client, ["/metrics"] * 50),
        f"{running.load('/predict', bodies, connections=32, seconds=4).rate:,.0f}",
    ]


def _with_a_shadow(folder: Path) -> None:
    model, store = load_model(MODEL), ModelStore(folder / "models")
    shutil.copytree(model.folder.parent, folder / "models" / MODEL)
    files = {name: (model.folder / name).read_bytes() for name in (ONNX_FILE, REPORT_FILE)}
    store.publish(model.manifest.model_copy(update={"version": "shadow"}), files, promote=False)
    store.shadow(MODEL, "shadow")


def _sustained(folder: Path, url: str, bodies: Path) -> float:
    """Requests a second, over a whole period of monitoring."""
    with service(folder, url) as running:
        time.sleep(5)  # Past the first report, so that the period holds exactly one.
        period = round(Settings().monitoring_seconds)
        return running.load("/predict", bodies, connections=32, seconds=period).rate


def _cost_of_monitoring(folder: Path, url: str, bodies: Path) -> str:
    """Against a new SQLite log, where there is next to nothing to monitor."""
    _with_a_shadow(folder)
    new, full = [], []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as empty:
            new.append(_sustained(Path(empty), f"sqlite:///{empty}/aminet.db", bodies))
        full.append(_sustained(folder, url, bodies))
    ours, peer = statistics.median(full), statistics.median(new)
    return (
        f"With a million predictions, their outcomes and a shadow: {ours:,.0f} requests/s, "
        f"which is {ours / peer:.0%} of a new log's {peer:,.0f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="The folder of clinical cohorts.")
    parser.add_argument("--postgres", metavar="URL", help="An empty database, in place of SQLite.")
    arguments = parser.parse_args()
    patients, rows = real_patients(arguments.data), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        url = arguments.postgres or f"sqlite:///{folder}/aminet.db"
        bodies = write_bodies(folder / "singles", patients)
        with service(folder, url) as running:
            headers = {"Authorization": running.authorization}
            sent = httpx.post(
                f"{running.url}/predict/batch",
                json={"patients": patients[:COPIED]},
                headers=headers,
            )
        originals = [result["id"] for result in sent.json()["results"]]
        for size in (100_000, 1_000_000):
            engine = open_engine(url)
            sample = _grow(engine, originals, size)
            engine.dispose()
            with service(folder, url) as running:
                headers = {"Authorization": running.authorization}
                with httpx.Client(base_url=running.url, headers=headers) as client:
                    rows.append([f"{size:,}", *_measure(running, client, sample, bodies)])
        header = ("Logged", "Read by id", "A page of 50", "By patient", "A scrape", "Writes/s")
        print_table(header, rows)
        if not arguments.postgres:
            print(f"\n{_cost_of_monitoring(folder, url, bodies)}")


if __name__ == "__main__":
    main()
