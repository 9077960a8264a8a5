"""`fit` as a whole process, beside an earlier commit's and one random forest.

Example:
  python -m benchmarks.training_time DATA/clinical 74d1f34
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.cohorts import Study, studies
from benchmarks.load import ROOT, source_at
from benchmarks.measure import cost_of, print_table
from training.options import CohortOptions
from training.recipes.matrix import Columns
from training.validation.baselines import BASELINES


def as_table(study: Study, path: Path) -> Study:
    """A history's summaries, which any release can read."""
    cohort = study.read()
    rows = (
        {name: cell or "yes" for name, _, cell in cohort.table.statements_of(row)}
        for row in range(len(cohort))
    )
    pl.DataFrame(rows, infer_schema_length=None).with_columns(y=cohort.y).write_csv(path)
    return Study([path], CohortOptions(label="y"))


def synthetic(findings: int, path: Path) -> Study:
    random = np.random.default_rng(0)
    values = random.normal(size=(2000, findings))
    events = values[:, :5].sum(axis=1) / 2 - 1.5 > random.logistic(size=2000)
    pl.DataFrame(values.round(2)).with_columns(y=events).write_csv(path)
    return Study([path], CohortOptions(label="y"))


def _forest_seconds(study: Study) -> float:
    cohort = study.read()
    features, start = Columns(cohort.vocabulary).matrix(cohort.bags, "forest"), time.perf_counter()
    BASELINES["rf"].new(0, -1).fit(features, cohort.y)
    return time.perf_counter() - start


def rows(data: Path, commit: str, folder: Path, chosen: list[str]) -> Iterator[list[object]]:
    public, earlier = studies(data), source_at(commit, folder)
    cases: list[tuple[str, Callable[[], Study], int, list[Path]]] = [
        ("relapse", lambda: public["relapse"], 5, [ROOT, earlier]),
        ("relapse", lambda: public["relapse"], 0, [ROOT, earlier]),
        ("diabetes-130", lambda: public["diabetes-130"], 0, [ROOT, earlier]),
        ("icu", lambda: as_table(public["icu"], folder / "icu.csv"), 0, [ROOT, earlier]),
        *(
            (f"{n}-numbers", partial(synthetic, n, folder / f"{n}.csv"), 0, [ROOT])
            for n in (30, 300)
        ),
    ]
    for name, prepared, folds, sources in cases:
        if chosen and name not in chosen:
            continue
        study = prepared()
        flags = [*study.files, *study.flags(), "--folds", folds, "--name", "m"]
        ours, *theirs = (
            cost_of("training.fit", *flags, "--models-dir", folder / f"m{side}", source=source)
            for side, source in enumerate(sources)
        )
        then = [f"{c.seconds:.0f} s | {ours.seconds / c.seconds:.2f}" for c in theirs] or [" | "]
        forest = "" if name == "diabetes-130" else f"{_forest_seconds(study):.1f} s"
        yield [name, folds, f"{ours.seconds:.0f} s", f"{ours.megabytes:,.0f} MB", *then, forest]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder of clinical cohorts.")
    parser.add_argument("commit")
    parser.add_argument("--cohorts", nargs="+", default=[], help="Default: all.")
    arguments = parser.parse_args()
    header = ["Cohort", "Folds", "`fit`", "Peak", arguments.commit, "Ratio", "One forest"]
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            header,
            rows(arguments.data.resolve(), arguments.commit, Path(folder), arguments.cohorts),
        )


if __name__ == "__main__":
    main()
