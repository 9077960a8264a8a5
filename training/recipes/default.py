"""The default recipe: knowledge distillation, from tree ensembles through Deep Sets to AMI-Net+.

A clinical cohort has a few hundred events: too few for a network to learn from the labels what a
forest learns. A teacher can label as many synthetic bags as the network needs.
"""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from aminet.arrays import Array
from aminet.findings.bags import Bags
from aminet.findings.vocabulary import Vocabulary
from training.nets.blocks import log_probabilities
from training.recipes.augment import Consultations, drop_findings, swap_findings
from training.recipes.calibration import fit_calibration
from training.recipes.distillation import fit_deep_sets, fit_student
from training.recipes.finishing import finish, is_sharp
from training.recipes.matrix import Columns
from training.recipes.teacher import Teacher
from training.recipes.training_set import Trained, TrainingSet

BAGS_PER_STEP, MOST_FINDINGS = 48, 5_000_000  # How many synthetic bags are made.
STUDENT_STEPS = 0.42  # For each step of Deep Sets.
THINNED_SHARE, THINNING_BETA = 0.25, (1.2, 2.0)
USUALLY_RECORDED = 0.99
EVENT_ODDS = 0.4
CENTRED_RECORDS = 2000
DIVERGENCE = 8.0  # The KL divergence's weight beside the squared error, with several classes.
FITTED, LABELLED, SUMMED = 0.25, 0.35, 0.5  # About how much of the time has gone by then.


class TransferSet(NamedTuple):
    """Synthetic bags, and the teacher's (bag, output) logits for them."""

    bags: Bags
    logits: Array


def train(data: TrainingSet) -> Trained:
    data.progress.say("fitting the teacher")
    teacher = Teacher(data, Columns(data.vocabulary))
    data.progress.tick("labelling made-up patients", FITTED)
    return distil(teacher, transfer_set(teacher, data), data)


def transfer_set(teacher: Teacher, data: TrainingSet) -> TransferSet:
    random, columns = np.random.default_rng(data.seed), teacher.columns
    affordable = MOST_FINDINGS // int(1 + data.bags.sizes.mean())
    count = max(4000, min(_steps(data) * BAGS_PER_STEP, affordable))
    # Where a sharp event is decided is what the network must learn best. With a blurred one, more
    # of its patients would only raise every risk.
    copies = round(EVENT_ODDS / data.y.mean()) if is_sharp(teacher.held_out_logits, data) else 1
    present = data.bags.without_denials(data.vocabulary)
    bags = swap_findings(present, data.y, columns, count, random, copies)

    # Incomplete records must be something the network has seen. Where a finding's absence is
    # itself evidence, the teacher labels the thinned bag. Elsewhere it labels the whole one, and
    # the network learns the mean over what might have been recorded.
    unrecorded = _absence_means_unrecorded(data.vocabulary)[columns.finding_of]
    consult = Consultations(data.vocabulary, data.bags, data.outputs)
    rates = random.beta(*THINNING_BETA, (len(bags), 1))
    rates *= random.random(rates.shape) < THINNED_SHARE
    bags = drop_findings(bags, rates * ~unrecorded[bags.tokens], random)
    logits = teacher.label(bags)
    bags = drop_findings(bags, rates * (unrecorded & ~consult.can_be_denied)[bags.tokens], random)
    return TransferSet(consult(bags, random), logits)


def distil(teacher: Teacher, transfer: TransferSet, data: TrainingSet) -> Trained:
    """Deep Sets learns from the teacher, and the network from Deep Sets."""

    def ticks(start: float, end: float) -> Callable[[float], None]:
        return lambda done: data.progress.tick("teaching the network", start + (end - start) * done)

    (bags, logits), steps = transfer, _steps(data)
    data.progress.say(f"teaching the network, for {steps:,} steps")
    # Standardised, so that one learning rate serves every cohort.
    mean = logits.mean(axis=0)
    spread = max(float((logits - mean).std()), 1e-3)
    standard = (logits - mean) / spread
    calibration = fit_calibration(teacher.held_out_logits, data.y, data.labels.weights)
    scale, offsets = spread * calibration.scale, data.tensor(calibration.apply(mean))

    def loss_of(ours: Tensor, theirs: Tensor) -> Tensor:
        return _distillation_loss(ours, theirs, scale, offsets)

    summed = fit_deep_sets(data, bags, standard, loss_of, steps, ticks(LABELLED, SUMMED))
    steps = ceil(STUDENT_STEPS * steps * min(data.copies, 1.3))  # Hourly bags are alike.
    network = fit_student(summed, bags, steps, data.seed, ticks(SUMMED, 1))
    network.rescale(spread, data.tensor(mean))
    if is_sharp(teacher.held_out_logits, data):
        finish(network, data, teacher.held_out_logits, calibration, *transfer)
    if data.vocabulary.denial_tokens and data.outputs == 1:
        # The network allows for symptoms that were withheld, which the training records have not.
        rows = slice(None, None, ceil(len(data.bags) / CENTRED_RECORDS))
        with torch.no_grad():
            gaps = data.tensor(teacher.held_out_logits[rows]) - network.run(data.bags[rows]).logits
        network.rescale(1, gaps.mean(dim=0))
    return Trained(network, teacher.held_out_logits, data.labels, teacher.disagreement)


def _steps(data: TrainingSet) -> int:
    """A larger cohort's teacher knows more, and takes longer to distil."""
    return data.steps or int(np.clip(1500 * (len(data.bags) / 2500) ** 0.3, 800, 2600))


def _absence_means_unrecorded(vocabulary: Vocabulary) -> Array:
    """By finding: true of a value that nearly everyone had, and of every symptom where denials are
    listed, for then one that is not listed was not asked about."""
    return np.array(
        [
            vocabulary.lists_denials if f.kind == "symptom" else sum(f.shares) >= USUALLY_RECORDED
            for f in vocabulary.findings
        ]
    )


def _distillation_loss(logits: Tensor, targets: Tensor, scale: float, offsets: Tensor) -> Tensor:
    if logits.shape[1] == 1:
        return (logits - targets).square().mean()
    # Squared error alone would spend the network on classes that are out of the question.
    ours, theirs = (log_probabilities(each * scale + offsets) for each in (logits, targets))
    divergence = (theirs.exp() * (theirs - ours)).sum(dim=1).mean()
    centred = logits - logits.mean(dim=1, keepdim=True)
    return (centred - targets).square().mean() + DIVERGENCE * divergence
