"""Cross-validate, train and report: what `fit` and the estimator both do."""

from collections.abc import Sequence

import polars as pl

from aminet.model.network import Predictor
from aminet.model.scorer import Model
from training.cohort.cohort import Cohort
from training.cohort.folds import Fold
from training.cohort.follow_up import FollowUpLabels
from training.options import FitOptions
from training.pipeline.alerts import (
    FOR_A_THRESHOLD,
    already,
    by_one_model,
    check_options,
    out_of_fold,
    repeats,
    watch,
)
from training.pipeline.cross_validation import cross_validate, plan_folds
from training.pipeline.later import later_fold
from training.pipeline.learn import Learned, check_device
from training.pipeline.score_sheet import probability_columns
from training.pipeline.versions import Draft, new_manifest
from training.report.content import build_report
from training.report.evidence import Later
from training.runtime.progress import Progress
from training.validation.held_out import NETWORK, HeldOut, ScoredTimeline
from training.validation.overlap import cohort_sketch


def train(
    cohort: Cohort,
    options: FitOptions,
    warnings: list[str],
    progress: Progress,
    active: Model | None = None,
) -> tuple[Draft, pl.DataFrame | None]:
    """The version and, if there were folds, each record's out-of-fold prediction."""
    check_device(options.device)
    check_options(cohort, options, cohort.blank.history)
    options = options.with_usual_subgroups(cohort.vocabulary)
    folds = plan_folds(cohort, options)
    cut = later_fold(cohort, options) if folds else None
    learned, held, late = cross_validate(cohort, options, folds, progress, final=True, later=cut)
    assert learned is not None
    watched = _watch(cohort, options, folds, learned, held, progress)
    cohort = cohort.keeping(learned.scoring.vocabulary)
    if watched and options.alert_rate:
        threshold = watched.timeline.threshold_for(watched.risks, options.alert_rate)
        scoring = learned.scoring.model_copy(update={"threshold": threshold})
        learned, held = learned._replace(scoring=scoring), held and held.flagged_from(threshold)
        late = late and late.flagged_from(threshold)
    later = Later(cut.name, late, cut.test[~cohort.is_extra]) if cut and late else None
    progress.say("writing the report")
    fields = options.model_dump(include={"demo", "source"}) | {"name": options.name or "unsaved"}
    fields["sketch"] = cohort_sketch(cohort.bags, cohort.table)
    fields["pace"] = cohort.provenance.pace and cohort.provenance.pace(cohort.vocabulary)
    cohort = cohort.representative
    fields |= options.stored(exclude=cohort.lasting_exclusions)
    manifest = new_manifest(learned.scoring, learned.onnx, cohort, **fields)
    report = build_report(
        "cross-validation",
        manifest,
        learned.predictor(),
        cohort,
        held,
        options,
        warnings,
        active=active,
        watched=watched,
        selection=learned.selection,
        later=later,
    )
    draft = Draft(manifest, learned.onnx, report)
    if held is None:
        return draft, None
    follow_up = pl.coalesce("follow_up", pl.format("{} days", "days"))
    return draft, cohort.table.records.select(
        "line",
        "id",
        "encounter",
        "label",
        *[follow_up] * isinstance(cohort.labels, FollowUpLabels),
        fold=pl.Series([fold.name for fold in folds]).gather(held.folds),
        **probability_columns(manifest.target, held.probabilities[NETWORK], held.flagged),
    )


def _watch(
    cohort: Cohort,
    options: FitOptions,
    folds: Sequence[Fold],
    final: Learned,
    held: HeldOut | None,
    progress: Progress,
) -> ScoredTimeline | None:
    """With no folds, the final model scores its own patients, but only to set its threshold."""
    if not (repeats(cohort, options) and (held or options.alert_rate)):
        return None
    vocabulary = final.scoring.vocabulary
    if held is None:
        risks_of = by_one_model(final.predictor())
        return watch(cohort, options, vocabulary, risks_of, "apparent", progress, FOR_A_THRESHOLD)
    predictors = [Predictor(*model) for model in held.models]
    models = (final.predictor(), *predictors)  # Each fold has chosen its own findings.
    names = {finding.name for each in models for finding in each.scoring.vocabulary.findings}
    vocabulary = cohort.vocabulary.only(names)
    risks_of = already(held, cohort, out_of_fold(cohort, folds, predictors, options.folds_by))
    return watch(cohort, options, vocabulary, risks_of, "out of fold", progress)
