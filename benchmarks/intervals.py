"""How often `interval` holds the true risk, on made-up cohorts where that is known.

Example:
  python -m benchmarks.intervals
"""

import argparse
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from joblib import Parallel, delayed
from scipy import special  # A bare ufunc in __main__ cannot be pickled for a worker.

from aminet.arrays import Array
from benchmarks.measure import print_table
from training.cohort.cohort import Cohort, read_cohort
from training.options import FitOptions
from training.pipeline.learn import learn
from training.runtime.progress import Progress
from training.synthetic import make_cohort, true_logit

OPTIONS = FitOptions(label="relapse", id="patient")


def synthetic(patients: int, seed: int, *, bent: bool) -> tuple[Cohort, Array]:
    """With each true risk. If `bent`, that is U-shaped in age, and two symptoms interact."""
    rows = make_cohort(patients, seed)
    logits = np.array([true_logit(row) for row in rows])
    if bent:
        logits += [((int(row["age"]) - 50) / 25) ** 2 - 0.5 for row in rows]
        logits += [1.5 * (row["headache"] == row["nausea"] == "yes") for row in rows]
    risks = special.expit(logits)
    events = np.random.default_rng([seed, 2]).random(patients) < risks
    return read_cohort([pl.DataFrame(rows).with_columns(relapse=events)], OPTIONS), risks


def measure(patients: int, seed: int, *, bent: bool) -> tuple[float, float]:
    """The share of 2,000 new patients whose interval holds their risk, and its mean width."""
    predictor = learn(
        synthetic(patients, seed, bent=bent)[0], OPTIONS, progress=Progress()
    ).predictor()
    new, truth = synthetic(2000, 1000 + seed, bent=bent)
    bags = new.table.encode(predictor.encoder).bags
    assert predictor.scoring.uncertainty is not None
    low, high = predictor.scoring.uncertainty.intervals(bags, predictor.probabilities(bags)[:, 0]).T
    return ((low <= truth) & (truth <= high)).mean(), (high - low).mean()


def rows(seeds: Sequence[int]) -> Iterator[list[str]]:
    for bent in (False, True):
        for patients in (500, 4000):
            jobs = (delayed(measure)(patients, seed, bent=bent) for seed in seeds)
            held, width = np.transpose(Parallel(-1)(jobs))
            form = "with a bend and an interaction" if bent else "linear"
            yield [
                f"{patients:,}, {form}",
                f"{held.mean():.0%}",
                f"{held.min():.0%}",
                f"{width.mean():.2f}",
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true", help="Use the seeds kept for tuning.")
    seeds = (10, 11) if parser.parse_args().tune else (0, 1, 2, 3)
    print_table(
        ["Training patients", "Holds the true risk", "In the worst cohort", "Mean width"],
        rows(seeds),
    )


if __name__ == "__main__":
    main()
