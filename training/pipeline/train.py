"""Cross-validate, train and report: what `fit` and the estimator both do."""

import polars as pl

from service.inference.model import Model
from training.data.cohort import Cohort
from training.data.follow_up import FollowUpLabels
from training.evaluation.held_out import NETWORK
from training.evaluation.overlap import cohort_sketch
from training.pipeline.cross_validation import cross_validate, plan_folds
from training.pipeline.learn import check_device
from training.pipeline.options import FitOptions
from training.pipeline.score_sheet import probability_columns
from training.pipeline.versions import Draft, new_manifest
from training.report.content import build_report
from training.runtime.progress import Progress


def train(
    cohort: Cohort,
    options: FitOptions,
    warnings: list[str],
    progress: Progress,
    active: Model | None = None,
) -> tuple[Draft, pl.DataFrame | None]:
    """The version and, if there were folds, each record's out-of-fold prediction."""
    check_device(options.device)
    folds = plan_folds(cohort, options)
    learned, held = cross_validate(cohort, options, folds, progress, final=True)
    assert learned is not None
    progress.say("writing the report")
    fields = options.model_dump(include={"demo", "source"}) | {"name": options.name or "unsaved"}
    fields["sketch"] = cohort_sketch(cohort.bags, cohort.table)
    cohort = cohort.representative
    manifest = new_manifest(learned.scoring, learned.onnx, cohort, **options.stored(), **fields)
    report = build_report(
        "cross-validation",
        manifest,
        learned.predictor(),
        cohort,
        held,
        options,
        warnings,
        active=active,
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
