"""Distillation: the teacher into Deep Sets, and that into the network that is served."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain, repeat

import numpy as np
import torch
from scipy.sparse import csr_matrix, lil_matrix
from torch import Tensor, nn
from torch.nn.functional import silu

from aminet.arrays import Array
from aminet.findings.bags import Bags
from aminet.findings.vocabulary import PADDING, Vocabulary
from aminet.metrics.figures import mid_ranks
from training.nets.ami_net import Architecture, SummingNet, as_tensors
from training.nets.blocks import FindingEmbedding
from training.recipes.additive import design_matrix, main_effects
from training.recipes.augment import like_sized
from training.recipes.training_set import TrainingSet

CODE_WIDTH = 32


class DeepSets(nn.Module):
    """logit = bias + Σ_j u_j + f(Σ_j e_j) - f(0), for main effects u_j and codes e_j.

    Each finding's part in the interactions starts from its leave-one-out effect d_j, and the
    parts add up to exactly f(Σ e) - f(0):

    d_j = f(Σ e) - f(Σ e - e_j)
    part_j = d_j + (f(Σ e) - f(0) - Σ d) |d_j| / Σ |d|
    """

    def __init__(self, *, tokens: int, outputs: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.main = FindingEmbedding(tokens, outputs, spread=0)
        self.codes = FindingEmbedding(tokens, CODE_WIDTH, spread=0)
        self.offsets = nn.Parameter(torch.randn(CODE_WIDTH) / 2)
        self.mix = nn.Linear(CODE_WIDTH, CODE_WIDTH)
        self.out = nn.Linear(CODE_WIDTH, outputs)
        for weights in (self.mix.bias, *self.out.parameters()):
            nn.init.zeros_(weights)
        nn.init.normal_(self.mix.weight, std=CODE_WIDTH**-0.5)

    def of_sum(self, codes: Tensor) -> Tensor:
        hidden = silu(codes + self.offsets)
        effect: Tensor = self.out(hidden + silu(self.mix(hidden)))
        return effect

    def of_nothing(self) -> Tensor:
        return self.of_sum(torch.zeros_like(self.offsets))

    @torch.no_grad()
    def contributions(self, tokens: Tensor, fractions: Tensor) -> Tensor:
        """(bag, slot, class): each finding's main effect plus its part in the interactions."""
        mask = (tokens != PADDING).unsqueeze(-1).float()
        codes = self.codes(tokens, fractions) * mask
        total = codes.sum(dim=1, keepdim=True)
        both = self.of_sum(torch.cat([total, total - codes], dim=1))
        whole, effects = both[:, :1], (both[:, :1] - both[:, 1:]) * mask
        rest = whole - self.of_nothing() - effects.sum(dim=1, keepdim=True)
        sizes = (effects.abs() + 1e-4) * mask
        parts = effects + sizes * (rest / sizes.sum(dim=1, keepdim=True).clamp(min=1e-20))
        main: Tensor = self.main(tokens, fractions)
        return main * mask + parts


# Adam, with Muon for the weight matrices.
# Torch's own import its compiler, which takes longer than a small cohort's training, and step one
# tensor at a time.

MOMENTUM, SQUARE_MOMENTUM = 0.9, 0.99
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024.
WARM_UP, COOL_DOWN = 0.06, 0.7  # Shares of the steps.


def paces(steps: int) -> Iterator[float]:
    """The learning-rate schedule, as a factor for each step: linear warm-up, then linear decay."""
    for step in range(steps):
        yield min((step + 1) / (WARM_UP * steps), 1, (1 - step / steps) / COOL_DOWN)


class Optimiser:
    def __init__(self, rates: Mapping[Tensor, float], matrices: Mapping[Tensor, float]) -> None:
        """Learning rates, for Adam and for Muon. The parameters become views of one vector."""
        every = {**rates, **matrices}
        self._parameters = list(every)
        self._flat = torch.cat([each.detach().ravel() for each in every])
        self._rates = torch.cat([torch.full_like(p.detach(), r).ravel() for p, r in every.items()])
        self._mean, self._square, self._change = (torch.zeros_like(self._flat) for _ in range(3))
        sizes = [each.numel() for each in every]
        for parameter, own in zip(every, torch.split(self._flat, sizes), strict=True):
            parameter.data = own.view_as(parameter)
        parts = zip(
            every, torch.split(self._mean, sizes), torch.split(self._change, sizes), strict=True
        )
        self._matrices = [(m.view_as(p), c.view_as(p)) for p, m, c in parts][len(rates) :]
        self._steps = 0

    def step(self, loss: Tensor, pace: float) -> None:
        """`pace` multiplies every learning rate."""
        gradient = torch.cat([g.ravel() for g in torch.autograd.grad(loss, self._parameters)])
        gradient /= gradient.norm().clamp(min=1)
        self._steps += 1
        self._mean.lerp_(gradient, 1 - MOMENTUM)
        self._square.lerp_(gradient.square(), 1 - SQUARE_MOMENTUM)
        spread = (self._square / (1 - SQUARE_MOMENTUM**self._steps)).sqrt_().add_(1e-8)
        torch.div(self._mean / (1 - MOMENTUM**self._steps), spread, out=self._change)
        for mean, change in self._matrices:
            change.copy_(_orthogonal(mean))
        self._flat.addcmul_(self._change, self._rates, value=-pace)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Newton-Schulz orthogonalisation: every singular value is brought near 1."""
    rows, columns = matrix.shape
    wide = matrix.T if rows > columns else matrix
    wide, (a, b, c) = wide / wide.norm().clamp(min=1e-12), NEWTON_SCHULZ
    for _ in range(5):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide.T * (rows / columns) ** 0.5 if rows > columns else wide


# Fits Deep Sets. A bag is one row here, so it sees far more bags in a second than self-attention
# does.

BATCH = 256
RATE, CODE_RATE, OUT_RATE, MATRIX_RATE = 0.01, 0.05, 0.003, 0.02
RIDGE = 0.025
COSINES = 5  # A number's code is a smooth curve over its rank.
CURVE = 2.0  # The weight of its main effect beside them.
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
    design, basis = (
        design_matrix(data.vocabulary, bags),
        _basis(data.vocabulary, main.cpu().numpy()),
    )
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


def _basis(vocabulary: Vocabulary, main: Array) -> csr_matrix:
    """(token, column). A state or category has a column of its own. A number has a few cosines, and
    the curve of its (token, output) `main` effect, which is sharp at a teacher's threshold."""
    basis, column = lil_matrix((vocabulary.size + 1, vocabulary.size), dtype=np.float32), 0
    for finding, first in zip(vocabulary.findings, vocabulary.first_tokens, strict=False):
        if len(finding.knots) > COSINES:
            ranks, waves = mid_ranks(np.array(finding.shares) + 1e-9), np.arange(COSINES)
            block = np.cos(np.pi * np.outer(ranks, waves)) / np.maximum((1 + waves) / 2, 1)
            curve = main[first : first + finding.size, :1]
            block = np.hstack([block, CURVE * (curve - np.median(curve))])
        else:
            block = np.eye(finding.size)
        basis[first : first + finding.size, column : column + block.shape[1]] = block
        column += block.shape[1]
    return basis.tocsr()[:, :column]


BATCH_FINDINGS = 1500
PROFILED_FINDINGS = 100_000
STUDENT_RATE, BIAS_RATE = 0.01, 0.002
# With fewer bags than this in a batch the gradient is noisier, and the rates are lowered.
STEADY_BATCH = 80
# The weights of the losses, beside that on the contributions.
LOGITS, ATTENTION, SPILLOVER = 3.0, 50.0, 1.5
SPILLOVER_EVERY = 3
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
        if step % SPILLOVER_EVERY == 0:  # Enough, and quicker.
            some = (each[::2] for each in (*inputs, ours.contributions, wanted))
            loss += SPILLOVER_EVERY * SPILLOVER * typical * _spillover_loss(network, teacher, *some)
        optimiser.step(loss, pace)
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
    rates = {p: pace * STUDENT_RATE for p in (network.embed.rows, *learned) if p not in matrices}
    rates[body.bias] = BIAS_RATE
    assert body.relate is not None
    matrices[body.relate.merge.weight] *= typical**0.5  # A mean of n codes is √n times smaller.
    network.main.rows.requires_grad = False
    return Optimiser(rates, matrices)
