"""How the model did on held-out patients, as plain data."""

from typing import Any

import numpy as np

from aminet.arrays import Array
from aminet.metrics.intervals import estimate, interval, paired_difference, resample
from training.cohort.cohort import Cohort
from training.report.participants import shown, withheld_classes
from training.report.wording import RATE_TOLERANCE
from training.validation.held_out import NETWORK, REMOVED_SHARE, HeldOut
from training.validation.scorecards import Scorecard, scorecard


def performance(cohort: Cohort, held: HeldOut, *, seed: int) -> dict[str, Any]:
    """`cohort` holds just the rows that `held` is about."""
    card = scorecard(cohort.labels, held)
    statistics = card.statistics()
    benefits = card.net_benefits()
    estimates = estimate(statistics | benefits, cohort.groups, seed=seed)
    records = shown(cohort.labels.counts, withheld_classes(cohort))
    return {
        "metrics": {name: estimates[name] for name in statistics},
        "net_benefit": [{"risk": float(cut), **estimates[cut]} for cut in benefits],
        "models": beside_baselines(card, cohort.groups, seed=seed),
        "left_sooner": _left_sooner(card.risks, estimates["mean_probability"]["value"]),
        "removed_share": REMOVED_SHARE,
        "faithfulness": {
            "patients": len(held.rank_agreement),
            "spearman": float(held.rank_agreement.mean()) if len(held.rank_agreement) else None,
            "sign_agreement": float(held.sign_agreement.mean()),
        },
        "classes": [
            {"name": name, "records": records[index]}
            | estimate({} if records[index] is None else each, cohort.groups, seed=index)
            for index, (name, each) in enumerate(card.by_class().items())
        ],
        "curves": {"calibration": card.calibration_curve(), **card.curves()},
    }


def _left_sooner(risks: Array, weighted_mean: float | None) -> str | None:
    """Weights for censoring leave the mean risk as it was, unless censoring depends on risk."""
    gap = risks.mean() - (risks.mean() if weighted_mean is None else weighted_mean)
    if abs(gap) <= max(RATE_TOLERANCE * risks.mean(), 3 * risks.std() / len(risks) ** 0.5):
        return None
    return "higher" if gap > 0 else "lower"


def beside_baselines(card: Scorecard, groups: Array, *, seed: int) -> dict[str, Any]:
    """Each model's score, and ours less each baseline's. The intervals are simultaneous."""
    held = card.held
    models = {name: card.headline(each) for name, each in held.probabilities.items()}
    drawn, folds = resample(models, groups, seed=seed), len(np.unique(held.folds))
    leads = {
        name: paired_difference(
            drawn[NETWORK], drawn[name], folds=folds, comparisons=len(models) - 1
        )
        for name in models
        if name != NETWORK
    }
    return {
        name: {
            "score": interval(drawn[name]),
            "our_lead": leads.get(name),
            "with_findings_removed": card.headline(held.with_removed[name])(np.ones(len(groups))),
        }
        for name in models
    }
