"""How training shares out the machine's cores. It imports no torch, so it can be asked early."""

from typing import NamedTuple

from joblib import cpu_count

from training.cohort.cohort import Cohort
from training.options import FitOptions

# Below this, a second thread slows torch down, and whole folds run side by side instead.
LARGE_COHORT = 20_000
MOST_THREADS = 8


class Cores(NamedTuple):
    workers: int
    threads: int  # In each worker, as are torch's.
    torch_threads: int


def share_cores(cohort: Cohort, options: FitOptions, jobs: int) -> Cores:
    cores = min(cpu_count(), MOST_THREADS)
    large = len(cohort) > LARGE_COHORT or options.recipe == "paper" or options.device != "cpu"
    workers = 1 if large else min(cores, jobs)
    # Torch's threads depend on the cohort alone, so that --folds cannot change the final model.
    return Cores(workers, cores // workers, cores if large else 1)
