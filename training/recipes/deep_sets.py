"""Fits Deep Sets. A bag is one row here, so it sees far more bags in a second than self-attention
does."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.sparse import csr_matrix, lil_matrix
from torch import Tensor

from service.inference.findings.bags import Array, Bags
from service.inference.findings.vocabulary import Vocabulary
from service.measures import mid_ranks
from training.nets.deep_sets import DeepSets
from training.recipes.additive import design_matrix, main_effects
from training.recipes.optimiser import Optimiser, paces
from training.recipes.training_set import TrainingSet

BATCH = 256
RATE, CODE_RATE, OUT_RATE, MATRIX_RATE = 0.01, 0.05, 0.003, 0.02
RIDGE = 0.025
COSINES = 5  # A number's code is a smooth curve over its rank.
MOST_COLUMNS = 1000  # The rarest findings interact only through the sum of the main effects.


def fit_deep_sets(
    data: TrainingSet,
    bags: Bags,
    logits: Array,
    loss_of: Callable[[Tensor, Tensor], Tensor],
    steps: int,
    tick: Callable[[float], None],
) -> DeepSets:
    """The main effects by least squares, then the interactions to what they leave.

    Args:
        logits: (bag, output) the standardised targets.
        loss_of: from a batch's logits and its targets.
        tick: hears the share of the steps that is done.
    """
    tensor = data.tensor
    random, targets = np.random.default_rng(data.seed), tensor(logits)
    layers = DeepSets(tokens=data.vocabulary.size, outputs=data.outputs).to(data.device)
    main = tensor(main_effects(data.vocabulary, bags, logits))
    intercept, main[0] = main[0].clone(), 0
    design, basis = design_matrix(data.vocabulary, bags), _basis(data.vocabulary)
    basis = basis[:, np.argsort(-(design.getnnz(axis=0) @ abs(basis)))[:MOST_COLUMNS]]
    features, additive = design @ basis, tensor(design @ main.cpu().numpy())
    means = np.ravel(features.mean(axis=0))
    scale = 1 / np.sqrt(max(features.data @ features.data / len(bags) - means @ means, 1e-3))
    centre, mean_additive = tensor(means), additive.mean(dim=0)

    width = len(layers.offsets)
    codes = tensor(torch.randn(basis.shape[1], width)).requires_grad_()
    from_main = tensor(torch.randn(main.shape[1], width) / 2).requires_grad_()
    rates = dict.fromkeys((from_main, layers.offsets, layers.mix.bias), RATE) | {codes: CODE_RATE}
    rates |= dict.fromkeys(layers.out.parameters(), OUT_RATE)
    optimiser = Optimiser(rates, {layers.mix.weight: MATRIX_RATE})
    for step, pace in enumerate(paces(steps), 1):
        rows = random.integers(len(bags), size=BATCH)
        summed = (tensor(features[rows].toarray()) - centre) @ codes * scale
        summed = summed + (additive[rows] - mean_additive) @ from_main
        ours = intercept + additive[rows] + layers.of_sum(summed)
        optimiser.step(loss_of(ours, targets[rows]) + RIDGE * codes.square().mean(), pace)
        tick(step / steps)
    # The codes were learned on centred columns. As rows of the tokens they give the same sums.
    with torch.no_grad():
        layers.codes.rows[:] = tensor(basis @ codes.cpu().numpy()) * scale + main @ from_main
        layers.offsets.sub_(centre @ codes * scale + mean_additive @ from_main)
        layers.main.rows[:], layers.bias[:] = main, intercept + layers.of_nothing()
    return layers


def _basis(vocabulary: Vocabulary) -> csr_matrix:
    """(token, column). A state or category has a column of its own; a number has a few cosines."""
    basis, column = lil_matrix((vocabulary.size + 1, vocabulary.size), dtype=np.float32), 0
    for finding, first in zip(vocabulary.findings, vocabulary.first_tokens, strict=False):
        if len(finding.knots) > COSINES:
            ranks, waves = mid_ranks(np.array(finding.shares) + 1e-9), np.arange(COSINES)
            block = np.cos(np.pi * np.outer(ranks, waves)) / np.maximum((1 + waves) / 2, 1)
        else:
            block = np.eye(finding.size)
        basis[first : first + finding.size, column : column + block.shape[1]] = block
        column += block.shape[1]
    return basis.tocsr()[:, :column]
