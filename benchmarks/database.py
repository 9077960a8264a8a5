"""The sepsis study from PostgreSQL, beside its files: reading it, and a cycle as the past grows.

Example:
  python -m benchmarks.database DATA/history postgresql://me@127.0.0.1/empty
"""

import argparse
import io
import sys
import tempfile
from datetime import timedelta
from pathlib import Path
from statistics import median

import polars as pl
import psycopg
from psycopg import sql

from benchmarks import sepsis
from benchmarks.measure import cost_of, print_table
from benchmarks.ward import TIMES, serving

ROUNDS, COPIES, AS_OF = 3, 10, "2025-12-20T08:00"
TYPES = {pl.Int64: "bigint", pl.Int32: "int", pl.Float64: "float8", pl.Datetime: "timestamp"}
INDEXED = {"sepsis_hours": ("patient", "time"), "sepsis_stays": ("patient", *TIMES)}


def fill(url: str, data: Path, copies: range) -> None:
    """Each copy has other ids, and lies a year further back."""
    hours = pl.read_parquet(data / sepsis.FILES[0])
    stays = pl.read_csv(data / sepsis.FILES[1], try_parse_dates=True)
    with psycopg.connect(url, autocommit=True) as connection:
        for (name, indexed), frame in zip(INDEXED.items(), (hours, stays), strict=True):
            table = sql.Identifier(name)
            if not copies.start:
                kinds = (sql.SQL(TYPES.get(kind.base_type(), "text")) for kind in frame.dtypes)
                columns = map(sql.SQL("{} {}").format, map(sql.Identifier, frame.columns), kinds)
                create = sql.SQL("CREATE UNLOGGED TABLE {} ({})")
                connection.execute(create.format(table, sql.SQL(",").join(columns)))
            for number in copies:
                earlier = pl.col(pl.Datetime) - timedelta(366 * number)
                moved = frame.with_columns(earlier, pl.col("patient") + number * 10**6)
                moved.write_csv(rows := io.BytesIO(), include_header=False)
                with connection.cursor().copy(
                    sql.SQL("COPY {} FROM STDIN CSV").format(table)
                ) as copy:
                    copy.write(rows.getvalue())
            for column in () if copies.start else map(sql.Identifier, indexed):
                connection.execute(sql.SQL("CREATE INDEX ON {} ({})").format(table, column))
            connection.execute(sql.SQL("ANALYZE {}").format(table))


def cycle_seconds(url: str, models: Path, folder: Path) -> float:
    seconds = []
    for turn in range(ROUNDS):
        with serving(folder / str(turn), models) as client:
            flags = ("--models-dir", models, "--url", client.base_url, "--as-of", AS_OF)
            seconds.append(cost_of("training.run", "sepsis", url, *flags).seconds)
    return median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="The folder of histories.")
    parser.add_argument("url", help="Of an empty database, which it fills.")
    data, url = vars(parser.parse_args()).values()
    fill(url, data, range(1))
    sources = {"Parquet": [data / name for name in sepsis.FILES], "PostgreSQL": [url]}
    costs = [
        (name, cost_of("training.fit", *own, "--config", sepsis.STUDY, "--dry-run"))
        for name, own in sources.items()
    ]
    print_table(
        ["`fit --dry-run`", "Time", "Peak"],
        ((n, f"{c.seconds:.1f} s", f"{c.megabytes:,.0f} MB") for n, c in costs),
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder, models = Path(scratch), Path(scratch, "models")
        _, few = sepsis.split(data, folder, tune=False)
        sepsis.fit(few, "--steps", 20, "--threshold", "youden", "--summaries", "last")
        for name, own in sources.items():
            cost_of(
                "training.score",
                "sepsis",
                *own,
                "--models-dir",
                models,
                "--out",
                folder / f"{name}.csv",
            )
        scores = [pl.read_csv(folder / f"{name}.csv", infer_schema=False) for name in sources]
        kept = ["subject_id", "prediction_time", "probability", "boolean_value"]
        if not scores[0][kept].equals(scores[1][kept]):
            sys.exit("The database gives other risks than the files.")
        print(f"\nAll {len(scores[0]):,} risks and labels are equal.")
        small = cycle_seconds(url, models, folder)
        fill(url, data, range(1, COPIES))
        (folder / "large").mkdir()
        large = cycle_seconds(url, models, folder / "large")
    print_table(
        ["Stays", "One cycle"],
        [("As they are", f"{small:.1f} s"), (f"{COPIES} times", f"{large:.1f} s")],
    )


if __name__ == "__main__":
    main()
