"""Risk within a time, beside scikit-survival's Cox model and random survival forest.

Example:
  python -m benchmarks.follow_up DATA/follow_up
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from aminet.arrays import Array
from aminet.findings.encoder import Encoder
from aminet.study.labels import EVENT
from benchmarks.measure import print_table
from training.cli.command import PrintedProgress
from training.cohort.cohort import Cohort, read_cohort, read_test_cohort
from training.cohort.folds import held_out_folds
from training.cohort.follow_up import FollowUpLabels
from training.cohort.table import Table
from training.options import FitOptions
from training.pipeline.cross_validation import cross_validate
from training.recipes.matrix import Columns
from training.synthetic import HORIZON_DAYS, make_followed_cohort
from training.validation.held_out import NETWORK, HeldOut, predict_held_out
from training.validation.scorecards import scorecard

COMMON = {"label": "status", "id": "patient", "follow_up": "days", "horizon_days": 1826}
COMPETING = {"positive": "relapse", "competing": "death"}
OPTIONS = {
    "breast_rotterdam": FitOptions.of(COMMON | {"positive": "relapse,death", "drop": "year"}),
    "breast_gbsg": FitOptions.of(COMMON | {"positive": "relapse or death"}),
    "colon": FitOptions.of(COMMON | COMPETING),
}
MADE_UP = FitOptions.of(COMMON | COMPETING | {"drop": "true_risk", "horizon_days": HORIZON_DAYS})


def peers(train: Cohort, test: Table) -> Array:
    """(record, peer). Numbers are given as ranks, and a competing event as censoring."""
    labels, columns = train.labels, Columns(train.vocabulary)
    assert isinstance(labels, FollowUpLabels)
    known, new = (
        columns.matrix(bags, "ranks").toarray()
        for bags in (train.bags, test.encode(Encoder(train.vocabulary)).bags)
    )
    y = Surv.from_arrays(labels.follow_up.ends == EVENT, labels.follow_up.days)
    forest = RandomSurvivalForest(200, min_samples_leaf=15, random_state=0, n_jobs=-1)
    curves = (
        m.fit(known, y).predict_survival_function(new) for m in (CoxPHSurvivalAnalysis(1), forest)
    )
    return np.array([[1 - free(labels.horizon_days) for free in each] for each in curves]).T


def _row(name: str, cohort: Cohort, held: HeldOut, others: Array) -> list[str]:
    card, everyone = scorecard(cohort.labels, held), np.ones(len(cohort))
    every = (held.probabilities[NETWORK], others[:, :1], others[:, 1:])
    return [
        name,
        *(f"{card.headline(risks)(everyone):.3f}" for risks in every),
        f"{1 / card.statistics()['observed_over_expected'](everyone):.2f}",
        f"{card.statistics()['calibration_slope'](everyone):.2f}",
        f"{held.rank_agreement.mean():.2f}",
    ]


def rows(folder: Path) -> Iterator[list[str]]:
    cohorts = {name: read_cohort([folder / f"{name}.csv"], o) for name, o in OPTIONS.items()}
    cohorts["made up"] = read_cohort([pl.DataFrame(make_followed_cohort(3000, 7))], MADE_UP)
    for name, cohort in cohorts.items():
        folds, others = held_out_folds(cohort.y, cohort.groups, 5, 0), np.zeros((len(cohort), 2))
        options, is_source = OPTIONS.get(name, MADE_UP), name == "breast_rotterdam"
        learned, held, _ = cross_validate(
            cohort, options, folds, PrintedProgress(), final=is_source
        )
        assert held is not None
        for fold in folds:
            others[fold.test] = peers(cohort[fold.train], cohort.table[fold.test])
        yield _row(f"{name}, 5 folds", cohort, held, others)
        if learned:
            gbsg = [folder / "breast_gbsg.csv"]
            test = read_test_cohort(gbsg, OPTIONS["breast_gbsg"], learned.scoring)
            held = predict_held_out(learned.predictor(), test, np.ones(len(test), bool), seed=0)
            yield _row(f"{name}, tested on GBSG", test, held, peers(cohort, test.table))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder of cohorts with follow-up.")
    header = [
        "Cohort",
        "AMI-Net+",
        "Cox",
        "Survival forest",
        "Mean ÷ observed",
        "Slope",
        "Spearman",
    ]
    print_table(header, rows(parser.parse_args().data))


if __name__ == "__main__":
    main()
