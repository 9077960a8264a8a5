"""Distils Deep Sets into the network that is served, finding by finding."""

from collections.abc import Callable
from itertools import chain, repeat

import numpy as np
import torch
from torch import Tensor, nn

from service.inference.findings.bags import Bags
from service.inference.findings.vocabulary import PADDING
from training.nets.ami_net import Architecture, as_tensors
from training.nets.deep_sets import DeepSets
from training.nets.summing import SummingNet
from training.recipes.augment import like_sized
from training.recipes.optimiser import Optimiser, paces

BATCH_FINDINGS = 1500
PROFILED_FINDINGS = 100_000
RATE, BIAS_RATE, MATRIX_RATE = 0.01, 0.002, 0.02
# With fewer bags than this in a batch the gradient is noisier, and the rates are lowered.
STEADY_BATCH = 80
# The weights of the losses, beside that on the contributions.
LOGITS, ATTENTION, SPILLOVER = 3.0, 50.0, 1.5
NOISE = 0.05  # In standard deviations of the logit.


def new_network(tokens: int, outputs: int) -> SummingNet:
    # Each class has features of its own. With ReLU, the layers can die at these rates.
    layers = (48, 16 if outputs == 1 else 3)
    shape = Architecture(
        width=32, heads=2, layers=layers, gate=16, embedding_spread=0.1, activation=nn.SiLU
    )
    return SummingNet(shape, tokens=tokens, outputs=outputs)


def fit_student(
    teacher: DeepSets, bags: Bags, steps: int, seed: int, tick: Callable[[float], None]
) -> SummingNet:
    """The network learns the teacher's logits and contributions for these bags. Its gate learns
    each contribution's size, which leaves the direction to the pooling.

    `tick` hears the share of the steps that is done.
    """
    device, random, sizes = teacher.bias.device, np.random.default_rng(seed), bags.sizes
    typical = max(float(sizes.mean()), 1)
    network = new_network(len(teacher.main.rows) - 1, len(teacher.bias)).to(device)
    _start_from(teacher, network, bags[: int(PROFILED_FINDINGS / typical) + 1], typical)
    optimiser = _optimiser(network, typical)
    batches = chain.from_iterable(like_sized(sizes, BATCH_FINDINGS, random) for _ in repeat(None))
    for step, (pace, rows) in enumerate(zip(paces(steps), batches, strict=False), 1):
        inputs = as_tensors(bags[rows], device)
        wanted, ours = teacher.contributions(*inputs), network.weigh(*inputs)
        errors = ours.contributions - wanted
        logit_errors = errors.sum(dim=1) + network.body.bias - teacher.bias.detach()
        weight_errors = _weight_errors(ours.weights, wanted, inputs[0] != PADDING)
        loss = (errors.square().mean(dim=-1) + ATTENTION * weight_errors).sum(dim=1).mean()
        loss += LOGITS * logit_errors.square().mean()
        some = (each[::3] for each in (*inputs, ours.contributions, wanted))  # Enough, and quicker.
        optimiser.step(loss + SPILLOVER * typical * _spillover_loss(network, teacher, *some), pace)
        tick(step / steps)
    return network


def _weight_errors(weights: Tensor, contributions: Tensor, mask: Tensor) -> Tensor:
    """Squared, as (bag, slot). Between square roots, so that the small weights are in order too."""
    sizes = contributions.square().mean(dim=-1).sqrt()
    gaps = (weights.squeeze(-1) + 1e-4).sqrt() - (sizes + 1e-4).sqrt()
    return gaps.square() * sizes.sum() / mask.sum().clamp(min=1)


def _spillover_loss(
    network: SummingNet,
    teacher: DeepSets,
    tokens: Tensor,
    fractions: Tensor,
    ours: Tensor,
    theirs: Tensor,
) -> Tensor:
    """Spillover is how far the others' contributions move when one random finding is left out.

    The network learns the teacher's, soft-thresholded: a real interaction stays, while noise
    would part each contribution from its leave-one-out effect.
    """
    draws = torch.rand_like(fractions) * (tokens != PADDING)
    kept = draws < draws.amax(dim=1, keepdim=True)
    fewer, others = (tokens * kept, fractions), kept.unsqueeze(-1)
    spillover = (ours * others - network.weigh(*fewer).contributions).sum(dim=1)
    wanted = (theirs * others - teacher.contributions(*fewer)).sum(dim=1)
    return (spillover - nn.functional.softshrink(wanted, NOISE)).square().mean()


@torch.no_grad()
def _start_from(teacher: DeepSets, network: SummingNet, bags: Bags, typical: float) -> None:
    """The teacher's main effects and codes, and a self-attention that hands on the bag's mean."""
    tokens, fractions = as_tensors(bags, teacher.bias.device)
    mask = tokens > 0
    nearest = (tokens + (fractions >= 0.5))[mask]
    parts = (teacher.contributions(tokens, fractions) - teacher.main(tokens, fractions))[mask]
    # A rare token's mean is shrunk towards 0.
    counts = torch.bincount(nearest, minlength=len(teacher.main.rows)).unsqueeze(-1) + 3

    def by_token(values: Tensor) -> Tensor:
        return values.new_zeros(len(counts), values.shape[1]).index_add(0, nearest, values) / counts

    means = by_token(parts)
    spreads = by_token((parts - means[nearest]).square().mean(dim=-1, keepdim=True)).sqrt()
    network.main.rows[:] = torch.cat([teacher.main.rows + means, spreads], dim=1)
    network.body.bias[:] = teacher.bias

    # Principal components, so that a code's weakest directions can take the bag's strongest.
    codes = teacher.codes.rows - teacher.codes.rows[nearest].mean(dim=0)
    used = codes[nearest]
    axes = torch.linalg.eigh(used.T @ used).eigenvectors
    network.embed.rows.add_(codes @ axes / used.square().mean().sqrt().clamp(min=1e-6))
    relate = network.body.relate
    assert relate is not None
    identity = torch.eye(codes.shape[1], device=codes.device)
    queries_and_keys, values = torch.split(relate.project.weight, 2 * len(identity))
    queries_and_keys *= 0.3
    values[:] = identity
    relate.merge.weight[:] = identity.flip(0) * typical**0.5 / 2
    for bias in (relate.project.bias, relate.merge.bias):
        bias.zero_()


def _optimiser(network: SummingNet, typical: float) -> Optimiser:
    """For bags of a typical size. The main effects stay as they are."""
    body, pace = network.body, min(BATCH_FINDINGS / typical / STEADY_BATCH, 1) ** 0.5
    learned: list[Tensor] = [*body.parameters()]
    matrices = {p: pace * MATRIX_RATE for p in learned if min(p.shape) > 1 < p.ndim}
    rates = {p: pace * RATE for p in (network.embed.rows, *learned) if p not in matrices}
    rates[body.bias] = BIAS_RATE
    assert body.relate is not None
    matrices[body.relate.merge.weight] *= typical**0.5  # A mean of n codes is √n times smaller.
    network.main.rows.requires_grad = False
    return Optimiser(rates, matrices)
