"""A last pass on the real labels, for a network that has lost some of its teacher's sharpness."""

from math import ceil

import numpy as np
import torch
from scipy.special import expit

from aminet.arrays import Array
from aminet.findings.bags import Bags
from aminet.metrics.figures import average_precision
from aminet.model.manifest import Calibration
from training.nets.ami_net import SummingNet
from training.nets.blocks import focal_loss
from training.recipes.calibration import fit_calibration
from training.recipes.distillation import Optimiser, paces
from training.recipes.training_set import TrainingSet

STEPS, BATCH, RATE, ANCHOR = 300, 64, 1e-3, 1.0
JUDGED_FINDINGS = 200_000
RARE, SHARP = 0.2, 0.8  # A share of the records, and the teacher's average precision.


def is_sharp(held_out: Array, data: TrainingSet) -> bool:
    """Whether a rare event is all but decided by the findings, going by the teacher's out-of-fold
    logits. Elsewhere the labels are too noisy to learn from directly."""
    weights = data.labels.weights
    if not (data.outputs == 1 and weights.all() and data.y.mean() < RARE):
        return False
    return average_precision(held_out[:, 0], data.y == 1)(weights) > SHARP


def finish(
    network: SummingNet,
    data: TrainingSet,
    held_out: Array,
    calibration: Calibration,
    synthetic: Bags,
    logits: Array,
) -> None:
    """The teacher's `logits` for `synthetic` bags anchor it.

    Args:
        held_out: (record, 1) the teacher's out-of-fold logits, which `calibration` is for.
    """
    random = np.random.default_rng(data.seed)
    rows = slice(None, None, ceil(data.bags.sizes.sum() / JUDGED_FINDINGS))
    bags = data.bags[rows]

    @torch.no_grad()
    def own() -> Array:
        parts = (network.run(bags[i : i + 200]).logits.cpu() for i in range(0, len(bags), 200))
        return torch.cat(list(parts)).numpy()

    scale, offset = calibration.scale, calibration.offsets[0]
    optimiser = Optimiser(dict.fromkeys([*network.body.parameters(), network.embed.rows], RATE), {})
    chances = 0.7 + 0.3 / np.bincount(data.y)[data.y] * len(data.y) / 2
    for pace in paces(min(STEPS, data.steps or STEPS)):
        real = random.choice(len(data.y), BATCH, p=chances / chances.sum())
        made = random.integers(len(synthetic), size=2 * BATCH)
        ours = network.run(data.bags[real]).logits * scale + offset
        loss = focal_loss(ours, data.tensor(data.y[real]).long(), positive_weight=0.5)
        soft = data.tensor(expit(calibration.apply(logits[made])))
        ours = network.run(synthetic[made]).logits * scale + offset
        loss += ANCHOR * torch.nn.functional.binary_cross_entropy_with_logits(ours, soft)
        optimiser.step(loss, pace)
    # Focal loss moves the risks, so they are put back on the teacher's scale. Its risks alone would
    # leave them timid, and the labels alone too bold.
    risks = (expit(calibration.apply(held_out[rows]))[:, 0] + data.y[rows]) / 2
    both = np.tile(own(), (2, 1))
    moved = fit_calibration(both, np.repeat([0, 1], len(risks)), np.r_[1 - risks, risks])
    network.rescale(moved.scale / scale, data.tensor([(moved.offsets[0] - offset) / scale]))
