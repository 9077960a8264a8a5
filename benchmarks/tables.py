"""Reading the largest cohort into bags, and scoring it at one and at ten times its size.

Example:
  python -m benchmarks.tables DATA/clinical
"""

import argparse
import tempfile
import time
import zipfile
from pathlib import Path

import polars as pl

from aminet.findings.encoder import Encoder
from benchmarks.cohorts import studies
from benchmarks.measure import cost_of, print_table


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="The folder of clinical cohorts.")
    study = studies(parser.parse_args().data)["diabetes-130"]
    start = time.perf_counter()
    cohort = study.read()
    cohort.table.encode(Encoder(cohort.vocabulary))
    ours = time.perf_counter() - start
    with zipfile.ZipFile(study.files[0]) as archive:
        start = time.perf_counter()
        content = archive.read(max(archive.infolist(), key=lambda info: info.file_size))
        count = len(pl.read_csv(content, infer_schema=False))
    print(f"Into bags: {ours:.1f} s. Polars alone, into text: {time.perf_counter() - start:.1f} s.")

    header, _, body = content.partition(b"\n")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        table, models = Path(scratch, "table.csv"), ("--models-dir", scratch)
        # How long a network was trained does not change what it costs to run.
        quickly = ("--folds", 0, "--steps", 20, "--name", "stay")
        cost_of("training.fit", *study.files, *study.flags(), *quickly, *models)
        for copies in (1, 10):
            table.write_bytes(header + b"\n" + body * copies)
            cost = cost_of("training.score", "stay", table, "--out", f"{scratch}/out.csv", *models)
            rate = copies * count / cost.seconds
            rows.append(
                (
                    f"{copies * count:,}",
                    f"{cost.seconds:.1f} s",
                    f"{rate:,.0f}",
                    f"{cost.megabytes:.0f} MB",
                )
            )
    print_table(("Rows", "`score`, start to end", "Rows/s", "Peak memory"), rows)


if __name__ == "__main__":
    main()
