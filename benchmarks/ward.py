"""`training.run` on held-out sepsis stays: live figures beside `score`'s, time, and the log's size.

Examples:
  python -m benchmarks.ward DATA/history
  python -m benchmarks.ward --models MODELS --test FOLDER
"""

import argparse
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks import sepsis
from benchmarks.load import environment, service
from benchmarks.measure import cost_of, print_table
from benchmarks.sepsis import FILES, SNOOZE_HOURS

TIMES = ("hospital_in", "icu_in", "icu_out", "sepsis_onset")
PARTS, CURRENT, ROUNDS = ("month", "cycle"), 1000, 3
HOUR, MONTH = timedelta(hours=1), timedelta(days=30)


def _now() -> datetime:
    return datetime.now(UTC).replace(minute=0, second=0, microsecond=0, tzinfo=None)


def _write(test: Path, stays: pl.DataFrame, end: datetime, folder: Path) -> list[Path]:
    """These stays as an export made at `end` has them, each moved by its `shift`."""
    hours = pl.read_parquet(test / FILES[0]).cast({"patient": pl.Int64})
    hours = hours.join(stays["patient", "shift"], "patient")
    hours = hours.with_columns(pl.col("time").cast(pl.Datetime("us")) + pl.col("shift"))
    folder.mkdir()
    hours.filter(pl.col("time") <= end).drop("shift").write_parquet(folder / FILES[0])
    moved = {name: pl.col(name) + pl.col("shift") for name in TIMES}
    known = {name: pl.when(each <= end).then(each) for name, each in moved.items()}
    stays.with_columns(**known).drop("shift").write_csv(folder / FILES[1])
    return [folder / name for name in FILES]


def _stays(folder: Path) -> pl.DataFrame:
    return pl.read_csv(folder / FILES[1]).with_columns(pl.col(TIMES).str.to_datetime())


@contextmanager
def serving(folder: Path, models: Path) -> Iterator[httpx.Client]:
    folder.mkdir(exist_ok=True)
    with service(folder, f"sqlite:///{folder}/aminet.db", models=models) as running:
        os.environ["AMINET_API_KEY"] = running.authorization.removeprefix("Bearer ")
        headers = {"Authorization": running.authorization}
        with httpx.Client(
            base_url=running.url, headers=headers, timeout=120, trust_env=False
        ) as client:
            yield client


def _log_bytes(folder: Path) -> int:
    with closing(sqlite3.connect(folder / "aminet.db")) as database:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(database.execute(size).fetchone()[0])


def _from_scores(folder: Path) -> dict[str, float]:
    """Counted plainly here, to check the product's own rules."""
    scores = pl.read_csv(folder / "scores.csv", try_parse_dates=True, infer_schema_length=None)
    scores = scores.drop_nulls("probability").with_columns(
        pl.col("prediction_time").dt.replace_time_zone(None)
    )
    onsets = dict(_stays(folder)["patient", "sepsis_onset"].rows())
    last, leads, alerts = dict[int, tuple[datetime, float]](), dict[int, float](), 0
    odds = pl.col("probability") / (1 - pl.col("probability"))
    flagged = scores.filter("flagged").select(
        "subject_id", "prediction_time", "boolean_value", odds
    )
    for patient, as_of, is_true, now in flagged.iter_rows():
        then, seen = last.get(patient, (datetime.min, 0))
        if as_of - then >= SNOOZE_HOURS * HOUR or now >= 2 * seen:
            last[patient], alerts = (as_of, now), alerts + 1
            if is_true:
                leads.setdefault(patient, (onsets[patient] - as_of) / HOUR)
    events = scores["boolean_value"].to_numpy()
    return {
        "records": len(scores),
        "auc": roc_auc_score(events, scores["probability"]),
        "observed_rate": events.mean(),
        "lead_hours": median(leads.values()),
        "alert_rate": 100 * alerts / (len(scores) / 24),
    }


def _performance(client: httpx.Client, after: datetime) -> Any:
    """Of the first report that was begun after that time."""
    for _ in range(120):
        report = client.get("/models/sepsis/monitoring").raise_for_status().json()
        if datetime.fromisoformat(report["computed_at"]) > after:
            return report["performance"]
        time.sleep(1)
    sys.exit("The service made no new monitoring report.")


def month(test: Path, models: Path, folder: Path) -> None:
    stays = _stays(test)
    start = stays["icu_in"].sort()[len(stays) // 2]
    stays = stays.filter(pl.col("icu_in") >= start, pl.col("icu_out") <= start + MONTH)
    end = _now() - 13 * HOUR  # So that every horizon has passed.
    files = _write(test, stays.with_columns(shift=end - start - MONTH), end, folder)
    own = ("sepsis", *files, "--models-dir", models)
    cost_of("training.score", *own, "--out", folder / "scores.csv")
    with serving(folder, models) as client:
        before = _log_bytes(folder)
        # The ward has emptied by the month's end, so its last events are old.
        flags = (
            "--timezone",
            "UTC",
            "--url",
            client.base_url,
            "--since",
            end - MONTH,
            "--stale-hours",
            96,
        )
        first, again = (cost_of("training.run", *own, *flags) for _ in range(2))
        grown = _log_bytes(folder) - before
        live = _performance(client, datetime.now(UTC))
    settings = {"AMINET_MODELS_DIR": str(models)}
    settings["AMINET_DATABASE_URL"] = f"sqlite:///{folder}/aminet.db"
    export = [sys.executable, "-m", "service", "export", "sepsis", "--out", "export.jsonl"]
    subprocess.run(export, cwd=folder, env=environment(settings), check=True, capture_output=True)
    exported = pl.read_ndjson(folder / "export.jsonl", schema={"outcome": pl.Boolean})["outcome"]

    expected = _from_scores(folder)
    rows = [(name, expected[name], live[name]) for name in expected]
    rows += [("Lines of the export", expected["records"], len(exported))]
    rows += [("Their event rate", expected["observed_rate"], exported.mean())]
    shown = ((name, *(f"{each:.6g}" for each in figures)) for name, *figures in rows)
    print_table([f"{len(stays):,} stays", "From `score`", "Live"], shown)
    print(
        f"\nThe month took {first.seconds:.1f} s, and {again.seconds:.1f} s again. The log grew by "
        f"{grown / expected['records']:,.0f} bytes for each prediction, with its outcome."
    )
    if not all(np.isclose(ours, theirs, rtol=1e-3) for _, ours, theirs in rows):
        sys.exit("The live figures differ from those of `score`.")


def cycle(test: Path, models: Path, folder: Path) -> None:
    """Each stay is moved so that a random hour of it, before any onset, is now."""
    stays, now = _stays(test), _now()
    at_risk = (pl.min_horizontal("icu_out", "sepsis_onset") - pl.col("icu_in")).dt.total_hours()
    stays = stays.filter(at_risk > 2).head(CURRENT)
    shares = pl.Series(np.random.default_rng(0).random(len(stays)))
    hour = pl.duration(hours=1 + ((at_risk - 2) * shares).cast(pl.Int64))
    files = _write(test, stays.with_columns(shift=now - pl.col("icu_in") - hour), now, folder)
    own = ("sepsis", *files, "--models-dir", models)
    scored, ran = [], []
    for turn in range(ROUNDS):
        scored.append(cost_of("training.score", *own, "--out", folder / "scores.csv").seconds)
        with serving(folder / f"turn-{turn}", models) as client:
            flags = ("--url", client.base_url, "--as-of", now.isoformat())
            ran.append(cost_of("training.run", *own, *flags).seconds)
            listed = client.get("/models/sepsis/worklist").json()["total"]
    hours = len(pl.read_csv(folder / "scores.csv", infer_schema=False))
    print_table(
        [f"{len(stays):,} current patients", "Predictions", f"Median of {ROUNDS}"],
        [
            ("`score`", f"{hours:,}", f"{median(scored):.1f} s"),
            ("One cycle of `run`", f"{listed:,}", f"{median(ran):.1f} s"),
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?", help="The folder of histories, to fit on.")
    parser.add_argument("--models", type=Path, help="Or a models folder that has `sepsis`,")
    parser.add_argument("--test", type=Path, help="and the folder of its held-out stays.")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    if not (arguments.data or (arguments.models and arguments.test)):
        parser.error("Give the folder of histories, or both --models and --test.")
    with tempfile.TemporaryDirectory() as scratch:
        folder, models, test = Path(scratch), arguments.models, arguments.test
        if arguments.data:
            train, test = sepsis.split(arguments.data, folder, tune=False)
            sepsis.fit(train)
            models = folder / "models"
        for part in (month, cycle):
            if part.__name__ in arguments.parts:
                part(test, models.resolve(), folder / part.__name__)


if __name__ == "__main__":
    main()
