"""A retrained model beside the active version, on records that the active one answered."""

from typing import Any

import numpy as np

from service.inference.findings.vocabulary import FEWEST_PATIENTS
from service.inference.model import Model
from training.data.cohort import Cohort
from training.evaluation import metrics
from training.evaluation.held_out import HeldOut
from training.evaluation.scorecards import Statistics, scorecard
from training.report.small_cells import patients_by_class


def against_active(active: Model, cohort: Cohort, held: HeldOut, *, seed: int) -> dict[str, Any]:
    """It may have been trained on what earlier versions answered, so those records do not count."""
    version, theirs = active.manifest.version, active.manifest.target
    logged = cohort.table.records["version"].eq_missing(version).to_numpy()
    encoded = cohort.table[logged].encode(active.encoder)
    scored = ~np.isin(np.arange(logged.sum()), list(encoded.refusals))
    rows, ours = np.flatnonzero(logged)[scored], cohort.labels.target("", None)
    records = (
        None if 0 < len(np.unique(cohort.table.patients[rows])) < FEWEST_PATIENTS else len(rows)
    )
    found: dict[str, Any] = {"version": version, "records": records, "figures": None}
    enough = patients_by_class(cohort, rows) >= FEWEST_PATIENTS
    if ours.headline != theirs.headline or enough.sum() < 2:
        return found
    card, statistics = scorecard(cohort.labels[rows], held[rows]), Statistics()
    old = active.predictor.probabilities(encoded.bags[scored]) @ ours.truth(theirs.outcomes)
    for name, shares in (("new", card.shares), ("active", old)):
        statistics |= {name: card.headline(shares), f"{name}_brier": card.brier(shares)}
    drawn = metrics.resample(statistics, cohort.groups[rows], seed=seed)
    figures = {name: metrics.interval(each) for name, each in drawn.items()}
    folds = len(np.unique(held.folds))
    for kind in ("", "_brier"):
        pair = drawn[f"new{kind}"], drawn[f"active{kind}"]
        figures[f"lead{kind}"] = metrics.lead(*pair, folds=folds)
    return found | {"figures": figures if figures["lead"]["low"] is not None else None}


def verdict(found: dict[str, Any], headline: str) -> str:
    count = f"under {FEWEST_PATIENTS}" if found["records"] is None else f"{found['records']:,}"
    start = f"The active version, {found['version']}, answered {count} of these records"
    if (figures := found["figures"]) is None:
        return f"{start}: too few to compare the two."
    low, high = figures["lead"]["low"], figures["lead"]["high"]
    judgement = "better" if low > 0 else "worse" if high < 0 else "not clearly different"
    return (
        f"{start}. On them this model is {judgement}: {'AUC' if headline == 'auc' else headline} "
        f"{figures['new']['value']:.3f}, against {figures['active']['value']:.3f}."
    )
