"""From a cohort to an exported, calibrated network. All is learned from that cohort alone."""

import io
import warnings
from math import ceil
from typing import NamedTuple

import numpy as np
import torch

from aminet.arrays import Array
from aminet.errors import AminetError, ModelError
from aminet.findings.bags import Bags
from aminet.findings.encoder import MAX_BAG, Encoder
from aminet.metrics.subgroups import is_obvious
from aminet.model.manifest import Scoring, Uncertainty
from aminet.model.network import Predictor
from aminet.model.runtime import OnnxNetwork
from aminet.model.targets import Target
from aminet.text import normalise
from training.cohort.cohort import Cohort
from training.nets.ami_net import Explained, FindingsNet, SummingNet
from training.nets.fused import Fused
from training.options import FitOptions
from training.recipes import default, paper
from training.recipes.additive import error_draws
from training.recipes.augment import Consultations
from training.recipes.calibration import calibrate, with_curve
from training.recipes.selection import FEWEST, Selection, select
from training.recipes.training_set import Trained, TrainingSet
from training.runtime.progress import Progress
from training.runtime.torch_state import training_state

# Batch sizes and bag lengths, none of them the traced example's.
PARITY_SHAPES = ((1, 1), (1, 7), (5, 2), (33, 19), (3, 64), (1, MAX_BAG))
PARITY_TOLERANCE = 1e-4


def export(network: FindingsNet) -> bytes:
    network = network.cpu().eval()
    example = (torch.ones((2, 3), dtype=torch.int64), torch.zeros((2, 3)))
    by_slot = {0: "bag", 1: "slot"}
    axes = dict.fromkeys(("tokens", "fractions", "attention", "contributions"), by_slot)
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.filterwarnings(
            "ignore", ".*might cause the trace|torch.tensor results"
        )  # Weights are fixed.
        # The tracing exporter: the newer one takes longer than training a small cohort, and writes
        # the source's paths into the file.
        torch.onnx.export(
            Fused(network) if isinstance(network, SummingNet) else network,
            example,
            buffer,  # type: ignore[arg-type]
            input_names=["tokens", "fractions"],
            output_names=list(Explained._fields),
            dynamic_axes=axes | {"logits": {0: "bag"}},
            opset_version=18,
            dynamo=False,
            external_data=False,
        )
    check_parity(network, buffer.getvalue())
    return buffer.getvalue()


def check_parity(network: FindingsNet, onnx: bytes) -> None:
    exported, random = OnnxNetwork(onnx), np.random.default_rng(0)
    for count, length in PARITY_SHAPES:
        sizes = np.r_[length, random.integers(1, length + 1, count - 1)]
        tokens = random.integers(1, len(network.embed.rows) - 1, sizes.sum())
        bags = Bags.from_flat(sizes, tokens, random.random(sizes.sum()))
        with torch.no_grad():
            expected = network.run(bags)
        for name, ours, theirs in zip(Explained._fields, expected, exported(bags), strict=True):
            # Rounding grows with the terms that are summed, not with their total.
            size = (
                1
                if name == "attention"
                else max(1, float(expected.contributions.abs().sum(1).max()))
            )
            if not np.abs(ours.numpy() - theirs).max() <= PARITY_TOLERANCE * size:
                raise ModelError(
                    f"Export failed: ONNX and torch disagree on {name} for {count} bags of up to "
                    f"{length} findings. Nothing was written."
                )


COVERAGE = 0.9
# Even if the first choice alone is right often enough, no list is to be likelier wrong than right.
LEAST_MASS = 0.5
CONSULTATIONS = 4000


def with_differential(target: Target, logits: Array, classes: Array) -> Target:
    """From held-out patients' calibrated logits, and the index of each one's class."""
    if not target.classes:
        return target
    shares = target.probabilities(logits)
    own = shares[np.arange(len(shares)), classes, None]
    # The true class is listed if those before it add up to less than the mass.
    before = np.sort((shares * (shares > own)).sum(axis=1))
    rank = ceil(COVERAGE * (len(before) + 1))
    mass = before[rank - 1] + 1e-9 if rank <= len(before) else 1.0
    return target.model_copy(update={"differential_mass": max(float(mass), LEAST_MASS)})


def for_consultations(predictor: Predictor, bags: Bags, classes: Array, seed: int) -> Scoring:
    """The differential must also hold while a patient has told only some of their symptoms."""
    scoring, random = predictor.scoring, np.random.default_rng(seed)
    if not (scoring.target.classes and scoring.vocabulary.denial_tokens):
        return scoring
    rows = random.integers(len(bags), size=CONSULTATIONS)
    told = Consultations(scoring.vocabulary, bags, len(scoring.target.classes))(bags[rows], random)
    some, every = (each.without_denials(scoring.vocabulary).sizes for each in (told, bags[rows]))
    is_partial = some < every
    if not is_partial.any():
        return scoring
    logits = predictor.logits(told[is_partial])
    early = with_differential(scoring.target, logits, classes[rows[is_partial]])
    wider = max(scoring.target, early, key=lambda target: getattr(target, "differential_mass", 0))
    return scoring.model_copy(update={"target": wider})


SELECTED_ON = 25_000  # Records of the commonest class.
RECIPES = {"default": default.train, "paper": paper.train}
# The variance of the model's own error, chosen on made-up cohorts: a share of that between models
# of other forms, and the bias that shrinkage leaves when events are few.
MISFIT, SHRINKAGE = 0.8, 14.0


class Learned(NamedTuple):
    scoring: Scoring
    onnx: bytes
    selection: Selection | None = None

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
    cohort, selection = selected(cohort, options, progress, threads)
    data = training_set(cohort, options, progress, threads)
    with training_state(options.seed, torch_threads):
        trained = RECIPES[options.recipe](data)
        return calibrated(trained, cohort, options)._replace(selection=selection)


def selected(
    cohort: Cohort, options: FitOptions, progress: Progress, threads: int
) -> tuple[Cohort, Selection | None]:
    """With only the findings that matter. Those by which figures are broken down stay too."""
    vocabulary, most = cohort.vocabulary, options.most_findings
    chooses = vocabulary.history and not options.keep  # With --keep, the user has chosen.
    if len(vocabulary.findings) <= (most or (FEWEST if chooses else np.inf)):
        return cohort, None
    progress.say("choosing the findings")
    # Every event, since they are what is scarce.
    step, is_common = -(-len(cohort) // SELECTED_ON), cohort.y == cohort.labels.counts.argmax()
    sample = cohort.keeping(vocabulary)[~is_common | (np.arange(len(cohort)) % step == 0)]
    bags = sample.table.encode(Encoder(vocabulary, most=len(vocabulary.findings))).bags
    data = training_set(sample, options, progress, threads, bags)
    named = set(map(normalise, options.groupings))
    wanted = [
        f.name for f in vocabulary.findings if is_obvious(f.name) or normalise(f.name) in named
    ]
    selection = select(data, most, wanted, repeats=options.repeats)
    return cohort.keeping(vocabulary.only(selection.kept)), selection


def training_set(
    cohort: Cohort, options: FitOptions, progress: Progress, threads: int, bags: Bags | None = None
) -> TrainingSet:
    if not (bags := bags or cohort.bags).tokens.any():
        raise AminetError("Too few patients differ in their findings to train on a part of them.")
    return TrainingSet(
        vocabulary=cohort.vocabulary,
        bags=bags,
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
