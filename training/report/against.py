"""The model beside what is in use today: a score, or the active version.

`--against NEWS` compares the model with a score such as NEWS or LACE, which is then not a finding.
Name a column of a table or of `--at`. Or name a history's code, whose last value in the look-back
counts. `evaluate` inherits the name, and skips the comparison if the files lack it.

- Both AUCs are of the records that have a score.
- If lower scores go with the event, they count as the higher risk. Yes and no count as 1 and 0.
- The score's alerts are counted at its own thresholds, with the same snooze. A missing score raises
  no alert.
"""

from typing import Any

import numpy as np

from aminet.arrays import Array
from aminet.findings.vocabulary import FEWEST_PATIENTS
from aminet.metrics.figures import Auc
from aminet.metrics.intervals import interval, paired_difference, resample
from aminet.model.scorer import Model
from training.cohort.cohort import Cohort
from training.report.participants import patients_by_class
from training.validation.held_out import HeldOut
from training.validation.scorecards import Statistics, scorecard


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
    if Auc(scores, labels.values == 1)(labels.weights) < 0.5:
        found["direction"] = -1
    if held is None:
        return found
    card = scorecard(labels, held[has_score])
    statistics = {
        "model": card.headline(card.shares),
        "score": card.headline(found["direction"] * scores[:, None]),
    }
    drawn = resample(statistics, cohort.groups[has_score], seed=seed)
    figures = {key: interval(each) for key, each in drawn.items()}
    figures["lead"] = paired_difference(
        drawn["model"], drawn["score"], folds=len(np.unique(held.folds))
    )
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
    drawn = resample(statistics, cohort.groups[rows], seed=seed)
    figures = {name: interval(each) for name, each in drawn.items()}
    folds = len(np.unique(held.folds))
    for kind in ("", "_brier"):
        pair = drawn[f"new{kind}"], drawn[f"active{kind}"]
        figures[f"lead{kind}"] = paired_difference(*pair, folds=folds)
    return found | {"figures": figures if figures["lead"]["low"] is not None else None}


def active_verdict(found: dict[str, Any], headline: str) -> str:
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
