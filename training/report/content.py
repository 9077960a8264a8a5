"""Everything that a report says, as data. It holds counts and curves, and no patient's row.

It follows the items of TRIPOD+AI, but claims no compliance. Supply those that only you know under
`[about]`.

- "Patients by outcome" shows up to 30 findings, those in `--subgroups` first, and the 6 largest
  classes.
- Study dates come from the `--date` column.
- The calibration intercept is above 0 if the risks are too low.
- A threshold meets its target sensitivity or specificity on predictions held out during training.
  The finished network can miss it, and the report warns if the whole 95% interval falls short. With
  `--folds 0`, that is measured on the training records.
- Sample size is checked by Riley's criteria: a shrinkage of 0.9, an optimism of 0.05, and an
  overall risk known to within 5 points. The check assumes a Nagelkerke R² of 0.15, and counts
  parameters as a regression would. Each pair of classes must pass.

A report withholds any count of 1 to 4 patients, and the next smallest too if subtraction would
reveal it. In `report.json` these are `null`. A subgroup needs 20 patients, and `evaluate` needs 5
with the event and 5 without.

Curves and overall rates are not masked. A reader could work out that two events were missed, but
not whose they were.

`--folds-by COLUMN` makes a fold of each value, for up to 50 values. The column is not a finding. A
patient who was seen at the held-out site is left out of that fold's training.
"""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from aminet.arrays import Array
from aminet.findings.bags import Bags
from aminet.findings.vocabulary import Finding
from aminet.metrics.intervals import Estimate, estimate
from aminet.metrics.thresholds import threshold_table
from aminet.model.manifest import Manifest
from aminet.model.network import Predictor
from aminet.model.scorer import Model
from aminet.model.targets import duration
from training.cohort.cautions import describe_finding
from training.cohort.cohort import Cohort
from training.options import ReportOptions
from training.recipes.calibration import describe_threshold
from training.recipes.selection import Selection
from training.report import against, alerts, participants, wording
from training.report.against import active_verdict, against_active
from training.report.evidence import Later, evidence
from training.report.participants import withheld_classes
from training.report.performance import performance
from training.report.subgroups import subgroups
from training.report.wording import describe_study
from training.validation.held_out import NETWORK, HeldOut, ScoredTimeline, cohort_scores, is_finding
from training.validation.overlap import Overlap
from training.validation.scorecards import scorecard

SAMPLE = 4000
FEWEST_HOLDERS = 10
SHOWN = 15


def influential_findings(predictor: Predictor, bags: Bags, patients: Array) -> list[dict[str, Any]]:
    """Mean contributions to the logit, ranked by their size and by how many patients have them."""
    step = -(-len(bags) // SAMPLE)
    bags = bags[::step]
    whose = np.repeat(patients[::step], bags.sizes)
    scoring, mask = predictor.scoring, bags.mask
    contributions = predictor.network(bags).contributions[mask] * scoring.calibration.scale
    contributions, classes = scoring.target.centred(contributions), scoring.target.classes
    places = bags.tokens[mask] + bags.fractions[mask].astype(np.float64)
    order = np.argsort(places)
    edges = np.searchsorted(places[order], scoring.vocabulary.first_tokens)
    rows: list[dict[str, Any]] = []
    for index, finding in enumerate(scoring.vocabulary.findings):
        own = order[edges[index] : edges[index + 1]]
        for label, chosen in _parts(finding, places[own] - scoring.vocabulary.first_tokens[index]):
            if len(np.unique(whose[own[chosen]])) >= FEWEST_HOLDERS:
                means = contributions[own[chosen]].mean(axis=0)
                rows.append(
                    {
                        "finding": label,
                        "share": float(chosen.sum() / len(bags)),
                        "contribution": float(means.max()),
                        "towards": classes[means.argmax()] if classes else None,
                    }
                )
    return sorted(rows, key=lambda row: -abs(row["contribution"]) * row["share"] ** 0.5)[:SHOWN]


def _parts(finding: Finding, places: Array) -> Iterator[tuple[str, Array]]:
    name = finding.name
    for index, state in enumerate(finding.states):
        yield name if state == "present" else f"{name}: absent", places == index
    for index, category in enumerate(finding.categories):
        yield f"{name}: {category}", places == index
    if len(finding.knots) > 1 and len(places):
        low = min(int(np.quantile(places, 0.2)), finding.size - 2)
        high = max(int(np.ceil(np.quantile(places, 0.8))), low + 1)
        yield f"{name} up to {finding.knots[low]:g}", places <= low
        yield f"{name} from {finding.knots[high]:g}", places >= high


# A saved model's cohort is "external", or "apparent" if the model was fitted to some of it.
Kind = Literal["cross-validation", "external", "apparent", "recalibration"]


def build_report(
    kind: Kind,
    manifest: Manifest,
    predictor: Predictor,
    cohort: Cohort,
    held: HeldOut | None,
    options: ReportOptions,
    warnings: list[str],
    *,
    active: Model | None = None,
    overlap: Overlap | None = None,
    watched: ScoredTimeline | None = None,
    selection: Selection | None = None,
    later: Later | None = None,
) -> dict[str, Any]:
    encoded = cohort.table.encode(predictor.encoder)
    target, trained_with = manifest.target, manifest.training
    vocabulary, history = manifest.vocabulary, manifest.vocabulary.history
    report: dict[str, Any] = {
        "kind": kind,
        "model": {
            **manifest.model_dump(
                mode="json",
                include={"name", "version", "created_at", "demo", "source", "parent", "threshold"},
            ),
            "target": target.name,
            "classes": target.classes,
            "horizon_days": target.horizon_days,
            "within": target.within,
            "has_follow_up": target.risk_days is not None,
            "history": history and {"look_back_days": history.look_back_days},
            "attention_kind": predictor.attention_kind,
            "denials": vocabulary.lists_denials and (vocabulary.denials or "as-recorded"),
            "alert_rate": trained_with.alert_rate,
            "threshold_rule": describe_threshold(trained_with.threshold),
            **trained_with.model_dump(include={"recipe", "folds", "seed", "folds_by"}),
            "findings": [
                {
                    "name": f.name,
                    "kind": f.kind,
                    "share": sum(f.shares),
                    "values": describe_finding(f),
                }
                for f in manifest.vocabulary.findings
            ],
        },
        "about": options.about.model_dump(),
        "cohort": {"source": options.source} | participants.outline(cohort),
        "study": {
            "rules": describe_study(options, is_listed=bool(options.at)) if history else {},
            "snooze": options.snooze_hours and duration(options.snooze_hours / 24),
        },
        "by_outcome": participants.by_outcome(
            cohort, manifest.vocabulary, encoded, options.groupings
        ),
        "overlap": overlap,
        "evidence": [],
        "thresholds": [],
        "later": None,
        "selection": selection and selection._asdict(),
        "influence": influential_findings(predictor, encoded.bags, cohort.table.patients),
    }
    # Of an event that a few patients had, every figure would give their number away.
    if held is not None and (target.classes or not withheld_classes(cohort).any()):
        report |= {"headline": target.headline} | performance(cohort, held, seed=options.seed)
        report["subgroups"] = subgroups(cohort, held, options.groupings)
        if manifest.threshold is not None:
            of_rows = held.probabilities[NETWORK][:, 0], cohort.y == 1, cohort.labels.weights
            report["thresholds"] = list(
                threshold_table(*of_rows, cohort.groups, manifest.threshold)
            )
        if later:
            statistics = scorecard(cohort.labels[later.tested], later.held).statistics()
            figures = estimate(statistics, cohort.groups[later.tested], seed=options.seed)
            size = {"from": later.since[:7], "records": int(later.tested.sum())}
            report["later"] = size | {"metrics": figures}
        report["evidence"] = evidence(report, cohort, held, later, options.groupings)
    if (scores := cohort_scores(cohort, options.against, history)) is not None:
        name, measured = str(options.against), held if "metrics" in report else None
        report["against"] = against.against(name, scores, cohort, measured, seed=options.seed)
        report["against"]["is_finding"] = is_finding(name, vocabulary)
    if watched and manifest.threshold is not None:
        direction = report.get("against", {}).get("direction")
        report["alerts"] = alerts.alerts(
            watched,
            manifest.threshold,
            cohort,
            options.groupings,
            direction=direction,
            seed=options.seed,
        )
    report["aim"] = _aim(report, trained_with.threshold, predictor, cohort, encoded.bags)
    report["verdict"] = wording.verdict(report)
    if report.get("alerts"):
        report["verdict"].append(alerts.verdict(report["alerts"]))
    if "against" in report:
        report["verdict"].append(against.verdict(report["against"]))
    report["warnings"] = wording.for_readers(warnings, cohort.sources)
    report["warnings"] += wording.own_warnings(report)
    if held is not None and active and cohort.table.records["version"].is_not_null().any():
        report["active"] = against_active(active, cohort, held, seed=options.seed)
        report["verdict"].append(active_verdict(report["active"], target.headline))
    return report


def _aim(
    report: dict[str, Any], rule: str, predictor: Predictor, cohort: Cohort, bags: Bags
) -> dict[str, Any] | None:
    """The sensitivity or specificity that the threshold was set for, and the network's own."""
    measure, _, target = rule.partition("=")
    threshold = predictor.scoring.threshold
    if threshold is None or measure not in ("sensitivity", "specificity"):
        return None
    if "metrics" in report:
        reached = report["metrics"][measure]
    elif report["kind"] == "cross-validation":
        label = measure == "sensitivity"
        flagged = predictor.probabilities(bags[cohort.y == label])[:, 0] >= threshold
        share = np.average(flagged == label, weights=cohort.labels.weights[cohort.y == label])
        reached = Estimate(value=float(share), low=None, high=None)
    else:
        return None
    return {"measure": measure, "target": float(target), "reached": reached}


def headline_figures(report: dict[str, Any]) -> dict[str, Any]:
    """Only those of held-out patients."""
    figures = report.get("metrics", {})
    if figures and report.get("alerts"):
        row = alerts.chosen_row(report["alerts"])
        figures = figures | {name: row[name] for name in alerts.FIGURES if row[name]}
    later = {"later": headline_figures(report["later"])} if report.get("later") else {}
    return {n: each["value"] for n, each in figures.items() if each["value"] is not None} | later
