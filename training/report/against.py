"""The model beside the score in use today, on the same predictions."""

from typing import Any

import numpy as np

from service.inference.findings.bags import Array
from service.inference.findings.vocabulary import FEWEST_PATIENTS
from training.data.cohort import Cohort
from training.evaluation import metrics
from training.evaluation.held_out import HeldOut
from training.evaluation.scorecards import scorecard
from training.report.small_cells import patients_by_class


def against(
    name: str, scores: Array, cohort: Cohort, held: HeldOut | None, *, seed: int
) -> dict[str, Any]:
    """`scores` are (record,), and NaN where there is none. Those records count for neither."""
    has_score = ~np.isnan(scores)
    lacking = len(np.unique(cohort.table.patients[~has_score]))
    found: dict[str, Any] = {
        "name": name,
        "missing_share": None if 0 < lacking < FEWEST_PATIENTS else float(1 - has_score.mean()),
        "direction": 1,
        "figures": None,
    }
    if patients_by_class(cohort, has_score).min() < FEWEST_PATIENTS:
        return found
    # Some scores fall as a patient gets worse, and to ignore that would flatter the model.
    labels, scores = cohort.labels[has_score], scores[has_score]
    if metrics.auc(scores, labels.values == 1)(labels.weights) < 0.5:
        found["direction"] = -1
    if held is None:
        return found
    card = scorecard(labels, held[has_score])
    statistics = {
        "model": card.headline(card.shares),
        "score": card.headline(found["direction"] * scores[:, None]),
    }
    drawn = metrics.resample(statistics, cohort.groups[has_score], seed=seed)
    figures = {key: metrics.interval(each) for key, each in drawn.items()}
    figures["lead"] = metrics.lead(drawn["model"], drawn["score"], folds=len(np.unique(held.folds)))
    return found | {"figures": figures if figures["lead"]["low"] is not None else None}


def verdict(found: dict[str, Any]) -> str:
    if (figures := found["figures"]) is None:
        return f"Its AUC could not be compared with that of {found['name']}."
    low, high = figures["lead"]["low"], figures["lead"]["high"]
    judgement = "better" if low > 0 else "worse" if high < 0 else "not clearly better or worse"
    return (
        f"Where {found['name']} is recorded, this model ranks {judgement} than it: AUC "
        f"{figures['model']['value']:.3f}, against {figures['score']['value']:.3f}."
    )
