"""Whether `training.run` tells a faulty export from a quiet ward, and how soon.

Example:
  python -m benchmarks.silences DATA/history
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import polars as pl

from aminet.errors import AminetError
from aminet.model.store import ModelStore
from aminet.time import instant
from benchmarks import sepsis
from benchmarks.measure import cost_of, print_table
from benchmarks.ward import TIMES, serving
from training.running.cycle import run_cycle
from training.running.due import Period
from training.running.log import RunLog
from training.sources.synthetic import make_ward

START, MINUTE, HOUR, DAY = datetime(2025, 3, 3), *(timedelta(minutes=n) for n in (1, 60, 1440))
KEPT_DAYS, PLANTED = 15, 8
TIME = pl.col("time")
READMISSION = """
look_back_days = 30
horizon_days = 30
events."*hours.parquet" = { subject_id = "patient", time = "time", wide = true }
events."*stays.csv" = { subject_id = "patient", times = { IN = "icu_in", OUT = "icu_out" } }
stay = { start = "IN", end = "OUT" }
index = { at = "end" }
outcome = { codes = "IN", until = 2025-06-29 }
"""


class Records(NamedTuple):
    hours: pl.DataFrame
    stays: pl.DataFrame

    def until(self, end: datetime) -> "Records":
        times = pl.col(name for name in TIMES if name in self.stays)
        stays = self.stays.filter(pl.col("icu_in") <= end)
        return Records(
            self.hours.filter(end >= TIME), stays.with_columns(pl.when(times <= end).then(times))
        )

    def write(self, folder: Path) -> list[Path]:
        folder.mkdir(exist_ok=True)
        self.hours.write_parquet(folder / sepsis.FILES[0])
        self.stays.write_csv(folder / sepsis.FILES[1])
        return [folder / name for name in sepsis.FILES]


# From the records as they are now, and as they were when the fault began.
Fault = Callable[[Records, Records], Records]
FAULTS: dict[str, Fault] = {
    "The export freezes": lambda _, then: then,
    "Results freeze": lambda now, then: now._replace(hours=then.hours),
    "Results are emptied": lambda now, _: now._replace(hours=now.hours.clear()),
    "Heart rate goes blank": lambda now, then: now._replace(
        hours=now.hours.with_columns(pl.when(then.hours["time"].max() >= TIME).then("HR"))
    ),
    "Stays are cut in half": lambda now, _: now._replace(stays=now.stays.gather_every(2)),
    "Stays freeze": lambda now, then: now._replace(stays=then.stays),
}


def ward_of(source: Path, patients: int, days: int, *, sleeps: bool = False) -> Records:
    """Stays moved by whole hours, so that about so many `patients` are in at once. Where the ward
    `sleeps`, only 02:00 is charted between 22:00 and 06:00."""
    stays = pl.read_csv(source / sepsis.FILES[1], try_parse_dates=True)
    hours = 24 * (days + KEPT_DAYS)
    lengths = (stays["icu_out"] - stays["icu_in"]).dt.total_hours()
    stays = stays.filter(lengths.cum_sum() < patients * hours)
    starts = pl.Series(np.random.default_rng(0).integers(hours, size=len(stays)))
    shift = START - KEPT_DAYS * DAY + pl.duration(hours=pl.lit(starts)) - pl.col("icu_in")
    stays = stays.with_columns(pl.col(TIMES) + shift, shift=shift)
    charted = pl.read_parquet(source / sepsis.FILES[0]).cast({"patient": pl.Int64})
    charted = charted.join(stays["patient", "shift"], "patient").with_columns(
        TIME + pl.col("shift")
    )
    is_awake = TIME.dt.hour().is_between(6, 22) | (TIME.dt.hour() == 2) | (not sleeps)
    return Records(charted.filter(is_awake).drop("shift"), stays.drop("shift"))


def weekdays_only() -> Records:
    """A made-up hospital that admits and discharges nobody at the weekend."""
    signs, stays = (pl.DataFrame(rows) for rows in make_ward(3000, 0))
    stays = stays.select("patient", icu_in="admitted", icu_out="left")
    ends = pl.col("icu_in", "icu_out")
    stays = stays.with_columns(ends.str.to_datetime()).filter(
        pl.all_horizontal(ends.dt.weekday() < 6)
    )
    signs = signs.select("patient", TIME.str.to_datetime(), HR="Heart rate").join(stays, "patient")
    signs = signs.filter(TIME.is_between("icu_in", "icu_out")).drop("icu_in", "icu_out")
    return Records(signs, stays)


class Cycle(NamedTuple):
    problem: str | None
    rows: int
    stale: int


@contextmanager
def running(
    train: Records, study: Path, kept: timedelta
) -> Iterator[Callable[[Records, datetime], Cycle]]:
    """Only the pace matters here, so the network is hardly trained."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, models = Path(scratch), Path(scratch, "models")
        quick = ("--name", "m", "--folds", 0, "--steps", 5, "--threshold", "youden")
        cost_of(
            "training.fit",
            *train.write(folder / "train"),
            "--config",
            study,
            *quick,
            "--models-dir",
            models,
        )
        with serving(folder, models) as client:

            def cycle(records: Records, now: datetime) -> Cycle:
                stays = records.stays.remove(pl.col("icu_out") < now - kept)
                recent = Records(records.hours.filter(now - kept < TIME), stays)
                files, as_of = recent.write(folder / "export"), instant(now.replace(tzinfo=UTC))
                log, period = RunLog(client, "m", "", None), Period(as_of - 1, as_of, True)
                try:
                    done = run_cycle(log, ModelStore(models), None, files, {"as_of": now}, period)
                except AminetError as error:
                    return Cycle(str(error), 0, 0)
                listed = client.get("/models/m/worklist", params={"as_of": f"{now}"}).json()
                stale = sum(row["stale"] for row in listed["patients"])
                return Cycle(done.problem, len(listed["patients"]), stale)

            yield cycle


def replay(
    train: Records,
    live: Records,
    study: Path,
    times: Sequence[datetime],
    faults: dict[str, timedelta],
    kept: timedelta = KEPT_DAYS * DAY,
) -> tuple[list[str], list[list[str]]]:
    """Unharmed cycles at the `times`. Before some, a fault runs until it is noticed, in cycles of
    its own length, 12 at most."""
    random, delays = np.random.default_rng(1), {name: list[timedelta | None]() for name in faults}
    planted = dict(zip(random.permutation(len(times)).tolist(), [*faults] * PLANTED, strict=False))
    unharmed, clock = [], times[0]
    with running(train, study, kept) as cycle:
        for number, now in enumerate(times):
            unharmed.append(cycle(live.until(clock := max(now, clock)), clock))
            if name := planted.get(number):
                began, found = clock + random.random() * faults[name], None
                for step in count(1):
                    clock += faults[name]
                    if cycle(FAULTS[name](live.until(clock), live.until(began)), clock).problem:
                        found = clock - began
                    if found or step == 12:
                        break
                delays[name].append(found)
    _, rows, stale = zip(*unharmed, strict=True)
    false = [cycle.problem for cycle in unharmed if cycle.problem]
    print(*false, sep="\n")
    summary = [
        f"{sum(rows) / len(rows):.0f}",
        f"{len(false)} of {len(times)}",
        f"{sum(stale) / sum(rows):.1%}",
    ]
    return summary, [
        [name, f"{faults[name] / MINUTE:g}", *_noticed(own)] for name, own in delays.items()
    ]


def _noticed(delays: Sequence[timedelta | None]) -> list[str]:
    minutes = [delay / MINUTE for delay in delays if delay]
    return [
        f"{len(minutes)} of {len(delays)}",
        *(f"{f(minutes or [0]):.0f}" for f in (median, max)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="The folder of histories.")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(2, get_context("spawn")) as pool,
    ):
        train, test = sepsis.split(parser.parse_args().data, Path(scratch), tune=False)
        (study := Path(scratch, "readmission.toml")).write_text(READMISSION)
        month = [START + n * 107 * MINUTE for n in range(404)]
        nights = [
            START + d * DAY + (22 * 60 + 5 + n * 107) * MINUTE for d in range(30) for n in range(5)
        ]
        weekends = [START + (w * 7 + 4.5) * DAY + n * 6 * HOUR for w in range(4) for n in range(13)]
        every = dict.fromkeys(FAULTS, 15 * MINUTE) | {"Stays freeze": HOUR / 2}
        made_up = weekdays_only()
        small = ward_of(train, 15, 30, sleeps=True), ward_of(test, 8, 33, sleeps=True)
        jobs = {
            "40 beds": pool.submit(
                replay, ward_of(train, 20, 30), ward_of(test, 42, 33), sepsis.STUDY, month, every
            ),
            "8 beds, at night": pool.submit(
                replay, *small, sepsis.STUDY, nights, {"Results freeze": HOUR / 2}
            ),
            "Readmission, at weekends": pool.submit(
                replay,
                made_up,
                made_up,
                study,
                weekends,
                {"The export freezes": 12 * HOUR},
                100 * DAY,
            ),
        }
        done = {name: job.result() for name, job in jobs.items()}
    print_table(
        ["Unharmed", "Patients", "Cycles with a false fault", "Stale rows"],
        ([name, *summary] for name, (summary, _) in done.items()),
    )
    print_table(
        ["Ward", "Fault", "Minutes between cycles", "Noticed", "Median minutes", "Most"],
        ([name, *row] for name, (_, rows) in done.items() for row in rows),
    )


if __name__ == "__main__":
    main()
