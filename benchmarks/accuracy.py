"""Accuracy, calibration, faithfulness and ablations on the public cohorts.

Example:
  python -m benchmarks.accuracy DATA/clinical
  python -m benchmarks.accuracy DATA/clinical --tune --cohorts relapse mdd
"""

import argparse
import copy
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from joblib import Parallel, delayed

from aminet.arrays import Array
from aminet.findings.encoder import Encoder
from aminet.metrics.figures import average_precision
from aminet.model.runtime import OnnxNetwork
from benchmarks.cohorts import Study, studies
from benchmarks.measure import print_table
from training.cohort.cohort import Cohort
from training.cohort.folds import Fold, held_out_folds
from training.nets.ami_net import FindingsNet
from training.nets.blocks import GatedAttention
from training.options import CohortOptions, FitOptions
from training.pipeline.cores import LARGE_COHORT
from training.pipeline.learn import calibrated, export, selected, training_set
from training.recipes.additive import design_matrix, main_effects
from training.recipes.default import distil, transfer_set
from training.recipes.matrix import Columns
from training.recipes.teacher import Teacher
from training.report.performance import performance
from training.runtime.progress import Progress
from training.runtime.torch_state import training_state
from training.synthetic import make_threshold_cohort
from training.validation.baselines import BASELINES
from training.validation.held_out import NETWORK, HeldOut, predict_held_out, with_baselines
from training.validation.scorecards import scorecard

TUNING_SEEDS = (10, 11)
ABLATIONS = ("gate", "self-attention")
Figures = dict[str, float]


def measure(study: Study, *, tune: bool) -> Figures:
    """The mean of each figure over the seeds."""
    cohort = study.read()
    published = study.test_rows(cohort)
    if published is not None and tune:
        cohort = cohort[~published]  # Tuning never sees a published test set.
    runs = []
    for seed in TUNING_SEEDS if tune else study.seeds:
        tests = (
            [Fold("published", ~published, published)]
            if published is not None and not tune
            else held_out_folds(cohort.y, cohort.groups, 5, seed)
        )
        if len(cohort) > LARGE_COHORT:
            tests = tests[:1]
        jobs = (delayed(_tested)(cohort, fold, FitOptions(seed=seed)) for fold in tests)
        parts, logits = zip(*Parallel(-1)(jobs), strict=True)
        held, order = HeldOut.join(parts), np.argsort(np.concatenate([p.rows for p in parts]))
        tested = cohort[np.any([fold.test for fold in tests], axis=0)]
        taught = np.concatenate([each["teacher"] for each in logits])[order]
        figures = _figures(performance(tested, held, seed=seed))
        figures["teacher"] = scorecard(tested.labels, held).headline(taught)(np.ones(len(tested)))
        if not tested.labels.classes:
            precision = average_precision(taught[:, 0], tested.y == 1)
            figures["teacher_precision"] = precision(np.ones(len(tested)))
        for name in ("main effects", "network", *ABLATIONS):
            figures[name] = float(np.mean([_distance(x[name], x["teacher"]) for x in logits]))
        runs.append(figures)
    return {name: float(np.mean([run[name] for run in runs])) for name in runs[0]}


def _tested(cohort: Cohort, fold: Fold, options: FitOptions) -> tuple[HeldOut, dict[str, Array]]:
    """One fold, trained as `fit` does. Also its test rows' calibrated logits, by model."""
    own, seed = cohort[fold.train], options.seed
    own, _ = selected(own, options, Progress(), 1)
    data, vocabulary = training_set(own, options, Progress(), 1), own.vocabulary
    with training_state(seed):
        teacher = Teacher(data, Columns(vocabulary))
        transfer = transfer_set(teacher, data)
        trained = distil(teacher, transfer, data)
        learned = calibrated(trained, own, options)
    bags = cohort.table[fold.test].encode(Encoder(vocabulary)).bags
    effects = main_effects(vocabulary, *transfer)
    logits = {
        "teacher": teacher.logits(bags),
        "main effects": design_matrix(vocabulary, bags) @ effects + effects[0],
        "network": OnnxNetwork(learned.onnx)(bags).logits,
        **{b: OnnxNetwork(export(without(b, trained.network)))(bags).logits for b in ABLATIONS},
    }
    held = predict_held_out(learned.predictor(), cohort, fold.test, seed=seed)
    held = with_baselines(held, vocabulary, cohort, fold, seed=seed)
    return held, {name: learned.scoring.calibration.apply(x) for name, x in logits.items()}


@torch.no_grad()
def without(block: str, network: FindingsNet) -> FindingsNet:
    """A copy with its gate fixed at 1, or with a self-attention that adds nothing."""
    body = (ablated := copy.deepcopy(network)).body
    assert isinstance(body.attend, GatedAttention)
    assert body.relate is not None
    for weights in (body.attend.weigh if block == "gate" else body.relate.merge).parameters():
        weights.zero_()
    return ablated


def _distance(logits: Array, teachers: Array) -> float:
    """The root mean square, less any constant offset, which a bias alone could mend."""
    gaps = logits - teachers
    gaps = gaps - gaps.mean(axis=1, keepdims=True) if gaps.shape[1] > 1 else gaps
    return float((gaps - gaps.mean(axis=0)).std())


def _figures(report: dict[str, Any]) -> Figures:
    models, metrics = report["models"], report["metrics"]
    slope = {key: np.nan if x is None else x for key, x in metrics["calibration_slope"].items()}
    return {
        **{name: each["score"]["value"] for name, each in models.items()},
        "precision": metrics.get("average_precision", {"value": np.nan})["value"],
        "removed": models[NETWORK]["with_findings_removed"],
        "forest_removed": models[FOREST]["with_findings_removed"],
        **{f"slope_{key}": value for key, value in slope.items()},
        "mean_over_rate": metrics["mean_probability"]["value"] / metrics["observed_rate"]["value"],
        "spearman": report["faithfulness"]["spearman"],
        "signs": report["faithfulness"]["sign_agreement"],
    }


FOREST = BASELINES["rf"].title
REPORTED = [each.title for each in BASELINES.values() if each.report_grid is not None]


def _row(name: str, f: Figures) -> list[str]:
    return [
        name,
        f"{f[NETWORK]:.3f}",
        f"{f['teacher']:.3f}",
        f"{f['precision']:.3f} / {f['teacher_precision']:.3f}" if "teacher_precision" in f else "",
        " / ".join(f"{f[each]:.3f}" for each in REPORTED),
        f"{f['removed']:.3f} / {f['forest_removed']:.3f}",
        f"{f['slope_value']:.2f} ({f['slope_low']:.2f} to {f['slope_high']:.2f})",
        f"{f['mean_over_rate']:.2f}",
        f"{f['spearman']:.2f}",
        f"{f['signs']:.1%}",
    ]


def _ablation_row(name: str, f: Figures) -> list[str]:
    gain = f["main effects"] - f["network"]
    ablated = (f"{f[block]:.3f} ({(f[block] - f['network']) / gain:.0%})" for block in ABLATIONS)
    return [name, f"{f['main effects']:.3f}", f"{f['network']:.3f}", *ablated]


def thresholds(folder: Path) -> Study:
    pl.DataFrame(make_threshold_cohort(4000, 0)).write_csv(path := folder / "thresholds.csv")
    return Study([path], CohortOptions(label="event", id="patient"))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="The folder of clinical cohorts.")
    parser.add_argument("--cohorts", nargs="+", help="Default: all.")
    parser.add_argument("--tune", action="store_true", help="Use the seeds kept for tuning.")
    parser.add_argument("--denials", default="evidence", help="As for `fit`.")
    arguments = parser.parse_args()
    folder = Path((scratch := tempfile.TemporaryDirectory()).name)
    every = {
        name: replace(
            study, options=study.options.model_copy(update={"denials": arguments.denials})
        )
        for name, study in (studies(arguments.data) | {"thresholds": thresholds(folder)}).items()
    }
    chosen = {name: every[name] for name in arguments.cohorts or every}
    header = ["Cohort", "AMI-Net+", "Its teacher", "Average precision: ours / teacher"]
    header += ["LR / forest / XGBoost"]
    header += ["30% removed: ours / forest", "Slope", "Mean / rate", "Spearman", "Signs"]
    figures: dict[str, Figures] = {}
    measured = (
        (n, figures.setdefault(n, measure(s, tune=arguments.tune))) for n, s in chosen.items()
    )
    print_table(header, (_row(*each) for each in measured))
    header = ["Distance from the teacher", "Main effects", "The network"]
    header += ["Gate fixed at 1 (gain undone)", "No self-attention (gain undone)"]
    print_table(header, (_ablation_row(*each) for each in figures.items()))
    scratch.cleanup()


if __name__ == "__main__":
    main()
