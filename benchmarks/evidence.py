"""How often a report's first screen names a planted fault, and how often it cries wolf.

Each cohort is made up, and is fitted as `fit` does, with 2 folds and few steps.

Example:
  python -m benchmarks.evidence --cohorts 10
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from joblib import Parallel, delayed

from benchmarks.measure import print_table
from training.cohort.cohort import read_cohort
from training.options import FitOptions
from training.pipeline.train import train
from training.runtime.progress import Progress
from training.synthetic import make_cohort

PATIENTS, DAYS = 2000, 1000
# Each with the words that its alarm must have.
FAULTS = {
    "Nothing": "",
    "A change over time": "later patients",
    "A failure in one subgroup": "sex: female",
    "A shortcut": "'antidote given', leads",
}


def planted(fault: str, seed: int) -> pl.DataFrame:
    """A change or a failure is that half, or three fifths, of those labels are chance."""
    rows, random = pl.DataFrame(make_cohort(PATIENTS, seed)), np.random.default_rng([seed, 1])
    days, draws = random.integers(DAYS, size=PATIENTS), random.random(PATIENTS)
    label, is_chance = rows["relapse"], np.zeros(PATIENTS, bool)
    if fault == "A change over time":
        is_chance = (days >= 0.8 * DAYS) & (draws < 0.6)
    elif fault == "A failure in one subgroup":
        is_chance = (rows["sex"] == "female").to_numpy() & (draws < 0.5)
    elif fault == "A shortcut":
        is_given = draws < np.where(label == "yes", 0.7, 0.03)
        rows = rows.with_columns(pl.Series("antidote given", np.where(is_given, "yes", "no")))
    label = label.shuffle(seed).zip_with(pl.Series(is_chance), label)
    return rows.with_columns(label, seen=pl.Series(days + 19_000).cast(pl.Date))


def alarms(fault: str, seed: int, **changes: object) -> list[str]:
    own = {"label": "relapse", "id": "patient", "date": "seen", "folds": 2, "steps": 60}
    options = FitOptions.of(own | changes)
    with tempfile.TemporaryDirectory() as folder:
        planted(fault, seed).write_csv(path := Path(folder, "cohort.csv"))
        draft, _ = train(read_cohort([path], options), options, [], Progress())
    return [f"{a['question']} {a['answer']}" for a in draft.report["evidence"] if a["is_alarm"]]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cohorts", type=int, default=10, help="Of each kind.")
    seeds, rows = range(200, 200 + parser.parse_args().cohorts), []
    for fault, words in FAULTS.items():
        found = Parallel(-1)(delayed(alarms)(fault, seed) for seed in seeds)
        named = sum(any(words in alarm for alarm in each) for each in found)
        rows.append([fault, f"{named} of {len(seeds)}"])
    print_table(["Planted", "Named, or with nothing planted any alarm"], rows)


if __name__ == "__main__":
    main()
