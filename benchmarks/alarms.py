"""How often a report says that a baseline did better, "more than chance explains".

Least-squares learners stand in for the network and three baselines, so that hundreds of made-up
cohorts can go through the report's own comparison and wording.

Example:
  python -m benchmarks.alarms --cohorts 250
"""

import argparse
from typing import NamedTuple

import numpy as np

from aminet.arrays import Array
from aminet.metrics.figures import Auc
from aminet.metrics.intervals import widening
from benchmarks.measure import print_table
from training.cohort.folds import assign_folds
from training.cohort.labels import EventLabels
from training.report.performance import beside_baselines
from training.report.wording import against_baselines
from training.synthetic import INTERCEPT, PER_ADMISSION, SYMPTOMS
from training.validation.held_out import NETWORK, HeldOut
from training.validation.scorecards import scorecard

FOLDS, NEW_PATIENTS = 5, 20_000
MODELS = (NETWORK, "First", "Second", "Third")
FACTORS = {name: each for name, each in SYMPTOMS.items() if each[1]}


class Case(NamedTuple):
    """Unless ours lacks a finding, the four learners are equally good, by symmetry."""

    noise_columns: int = 10  # Each learner has its own, and overfits to them.
    error: float = 0.0  # In each learner's own measurement of the risk factors.
    ours_lacks: str = ""


CASES = {
    "Equal, and overfitting apart": Case(),
    "Equal, and measuring apart": Case(error=0.2),
    "Ours lacks substance use": Case(ours_lacks="substance use"),
    "Ours lacks family support": Case(ours_lacks="family support"),
}


class Trial(NamedTuple):
    alarm: bool
    resampling_alone: bool  # Whether plain intervals would have raised it.
    true_lead: float  # Over the baselines' mean, on new patients.


def _patients(case: Case, count: int, random: np.random.Generator) -> tuple[list[Array], Array]:
    """Each learner's features, and the labels, with the risk factors of `training.synthetic`."""
    shares, weights = np.array(list(FACTORS.values())).T
    factors = np.c_[random.random((count, len(shares))) < shares, random.poisson(1.2, count)]
    labels = random.logistic(size=count) < INTERCEPT + factors @ np.r_[weights, PER_ADMISSION]
    views = []
    for _ in MODELS:
        measured = factors + random.normal(0, case.error, factors.shape) if case.error else factors
        views.append(np.c_[measured, random.random((count, case.noise_columns)), np.ones(count)])
    if case.ours_lacks:
        views[0] = np.delete(views[0], list(FACTORS).index(case.ours_lacks), axis=1)
    return views, labels.astype(np.int64)


def _fitted(features: Array, labels: Array) -> Array:
    return np.linalg.solve(features.T @ features, features.T @ labels)


def trial(case: Case, patients: int, seed: int, new: tuple[list[Array], Array]) -> Trial:
    views, labels = _patients(case, patients, np.random.default_rng([seed, 1]))
    rows, scores, true = np.arange(patients), {}, []
    folds = assign_folds(labels, rows, FOLDS, seed)
    for name, view, unseen in zip(MODELS, views, new[0], strict=True):
        by_fold = np.array([_fitted(view[folds != k], labels[folds != k]) for k in range(FOLDS)])
        scores[name] = (view * by_fold[folds]).sum(axis=1, keepdims=True)
        true.append(Auc(unseen @ _fitted(view, labels), new[1])(np.ones(len(unseen))))
    held = HeldOut(
        rows, folds, scores, scores, rows < 0, np.full(patients, ""), np.zeros(0), np.zeros(0)
    )
    card = scorecard(EventLabels(labels, [], ["yes"], ["no"]), held)
    models = beside_baselines(card, rows, seed=seed)
    leads, wider = [models[name]["our_lead"] for name in MODELS[1:]], widening(FOLDS, 3)
    return Trial(
        any("more than chance explains" in each for each in against_baselines(models)),
        any(each["value"] + (each["high"] - each["value"]) / wider < 0 for each in leads),
        true[0] - float(np.mean(true[1:])),
    )


def trials(case: Case, patients: int, cohorts: int) -> Array:
    """The mean of each of a trial's fields."""
    new = _patients(case, NEW_PATIENTS, np.random.default_rng(0))
    return np.asarray(np.mean([trial(case, patients, seed, new) for seed in range(cohorts)], 0))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cohorts", type=int, default=250, help="For each row. Default: 250.")
    parser.add_argument("--patients", type=int, default=2000, help="In each. Default: 2000.")
    arguments = parser.parse_args()

    def row(name: str) -> list[str]:
        alarms, plain, lead = trials(CASES[name], arguments.patients, arguments.cohorts)
        return [name, f"{lead:+.3f}", f"{alarms:.1%}", f"{plain:.1%}"]

    print_table(["Learners", "True lead", "Alarms", "By resampling alone"], map(row, CASES))


if __name__ == "__main__":
    main()
