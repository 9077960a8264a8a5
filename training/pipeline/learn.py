"""From a cohort to an exported, calibrated network. All is learned from that cohort alone."""

from typing import NamedTuple

import torch

from service.errors import AminetError
from service.inference.network.manifest import Scoring
from service.inference.network.predictor import Predictor
from service.inference.network.uncertainty import Uncertainty
from training.data.cohort import Cohort
from training.pipeline.differential import for_consultations, with_differential
from training.pipeline.export import export
from training.pipeline.options import FitOptions
from training.recipes import default, paper
from training.recipes.additive import error_draws
from training.recipes.calibration import calibrate, with_curve
from training.recipes.training_set import Trained, TrainingSet
from training.runtime.progress import Progress
from training.runtime.torch_state import training_state

RECIPES = {"default": default.train, "paper": paper.train}
# The variance of the model's own error, chosen on made-up cohorts: a share of that between models
# of other forms, and the bias that shrinkage leaves when events are few.
MISFIT, SHRINKAGE = 0.8, 14.0


class Learned(NamedTuple):
    scoring: Scoring
    onnx: bytes

    def predictor(self) -> Predictor:
        return Predictor(self.scoring, self.onnx)


def check_device(name: str) -> None:
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise AminetError(f"--device {name}: torch cannot use it here ({cause}).") from None


def learn(
    cohort: Cohort,
    options: FitOptions,
    *,
    progress: Progress,
    threads: int = 1,
    torch_threads: int = 1,
) -> Learned:
    if options.recipe == "paper":  # It is calibrated on a part that it picks itself.
        cohort = cohort.representative
    data = training_set(cohort, options, progress, threads)
    with training_state(options.seed, torch_threads):
        return calibrated(RECIPES[options.recipe](data), cohort, options)


def training_set(
    cohort: Cohort, options: FitOptions, progress: Progress, threads: int
) -> TrainingSet:
    if not cohort.bags.tokens.any():
        raise AminetError("Too few patients differ in their findings to train on a part of them.")
    return TrainingSet(
        vocabulary=cohort.vocabulary,
        bags=cohort.bags,
        labels=cohort.labels,
        groups=cohort.groups,
        seed=options.seed,
        steps=options.steps,
        device=options.device,
        threads=threads,
        progress=progress,
    )


def calibrated(trained: Trained, cohort: Cohort, options: FitOptions) -> Learned:
    """The exported network, with its calibration, threshold and intervals."""
    network, logits, labels, disagreement = trained
    if (extra := cohort.is_extra).any():
        cohort, logits, labels = cohort.representative, logits[~extra], labels[~extra]
    vocabulary, onnx = cohort.vocabulary, export(network)
    bags = cohort.bags.without_denials(vocabulary)
    calibration, threshold = calibrate(logits, labels, options.threshold)
    target = cohort.labels.target(options.target_name or options.name or "event", options.horizon)
    target = with_curve(target, calibration.apply(logits), labels)
    target = with_differential(target, calibration.apply(logits), labels.values)
    scoring = Scoring(
        target=target, vocabulary=vocabulary, calibration=calibration, threshold=threshold
    )
    if target.classes:
        scoring = for_consultations(Predictor(scoring, onnx), cohort.bags, cohort.y, options.seed)
    else:
        fitted = (
            calibration.apply(logits)
            if len(logits) == len(bags)
            else Predictor(scoring, onnx).logits(bags)
        )
        known = cohort.labels.weights > 0
        errors = error_draws(vocabulary, bags, fitted[:, 0], known, cohort.groups, options.seed)
        errors[list(vocabulary.denial_tokens)] = 0  # No record bears on them but by its symptoms.
        variance = MISFIT * (disagreement * calibration.scale) ** 2
        variance += SHRINKAGE / max(cohort.labels.counts.min(), 1)
        uncertainty = Uncertainty.of(errors, variance**0.5)
        scoring = scoring.model_copy(update={"uncertainty": uncertainty})
    return Learned(scoring, onnx)
