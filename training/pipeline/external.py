"""A saved model on patients from elsewhere: how they differ, how it does, and its recalibration."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from aminet.arrays import Array
from aminet.findings.bags import Bags
from aminet.findings.vocabulary import FEWEST_PATIENTS
from aminet.model.manifest import Calibration, Scoring, typed_options
from aminet.model.network import Predictor
from aminet.model.scorer import ONNX_FILE, Model
from training.cohort.cohort import Cohort
from training.cohort.coverage import Coverage
from training.cohort.folds import stratified_folds
from training.cohort.labels import EventLabels
from training.cohort.table import Table
from training.options import EvaluateOptions
from training.pipeline.alerts import already, by_one_model, check_options, repeats, watch
from training.pipeline.learn import for_consultations, with_differential
from training.pipeline.versions import Draft, new_manifest, profile_of
from training.recipes.calibration import calibrate, with_curve
from training.report.content import Kind, build_report
from training.report.participants import withheld_classes
from training.report.wording import own_warnings
from training.runtime.progress import Progress
from training.validation.held_out import NETWORK, HeldOut, predict_held_out, with_baselines
from training.validation.overlap import Overlap, cohort_sketch, overlap, with_ids_and_dates

FOLDS = 5


class Validation(NamedTuple):
    report: dict[str, Any]
    warnings: list[str]  # For the terminal, with the rare names that a report leaves out.
    recalibrated: Draft | None


def validate(
    model: Model, cohort: Cohort, options: EvaluateOptions, progress: Progress
) -> Validation:
    if options.recalibrate:
        check_options(cohort, options, model.manifest.vocabulary.history)
    options = options.with_usual_subgroups(model.manifest.vocabulary)
    manifest, bags = model.manifest, cohort.table.encode(model.encoder).bags
    coverage = _coverage(model, cohort, cohort.table)
    shared = _overlap(model, cohort, bags, coverage.missing_columns)
    if manifest.sketch:
        shared = with_ids_and_dates(shared, manifest.sketch, cohort.table)
    cautions = [*cohort.labels.cautions(cohort.cases), *cohort.notes]
    warnings = _coverage(model, cohort, _without_rare_names(cohort.table)).warnings()
    # The caution about an event counts both outcomes, and either count gives the other.
    is_withheld = not cohort.labels.classes and withheld_classes(cohort).any()
    warnings += cohort.notes if is_withheld else cautions
    held = _beside_local_baselines(model.predictor, cohort, options.seed)
    watched = None
    if repeats(cohort, options):
        risks_of = already(held, cohort, by_one_model(model.predictor))
        watched = watch(cohort, options, manifest.vocabulary, risks_of, "saved", progress)
    kind: Kind = "apparent" if shared["status"] == "found" else "external"
    report = build_report(
        kind,
        manifest,
        model.predictor,
        cohort,
        held,
        options,
        warnings,
        overlap=shared,
        watched=watched,
    )
    said = [*coverage.warnings(), *cautions, *own_warnings(report)]
    if not options.recalibrate:
        return Validation(report, said, None)

    onnx = (model.folder / ONNX_FILE).read_bytes()
    scoring, crossed = _recalibrate(model.predictor, cohort, held, options)
    if watched:
        watched = replace(watched, risks=_moved(watched.risks, manifest, scoring))
    if watched and options.alert_rate:
        threshold = watched.timeline.threshold_for(watched.risks, options.alert_rate)
        scoring = scoring.model_copy(update={"threshold": threshold})
        crossed = crossed.flagged_from(threshold)
    scoring = for_consultations(Predictor(scoring, onnx), bags, cohort.y, options.seed)
    name = options.name or manifest.name
    kept = manifest.model_dump(include={"demo", "source"}) | {"name": name}
    kept["measured_patients"] = (cohort.whole or cohort).patients
    kept["sketch"] = manifest.sketch and cohort_sketch(bags, cohort.table, manifest.sketch)
    kept |= {"patterns": manifest.patterns, "pace": manifest.pace}
    kept |= typed_options(manifest.options | {"threshold": options.threshold, "name": name})
    renewed = new_manifest(scoring, onnx, cohort, parent=manifest.version, **kept)
    # The findings are still those that the network was trained on; only its scores have moved.
    scores = {"probability_deciles": renewed.profile.probability_deciles}
    renewed = renewed.model_copy(update={"profile": manifest.profile.model_copy(update=scores)})
    predictor = Predictor(scoring, onnx)
    second = build_report(
        "recalibration",
        renewed,
        predictor,
        cohort,
        crossed,
        options,
        warnings,
        overlap=shared,
        watched=watched,
    )
    return Validation(report, said, Draft(renewed, onnx, second))


def _moved(risks: Array, old: Scoring, new: Scoring) -> Array:
    """An event's risks under another calibration of the same network."""
    raw = (logit(risks) - old.calibration.offsets[0]) / old.calibration.scale
    return np.asarray(expit(new.calibration.apply(raw)))


def _overlap(model: Model, cohort: Cohort, bags: Bags, missing: list[str]) -> Overlap:
    manifest = model.manifest
    # The very same cohort shows without a sketch: it has the same scores and rates.
    if np.allclose(cohort.labels.target("", None).base_rates, manifest.target.base_rates, 0, 1e-9):
        deciles = profile_of(model.predictor, cohort).probability_deciles
        if np.allclose(deciles, manifest.profile.probability_deciles, 0, 1e-5):
            return Overlap(status="found", patients=cohort.patients)
    if manifest.sketch:
        found = overlap(manifest.sketch, bags, cohort.table.patients, manifest.profile.records)
        # A record that has lost a column no longer matches itself.
        if found["status"] == "found" or not missing:
            return found
    return Overlap(status="unknown", patients=None)


def _coverage(model: Model, cohort: Cohort, table: Table) -> Coverage:
    coverage = Coverage(model.manifest.vocabulary, cohort.provenance, cohort.options)
    coverage.add(table, table.encode(model.encoder))
    return coverage


def _without_rare_names(table: Table) -> Table:
    names = np.unique([name for name, _, _ in table.statements], return_inverse=True)[1]
    kept = (table.patient_counts(names) >= FEWEST_PATIENTS)[names[table.statement_ids]]
    return replace(table, rows=table.rows[kept], statement_ids=table.statement_ids[kept])


def _beside_local_baselines(predictor: Predictor, cohort: Cohort, seed: int) -> HeldOut:
    """The baselines are cross-validated on this cohort: what its owner could train instead."""
    fewest = min(len(np.unique(cohort.groups[cohort.y == each])) for each in np.unique(cohort.y))
    if fewest < EventLabels.fewest:
        return predict_held_out(predictor, cohort, np.ones(len(cohort), bool), seed=seed)
    parts = []
    for fold in stratified_folds(cohort.y, cohort.groups, FOLDS, seed):
        held = predict_held_out(predictor, cohort, fold.test, seed=seed)
        parts.append(with_baselines(held, predictor.scoring.vocabulary, cohort, fold, seed=seed))
    # One model scored every fold, so its figures are those of the cohort as a whole.
    return replace(HeldOut.join(parts), folds=np.zeros(len(cohort), np.int64))


def _recalibrate(
    predictor: Predictor, cohort: Cohort, held: HeldOut, options: EvaluateOptions
) -> tuple[Scoring, HeldOut]:
    """The new calibration and threshold, and each patient's result under those of other folds."""
    old, logits = predictor.scoring, predictor.logits(cohort.table.encode(predictor.encoder).bags)
    crossed, flagged, folds = np.zeros_like(logits), held.flagged.copy(), held.folds.copy()
    listed = np.zeros(logits.shape, bool)
    for number, (_, train, test) in enumerate(
        stratified_folds(cohort.y, cohort.groups, FOLDS, options.seed)
    ):
        change, threshold = calibrate(logits[train], cohort.labels[train], options.threshold)
        crossed[test], folds[test] = old.target.probabilities(change.apply(logits[test])), number
        flagged[test] = threshold is not None and crossed[test, 0] >= threshold
        fitted = with_differential(old.target, change.apply(logits[train]), cohort.y[train])
        listed[test] = fitted.listed(crossed[test])

    change, threshold = calibrate(logits, cohort.labels, options.threshold)
    target = cohort.labels.target(old.target.name, old.target.horizon_days)
    target = with_differential(target, change.apply(logits), cohort.y)
    scoring = Scoring(
        target=with_curve(target, change.apply(logits), cohort.labels),
        vocabulary=old.vocabulary,
        calibration=Calibration(
            scale=old.calibration.scale * change.scale,
            offsets=change.apply(np.array(old.calibration.offsets)).tolist(),
        ),
        threshold=threshold,
        uncertainty=old.uncertainty
        and old.uncertainty.recalibrated(change.scale, (2 / cohort.labels.counts.clip(1)).sum()),
    )
    changed = held.probabilities | {NETWORK: crossed}
    return scoring, replace(
        held, probabilities=changed, flagged=flagged, folds=folds, listed=listed
    )
