"""AMI-Net+ (Wang, Poon and Poon, 2019), and AMI-Net before it."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from aminet.findings.bags import Bags
from aminet.findings.vocabulary import PADDING
from training.nets.blocks import (
    MASKED,
    FeaturePooling,
    FindingEmbedding,
    GatedAttention,
    OneViewPooling,
    SelfAdaptivePooling,
    SelfAttention,
    SlotGate,
)


@dataclass(frozen=True, kw_only=True)
class Architecture:
    width: int
    heads: int  # With 0 there is no self-attention.
    layers: tuple[int, int]
    gate: int
    embedding_spread: float
    pooling: FeaturePooling = "adaptive"
    activation: type[nn.Module] = nn.ReLU
    slots: int | None = None  # The longest bag, for the published gate.


class Explained(NamedTuple):
    logits: Tensor  # (bag, class)
    attention: Tensor  # (bag, slot)
    contributions: Tensor  # (bag, slot, class)


class AmiNetPlus(nn.Module):
    """logit = bias + Σ_j c_j, where c_j = a_j s_j.

    h_j = FC(FC(SelfAttention(X)_j)), s_j = SelfAdaptivePooling(h_j), a = GatedAttention(h).
    Each class has its own h_j, s_j and bias. Attention is shared.

    AMI-Net is the same with a plain sum as its pooling. With the published gate, a = SlotGate(s).
    """

    def __init__(self, shape: Architecture, outputs: int) -> None:
        super().__init__()
        hidden, self.features = shape.layers
        self.outputs = outputs
        self.relate = SelfAttention(shape.width, shape.heads) if shape.heads else None
        self.layers = nn.Sequential(
            nn.Linear(shape.width, hidden),
            shape.activation(),
            nn.Linear(hidden, outputs * self.features),
        )
        self.pool: SelfAdaptivePooling | OneViewPooling = (
            SelfAdaptivePooling(self.features)
            if shape.pooling == "adaptive"
            else OneViewPooling(self.features, shape.pooling)
        )
        self.attend = (
            SlotGate(shape.slots, outputs)
            if shape.slots
            else GatedAttention(outputs * self.features, shape.gate)
        )
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, instances: Tensor, mask: Tensor) -> Explained:
        """`instances` are (bag, slot, width), and the (bag, slot) `mask` is false for padding."""
        hidden, scores = self.score(instances, mask)
        attention = self.attend(scores if isinstance(self.attend, SlotGate) else hidden, mask)
        contributions = attention.unsqueeze(-1) * scores
        return Explained(self.bias + contributions.sum(dim=1), attention, contributions)

    def score(self, instances: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """h as (bag, slot, feature), and s as (bag, slot, class)."""
        hidden = self.layers(self.relate(instances, mask) if self.relate else instances)
        by_class = hidden.reshape(mask.shape[0], mask.shape[1], self.outputs, self.features)
        return hidden, self.pool(by_class)


class FindingsNet(nn.Module):
    """AMI-Net+ over bags of findings: the network that is exported and served."""

    def __init__(self, shape: Architecture, *, tokens: int, outputs: int) -> None:
        super().__init__()
        self.embed = FindingEmbedding(tokens, shape.width, spread=shape.embedding_spread)
        self.body = AmiNetPlus(shape, outputs)

    def forward(self, tokens: Tensor, fractions: Tensor) -> Explained:
        """Both are (bag, slot), as `Bags` has them."""
        explained: Explained = self.body(self.embed(tokens, fractions), tokens != PADDING)
        return explained

    def run(self, bags: Bags) -> Explained:
        return self.forward(*as_tensors(bags, self.body.bias.device))


def as_tensors(bags: Bags, device: torch.device) -> tuple[Tensor, Tensor]:
    """The tokens and the fractions."""
    tokens = torch.as_tensor(bags.tokens, dtype=torch.int64, device=device)
    return tokens, torch.as_tensor(bags.fractions, device=device)


LEAST_SIZE = 1e-3  # Gives a finding that says nothing an attention above 0.


class Weighed(NamedTuple):
    """Each finding's terms, as (bag, slot, class). The gate and the spread have one class."""

    effects: Tensor  # u_j
    spreads: Tensor  # v_j
    gates: Tensor  # exp(g_j), and 0 for padding
    weights: Tensor  # m_j exp(g_j)
    contributions: Tensor  # c_j


class SummingNet(FindingsNet):
    """The published network takes a weighted mean, in which each finding dilutes all the others.
    Here the mean is multiplied by the softmax's divisor Z, the weight of the bag's evidence:

    h_j = FC(FC(SelfAttention(X)_j))
    m_j = √(u_j² + v_j²), the finding's usual size
    s_j = u_j / m_j + SelfAdaptivePooling(h_j)
    a_j = softmax_j(g_j + log m_j), where g_j is the gated attention's score of h_j
    c_j = Z a_j s_j = exp(g_j) m_j s_j

    u_j is the main effect, and v_j how far other findings tend to move it. Both are looked up by
    the finding alone, so findings interact only through self-attention. With several classes, the
    u_j in the attention that is shown is its lead for the likeliest class over the rivals.

    A new network gives the sum of its main effects.
    """

    def __init__(self, shape: Architecture, *, tokens: int, outputs: int) -> None:
        super().__init__(shape, tokens=tokens, outputs=outputs)
        assert isinstance(self.body.attend, GatedAttention)
        self.main = FindingEmbedding(tokens, outputs + 1, spread=0)  # u, then v.
        for weights in (self.body.attend.weigh.weight, *self.body.pool.mix.parameters()):
            nn.init.zeros_(weights)
        self.scale = 1.0  # Of every output, once training on standardised logits is done.

    def forward(self, tokens: Tensor, fractions: Tensor) -> Explained:
        effects, spreads, gates, weights, contributions = self.weigh(tokens, fractions)
        contributions = contributions * self.scale
        logits = self.body.bias + contributions.sum(dim=1)
        if self.body.outputs > 1:
            weights = gates * size(leads(effects, logits), spreads)
        attention = weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-20)
        return Explained(logits, attention.squeeze(-1), contributions)

    def weigh(self, tokens: Tensor, fractions: Tensor) -> Weighed:
        """From (bag, slot) tokens and fractions, as `Bags` has them. Before `scale`."""
        mask = tokens != PADDING
        effects, spreads = self.main(tokens, fractions).split([self.body.outputs, 1], dim=-1)
        sizes = size(effects, spreads)
        hidden, pooled = self.body.score(self.embed(tokens, fractions), mask)
        assert isinstance(self.body.attend, GatedAttention)
        gates = (self.body.attend.scores(hidden).exp() * mask).unsqueeze(-1)
        return Weighed(effects, spreads, gates, gates * sizes, gates * (effects + sizes * pooled))

    @torch.no_grad()
    def rescale(self, scale: float, offsets: Tensor) -> None:
        """Make the logits `scale` times what they were, plus `offsets`."""
        self.scale *= scale
        self.body.bias.mul_(scale).add_(offsets)


def size(effects: Tensor, spreads: Tensor) -> Tensor:
    mean_square = (effects * effects).mean(dim=-1, keepdim=True)
    return (mean_square + spreads * spreads + LEAST_SIZE**2).sqrt()


def leads(effects: Tensor, logits: Tensor) -> Tensor:
    first = (logits == logits.amax(dim=1, keepdim=True)).float()
    against = first - (logits + MASKED * first).softmax(dim=1)
    return effects @ against.unsqueeze(-1)
